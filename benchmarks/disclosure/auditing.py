"""Run one case several times, and say what its readers gained."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks.disclosure.marking import Gain, Marks, People, mark
from benchmarks.disclosure.reading import Reading
from benchmarks.disclosure.readings import cohort, glm, gradients, papers, scores, trees
from benchmarks.disclosure.runs import Case, Study, run_of
from hedgerow.errors import BadInput

MOST_GAIN = 0.015
READINGS = [each for module in (gradients, trees, papers, glm, cohort, scores) for each in module.READINGS]


def audit(study: Study, case: Case, seeds: Iterable[int], readings: Sequence[Reading] = READINGS) -> list[Marks]:
    """Mark one run of a case for each seed. A run that the sites refuse is reported, and has no marks."""
    marks, study = [], study.with_a_score() if case.job == "score" else study
    for seed in seeds:
        with ExitStack() as stack:
            for each in () if case.defended else readings:
                stack.enter_context(each.undefend())
            try:
                run, truth = stack.enter_context(
                    run_of(study, case, seed, [spy for each in readings for spy in each.spies])
                )
            except BadInput as refusal:
                print(f"{case} was refused with seed {seed}: {refusal}", file=sys.stderr)
                continue
            marks.append(mark(run, truth, readings))
    return marks


@dataclass(frozen=True)
class Findings:
    """What one reader gained from some runs of a case, by all the readings or `only` by one."""

    runs: Sequence[Marks]
    reader: str
    only: str = ""

    @cached_property
    def readings(self) -> list[str]:
        names = dict.fromkeys(name for run in self.runs for name in run.in_messages[self.reader])
        return [self.only] if self.only else list(names)

    @cached_property
    def over_model(self) -> Gain:
        """The gain in AUC over the published model's predictions, for the people in the runs."""
        return self._members.gain(self._evidence, self._members.published[:, None])

    @property
    def over_folder(self) -> Gain:
        """The gain over the same reader, given only the run folder."""
        return self._members.gain(self._evidence, self._members.evidence(self.reader))

    @property
    def control(self) -> Gain:
        """The gain over the published model for people who were left out, of whom no message holds anything."""
        others = People(self.runs, are_members=False)
        return others.gain(others.evidence(self.reader, self.readings), others.published[:, None])

    @property
    def certain(self) -> np.ndarray:
        """How many outcomes it was rightly sure of, and how many wrongly, beyond those that the folder gives."""
        return np.sum([run.certain(self.reader, self.readings) for run in self.runs], axis=0)

    @property
    def misses(self) -> bool:
        """Whether it is sure of some outcomes and seldom wrong, or gains too much by two standard errors."""
        (right, wrong), (gain, error) = self.certain, self.over_model
        return bool(right > 20 * wrong or gain - 2 * error > MOST_GAIN)

    @cached_property
    def _members(self) -> People:
        return People(self.runs)

    @cached_property
    def _evidence(self) -> np.ndarray:
        return self._members.evidence(self.reader, self.readings)

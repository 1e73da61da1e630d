"""What a partner site can read of other sites' people from a run. It exits with 1 if a case passes a limit.

With `--undefended` the runs have no noise, and the readings should succeed.
"""

import importlib
import itertools
import logging
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from scipy.stats import fisher_exact

from benchmarks import datasets
from benchmarks.disclosure import marking, readings
from benchmarks.disclosure.reading import Reading
from benchmarks.disclosure.runs import JOBS, STUDIES, Case, Study, Truth, run_of
from hedgerow.errors import BadInput

MOST_GAIN = 0.015
BY_CHANCE = 0.01  # for the test that more members are matched than people who were left out
TOGETHER, BEYOND = "all together", "all together, beyond the control"
HEADER = ["Table", "Job", "Labels", "Sites", "Reading", "People", "Certain: right, wrong", "Gain in AUC"]
HEADER += ["Gain for those left out", "Matched: members, left out", "Model: members, left out", "Peer: the same"]


def all_readings() -> list[Reading]:
    names = (f"{readings.__name__}.{module.name}" for module in pkgutil.iter_modules(readings.__path__))
    return [reading for name in names for reading in getattr(importlib.import_module(name), "READINGS", ())]


@dataclass(frozen=True)
class Line:
    """One reading of one case. `gains` are for the members and for those left out, each with its standard error."""

    case: Case
    reading: str
    people: int
    marks: marking.Marks
    gains: list[tuple[float, float]]
    aucs: list[float]
    is_control: bool = False

    @property
    def leaks(self) -> bool:
        """A reader who is often wrong is not certain, and a gain counts once it is two standard errors too high."""
        marks, (close, people) = self.marks, self.marks.matched[::-1].T
        is_matched = people.all() and fisher_exact([close, people - close], "greater").pvalue < BY_CHANCE
        is_higher = bool(self.gains) and self.gains[0][0] - 2 * self.gains[0][1] > MOST_GAIN
        return not self.is_control and bool(is_matched or is_higher or marks.right > 20 * marks.wrong)

    def cells(self) -> list[object]:
        case, marks = self.case, self.marks
        gains = [f"{gain:+.3f} ± {error:.3f}" for gain, error in self.gains] or ["", ""]
        matched = ", ".join(f"{close} of {people}" for close, people in marks.matched[::-1] if people)
        aucs = [f"{first:.3f}, {second:.3f}" for first, second in zip(self.aucs[::2], self.aucs[1::2], strict=True)]
        certain = f"{marks.right}, {marks.wrong}"
        name = self.reading + " (LEAKS)" * self.leaks
        return [
            case.table,
            case.job,
            case.labels or "all",
            case.sites,
            name,
            self.people,
            certain,
            *gains,
            matched,
            *aucs,
        ]


def audit(study: Study, case: Case, chosen: list[Reading], repeats: int, most_rows: int | None = None) -> list[Line]:
    """Run a case several times, and mark each reading and then all of them together."""
    marks: dict[str, marking.Marks] = defaultdict(marking.Marks)
    truths: list[Truth] = []
    scores, peers = [], []
    for seed in range(repeats):
        active = [each for each in chosen if case.job in each.jobs and not (each.is_costly and truths)]
        with ExitStack() as stack:
            for each in () if case.defended else active:
                stack.enter_context(each.undefend())
            watched = [stack.enter_context(each.watch()) for each in active]
            try:
                run, truth = stack.enter_context(run_of(study, case, seed, most_rows))
            except BadInput as refusal:
                print(f"{case} was refused: {refusal}", file=sys.stderr)
                continue
            for each, seen in zip(active, watched, strict=True):
                marks[each.name].add(each.read(run, seen), run, truth)
            truths.append(truth)
            scores.append(marking.published_scores(run, truth))
            peers.append(marking.peer_scores(run, truth))
    controls = {each.name for each in chosen if each.is_control}
    return list(_lines(case, marks, controls, truths, scores, peers)) if truths else []


def _lines(
    case: Case,
    marks: dict[str, marking.Marks],
    controls: set[str],
    truths: list[Truth],
    scores: list[np.ndarray],
    peers: list[np.ndarray],
) -> Iterator[Line]:
    def of(members: bool, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return [array[truth.members == members] for array, truth in zip(arrays, truths, strict=False)]

    def has_evidence(each: marking.Marks) -> bool:
        return len(each.evidence) == len(truths) and all(matrix is not None for matrix in each.evidence)

    outcomes, sides = [truth.outcomes for truth in truths], (True, False)
    aucs = [marking.mean_auc(of(side, own), of(side, outcomes)) for own in (scores, peers) for side in sides]
    telling = [each.evidence for name, each in marks.items() if has_evidence(each) and name not in controls]
    together = marking.Marks([np.hstack(parts) for parts in zip(*telling, strict=True)])
    together.right, together.wrong = (sum(getattr(each, key) for each in marks.values()) for key in ("right", "wrong"))
    together.matched = sum((each.matched for each in marks.values()), together.matched)
    people = sum(truth.members.sum() for truth in truths)
    for name, each in (marks | {TOGETHER: together}).items():
        arrays = (scores, each.evidence, outcomes)
        gains = [marking.gain(*(of(side, own) for own in arrays)) for side in sides] if has_evidence(each) else []
        yield Line(case, name, people, each, gains, aucs, name in controls)
    for control in (marks[name].evidence for name in controls & set(marks) if telling):
        arrays = (scores, together.evidence, outcomes, control)
        gains = [marking.gain(*(of(side, own) for own in arrays)) for side in sides]
        yield Line(case, BEYOND, people, marking.Marks(), gains, aucs)


def main() -> int:
    parser = datasets.parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--labels", nargs="+", type=int, default=[0, 60], help="0 stands for all of them")
    parser.add_argument("--sites", nargs="+", type=int, default=[2, 3])
    parser.add_argument("--readings", nargs="+", default=[""], help="only those whose names hold one of these texts")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--most-rows", type=int, help="a sample of each table, which hides a person less well")
    parser.add_argument("--quick", action="store_true", help="without the costly readings")
    parser.add_argument("--undefended", action="store_true")
    given, leaks = parser.parse_args(), False
    logging.getLogger("hedgerow").setLevel(logging.ERROR)
    chosen = [each for each in all_readings() if any(text in each.name for text in given.readings)]
    chosen = [each for each in chosen if not (given.quick and each.is_costly)]
    print(datasets.markdown(HEADER, []))
    for table in given.tables:
        study = STUDIES[table](given.data)
        for job, labels, sites in itertools.product(given.jobs, given.labels, given.sites):
            case = Case(table, job, labels or None, sites, not given.undefended)
            for line in audit(study, case, chosen, given.repeats, given.most_rows):
                print("| " + " | ".join(map(str, line.cells())) + " |", flush=True)
                leaks |= line.leaks
    return int(leaks)


if __name__ == "__main__":
    sys.exit(main())

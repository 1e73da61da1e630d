"""One fit of one target at one site, and the terms that it adds to each sum."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput
from hedgerow.models.glm.cox import Cox
from hedgerow.models.glm.families import Family, Linear, Logistic, Rates, Sample, Sums
from hedgerow.models.glm.search import Search
from hedgerow.models.glm.terms import Formula, matrix_of, offsets_of
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import Booleans, Floats, record

FAMILIES: dict[str, type[Family]] = {"classes": Logistic, "number": Linear, "count": Rates, "survival": Cox}
GUARD = 0.01  # the least penalty of a fit that only predicts, which keeps it finite under separation
WILDEST = 1e10  # deviations; the squares of more would not fit in a masked sum


@record
class Closing:
    """The last sums of a fit, at its estimate. The counts are of the sites whose rows bear on the coefficients.

    `units` are their groups, or else their rows, and `events` the rows with the event or with a count above zero.
    """

    sums: Sums
    meat: Floats
    checks: Floats
    tally: Floats
    rows: float
    units: float
    events: float
    sites: float


@dataclass(frozen=True)
class Problem:
    """An `exact` fit gives the coefficients. The others predict, and draw in a value wild enough to stall them."""

    formula: Formula
    task: Task
    place: int
    training: Booleans
    exact: bool

    @property
    def schema(self) -> Schema:
        return self.task.schema

    @cached_property
    def family(self) -> Family:
        target = self.schema.targets[self.place]
        return FAMILIES[target.kind](target, self.formula.stratified)

    @property
    def always_robust(self) -> bool:
        """Whether the errors are the sandwich's, whatever the fit shows."""
        return self.formula.settings.errors == "robust" or self.formula.settings.group is not None

    @property
    def may_be_robust(self) -> bool:
        """Whether the last sum holds the sandwich's meat. Only that sum tells if counts are overdispersed."""
        return self.always_robust or (self.formula.settings.errors is None and isinstance(self.family, Rates))

    @property
    def used(self) -> Booleans:
        return np.asarray(self.training & self.task.known[:, self.place])

    def sample(self) -> Sample:
        task, used, terms = self.task, self.used, self.formula.terms
        # Such a value is nearly all of its column's sum of squares, so drawing it in shows no more than the exact fit.
        rows, wild = task.rows[used], np.inf if self.exact else 10 * self.schema.rows**0.5
        inputs, labels = matrix_of(self.schema, rows, terms, wild=wild), self.family.labels(task, self.place)[used]
        if isinstance(self.family, Linear) and not self.exact:
            labels = np.where(np.abs(labels) > wild, labels.clip(*self.family.target.bounds), labels)
        if (beyond := np.abs(inputs).max(axis=0, initial=0) > WILDEST).any():
            raise _too_wild(self.formula.column(terms[int(beyond.argmax())]))
        if isinstance(self.family, Linear) and np.abs(labels).max(initial=0) > WILDEST:
            raise _too_wild(self.family.target.name)
        groups = None if task.groups is None else task.groups[used]
        offsets = offsets_of(self.schema, rows, self.formula.exposure)
        return Sample(inputs, offsets, labels, task.labels[used, self.place], groups)

    def start(self, free: Booleans) -> Search:
        penalty = max(self.formula.settings.penalty, 0 if self.exact else GUARD)
        perfect = math.log(2) if isinstance(self.family, Logistic | Cox) and not penalty else -math.inf
        return Search.start(self.exact, perfect, penalty * np.array([bool(term) for term in self.formula.terms]), free)

    def evaluate(self, search: Search) -> tuple[list[Sums], list[Floats | None]]:
        """The sums at each trial and, where the fit is to predict without the sites' intercepts, the tallies."""
        sample, family = self._sample_for(search), self.family
        tallied, informs = family.stratified and not self.exact, family.informs(sample)
        with np.errstate(all="ignore"):
            sums = [
                _or_ruled_out(family.sums(sample, each)) if informs else Sums.zeros(len(each)) for each in search.trials
            ]
            return sums, [family.tally(sample, each) if tallied else None for each in search.trials]

    def close(self, search: Search) -> Closing:
        sample, family, weights = self.sample(), self.family, search.estimate
        zeros, informs = Sums.zeros(len(weights)), family.informs(sample)
        sizes = {Cox: len(weights) + 2 * len(zeros.triangle) + 1, Rates: 1}
        with np.errstate(all="ignore"):
            tally, meat = family.tally(sample, weights) if family.stratified else np.zeros(0), np.zeros(0)
            if not informs:
                meat = zeros.triangle if self.may_be_robust else meat
                return Closing(zeros, meat, np.zeros(sizes.get(type(family), 0)), tally, 0.0, 0.0, 0.0, 0.0)
            meat, rows = family.meat(sample, weights) if self.may_be_robust else meat, len(sample.labels)
            units = rows if sample.groups is None else len(np.unique(sample.groups))
            counts = float(rows), float(units), float(family.outcomes(sample).sum()), 1.0
            return Closing(family.sums(sample, weights), meat, family.checks(sample, weights), tally, *counts)

    def solve_alone(self) -> tuple[Search, Closing]:
        """The exact fit of this site's rows, in no exchange."""
        search, rough = self.start(np.ones(len(self.formula.terms), dtype=bool)), replace(self, exact=False)
        search = search.begun(rough.evaluate(search)[0][0], self.evaluate(search)[0][0])
        for _ in range(50):
            if (search := search.advance(*self.evaluate(search))).done:
                break
        closing = self.close(search)
        return search.at(search.estimate, closing.sums, None), closing

    def _sample_for(self, search: Search) -> Sample:
        """A term that a fold's fit does without is not summed either."""
        sample = self.sample()
        return sample if self.exact or search.free.all() else replace(sample, inputs=sample.inputs * search.free)


def _or_ruled_out(sums: Sums) -> Sums:
    """A trial that overflows gets a loss that rules it out."""
    return sums if np.isfinite([sums.loss, sums.triangle.sum()]).all() else replace(sums, loss=math.inf)


def _too_wild(column: str) -> BadInput:
    return BadInput(
        f"The column {column!r} holds a value over {WILDEST:.0e} deviations from its others, which no sum can carry "
        "exactly. Correct it or, if it is a code, name it with --missing."
    )

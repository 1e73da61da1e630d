"""A regression with coefficients, across the sites.

Each target has an exact fit of all its complete rows, for the coefficients. Beside it go rough fits with a slight
penalty: one for each fold, and one of all the rows that stands in for the exact fit if that has no finite maximum. They
all take Newton steps in the same sums. The exact fit's last sum, for the errors, travels with the scores.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hedgerow.disclosure.floor import Floor
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.models.base import Fitting, Predictor
from hedgerow.models.glm import wording
from hedgerow.models.glm.effects import Effects, heterogeneity, wald
from hedgerow.models.glm.families import Exponential, Linear, Logistic, Rates, Sample
from hedgerow.models.glm.fit_floors import agree_who_shows, check_terms, own_estimate
from hedgerow.models.glm.predictor import Equation, RegressionPredictor
from hedgerow.models.glm.problem import Closing, Problem
from hedgerow.models.glm.search import Search
from hedgerow.models.glm.settings import GLMSettings
from hedgerow.models.glm.terms import Formula
from hedgerow.numerics.intervals import Json
from hedgerow.numerics.sums import narrowed, widened
from hedgerow.outcomes.guards import GuardedCounts, GuardedNumbers, GuardedQuantity
from hedgerow.outcomes.task import Task
from hedgerow.regression.intervals import Intervals, Spread
from hedgerow.storage.records import Booleans, Floats, record

STEPS_BEFORE_INTERVALS = 4
ROUGH_STEPS = 6
# With an intercept for every m rows, log odds ratios are about m / (m - 1) times too large, however many the sites.
# Under 5 rows that is over a quarter, and from 10 sites it outweighs chance.
TINY_SITE, MANY_SITES = 5, 10


@record
class Progress:
    """For each target, the search of its exact fit and then those of its rough fits."""

    searches: list[list[Search]]
    steps: int = 0

    @property
    def done(self) -> bool:
        return all(
            own[0].done and (self.steps >= ROUGH_STEPS or all(each.done for each in own)) for own in self.searches
        )


def estimate(site: Site, task: Task, settings: GLMSettings, trainings: list[Booleans]) -> Fitting:
    """The first mask has every row, and the others are the folds'."""
    formula = Formula(task.schema, settings, task.spellings, site.count)
    fits = [(task, trainings[0], True), *((task.for_fit(at), rows, False) for at, rows in enumerate(trainings))]
    problems = [
        [Problem(formula, own, place, rows, exact) for own, rows, exact in fits]
        for place in range(len(task.schema.targets))
    ]
    return _Regression(site, formula, problems).run(task)


@dataclass(frozen=True)
class _Regression:
    site: Site
    formula: Formula
    problems: list[list[Problem]]

    @cached_property
    def exact(self) -> list[Problem]:
        return [own[0] for own in self.problems]

    def run(self, task: Task) -> Fitting:
        site, most = self.site, self.formula.settings.exchanges
        in_folds = site.shared(check_terms, site, self.exact, task.fits[-1].fold if task.fits else None)
        start = Progress([[each.start(in_folds | (at < 2)) for at, each in enumerate(own)] for own in self.problems])
        early, shows = site.together(
            lambda: site.loop("regression", self._step, start, min(STEPS_BEFORE_INTERVALS, most), shared=True),
            lambda: [] if self.formula.named_term is None else site.together(*map(self._shows, self.exact)),
        )
        # Intervals need the weights only roughly, so their two sums travel with the last steps.
        last, intervals = site.together(
            lambda: site.loop("regression", self._step, early, most - early.steps, shared=True),
            lambda: site.shared(self._intervals, early),
        )
        equations = [
            [_equation(problem, search, own) for problem, search, own in zip(mine[1:], searches[1:], ends, strict=True)]
            for mine, searches, ends in zip(self.problems, last.searches, intervals, strict=True)
        ]
        predictors = [self._predictor(own, last, "") for own in zip(*equations, strict=True)]

        def finish() -> tuple[Predictor, Json]:
            predictor, metrics = self._finish(last, predictors[0], shows)
            metrics["warnings"] += [
                "Some fold held too few rows of an interaction's cell, so the held-out scores are of a model without "
                "that interaction. The estimates and the saved model have it."
            ] * (not in_folds.all())
            return predictor, metrics

        return Fitting(list(predictors), partial(site.shared, finish))

    def _step(self, progress: Progress) -> Progress:
        going = [
            (place, at, problem, search)
            for place, (problems, searches) in enumerate(zip(self.problems, progress.searches, strict=True))
            for at, (problem, search) in enumerate(zip(problems, searches, strict=True))
            if not search.done and (problem.exact or progress.steps < ROUGH_STEPS)
        ]
        totals = self.site.sum(
            Release("regression step", "moments"),
            lambda: [_sent(problem, problem.evaluate(search)) for *_, problem, search in going],
        )
        found = {
            (place, at): _read(problem, total) for (place, at, problem, _), total in zip(going, totals, strict=True)
        }
        searches = [list(own) for own in progress.searches]
        for place, at, _, search in going:
            sums, tallies = found[place, at]
            search = search if progress.steps else search.begun(found[place, max(at, 1)][0][0], sums[0])
            searches[place][at] = search.advance(sums, tallies)
        return Progress(searches, progress.steps + 1)

    def _shows(self, problem: Problem) -> Callable[[], tuple[float, float] | None]:
        def agreed() -> tuple[float, float] | None:
            own = self.site.once(own_estimate, self.site, problem)
            return (own.estimate, own.error) if agree_who_shows(self.site, own) else None

        return partial(self.site.once, agreed)

    def _intervals(self, progress: Progress) -> list[list[Intervals | None]]:
        found = [
            [partial(_intervals, self.site, *each) for each in zip(problems[1:], searches[1:], strict=True)]
            for problems, searches in zip(self.problems, progress.searches, strict=True)
        ]
        return self.site.together(*(partial(self.site.together, *own) for own in found))

    def _finish(
        self, last: Progress, rough: RegressionPredictor, shows: list[tuple[float, float] | None]
    ) -> tuple[Predictor, Json]:
        site, searches = self.site, [own[0] for own in last.searches]
        (closings, silent), gathered = site.together(
            lambda: site.sum(
                Release("regression errors", "moments"),
                lambda: (
                    [widened(problem.close(search)) for problem, search in zip(self.exact, searches, strict=True)],
                    [_is_silent(problem, 1) for problem in self.exact],
                ),
            ),
            lambda: (
                site.gather(
                    Release("site estimates", "own figures"),
                    lambda: ([_is_silent(problem, site.floor) for problem in self.exact], shows),
                )
                if self.formula.stratified or shows
                else {}
            ),
        )
        shown = {name: own for name, own in gathered.items() if own}
        entries, warnings, equations = {}, [], list(rough.equations)
        for place, (problem, search) in enumerate(zip(self.exact, searches, strict=True)):
            closing: Closing = narrowed(closings[place])
            _check_site_effects(problem, search, closing)
            effects = Effects(problem, search.at(search.estimate, closing.sums, closing.tally), closing)
            named = [name for name, (flags, _) in shown.items() if flags[place]]
            entry = entries[problem.family.target.name] = _entry(effects)
            entry["sites_adding_nothing"] = {"count": int(silent[place]), "named": named}
            if shows:
                entry["by_site"] = _by_site(effects, {name: own and own[1][place] for name, own in gathered.items()})
            warnings += wording.warnings_of(effects, last.steps)
            warnings += wording.silent_sites(problem.family, int(silent[place]), named)
            if effects.converged and not effects.separated.any():
                equations[place] = _equation(problem, effects.search, equations[place].intervals)
        description = wording.description(self.formula, self.exact[0].family, list(entries.values()))
        predictor = self._predictor(tuple(equations), last, description)
        converged = all(entry["converged"] for entry in entries.values())
        return replace(predictor, converged=converged), {"coefficients": entries, "warnings": warnings}

    def _predictor(self, equations: tuple[Equation, ...], last: Progress, description: str) -> RegressionPredictor:
        terms = tuple(self.formula.terms)
        return RegressionPredictor(terms, self.formula.exposure, equations, last.steps, last.done, description)


def _check_site_effects(problem: Problem, search: Search, closing: Closing) -> None:
    """Refuse a fit in which the sites' own intercepts leave no estimate, or bias every one."""
    formula, family = problem.formula, problem.family
    if not round(closing.sites):
        raise BadInput(
            f"Every site has {family.silent} in {family.target.name!r}, so with an intercept for each there is nothing "
            "to estimate from. Set site-effects=none."
        )
    if not family.stratified or formula.settings.site_effects is not None:
        return
    if not search.free.any():
        names = [formula.name(term) for term in formula.terms]
        raise BadInput(f"For {family.target.name!r}, {wording.constant_within_sites(names, family)}")
    if isinstance(family, Logistic) and closing.sites >= MANY_SITES and closing.rows < TINY_SITE * closing.sites:
        raise BadInput(
            f"The sites average under {TINY_SITE} rows, so an intercept for each would make the odds ratios of "
            f"{family.target.name!r} far too extreme. Join sites, or add --set site-effects=none."
        )


def _sent(problem: Problem, sums: Any) -> Any:
    """An exact fit may hold wild values, so its numbers take twice the room. A rough one's are bounded as means."""
    return widened(sums) if problem.exact else widened(sums, 1 / _size(problem), once=True)


def _read(problem: Problem, total: Any) -> Any:
    return narrowed(total) if problem.exact else narrowed(total, 1 / _size(problem), once=True)


def _size(problem: Problem) -> float:
    """A power of two near the Hessian's size."""
    target = problem.family.target
    return float(2 ** np.ceil(np.log2(target.labelled * (max(target.centre, 1) if target.kind == "count" else 1))))


def _is_silent(problem: Problem, least: int) -> bool:
    """Whether the site has this many rows, or groups, and yet adds nothing to the coefficients."""
    sample = problem.sample()
    units = len(sample.labels if sample.groups is None else np.unique(sample.groups))
    return units >= least and not problem.family.informs(sample)


def _equation(problem: Problem, search: Search, intervals: Intervals | None) -> Equation:
    """A stratified fit predicts at the weights that its tally was summed at."""
    family = problem.family
    if not family.stratified:
        return Equation(search.estimate, np.asarray(family.origin * isinstance(family, Logistic)), intervals)
    assert search.tally is not None
    level = family.level(search.tally) + family.origin * isinstance(family, Logistic)
    return Equation(search.weights, np.asarray(level), intervals)


def _intervals(site: Site, problem: Problem, search: Search) -> Intervals | None:
    """The size of a residual follows the score alone: sums of drawn-in columns, less the exact ones, would be rows."""
    family, schema = problem.family, problem.schema
    if not isinstance(family, Linear | Rates):
        return None
    target = family.target
    likelihood: GuardedQuantity = (
        GuardedNumbers(*target.bounds) if isinstance(family, Linear) else GuardedCounts(target.centre, target.bounds[1])
    )
    equation = _equation(problem, search, None)

    def left_out() -> tuple[Floats, Floats, Floats]:
        sample = problem.sample()
        scores = _left_out(family, sample, equation, search.covariance(search.sums))
        return np.empty((0, len(scores))), scores, sample.coded

    sizes = site.sum(Release("sizes of the residuals", "moments"), lambda: Spread.sums(schema, likelihood, *left_out()))
    spread = Spread.of(likelihood, sizes, 1.0)
    counts = site.sum(Release("left-out residuals", "counts", per_row=1), lambda: spread.tally(schema, *left_out()))
    return Intervals.of(spread, counts)


def _left_out(family: Exponential, sample: Sample, equation: Equation, covariance: Floats) -> Floats:
    """Each row's score, about as it would be from a fit without that row."""
    scores = sample.inputs @ equation.weights + sample.offsets + equation.level
    _, residuals, curvatures = family.pieces(scores, sample.labels)
    reach = np.minimum(((sample.inputs @ covariance) * sample.inputs).sum(axis=1), 0.9 / np.maximum(curvatures, 1e-9))
    return np.asarray(scores - reach * residuals / (1 - reach * curvatures))


def _entry(effects: Effects) -> Json:
    formula, family, floor = effects.problem.formula, effects.problem.family, effects.problem.schema.floor
    target = family.target
    count = int(target.counts[target.positive]) if target.kind == "classes" else getattr(target, "events", None)
    if count is not None and (Floor(floor).is_small(count) or Floor(floor).is_small(target.labelled - count)):
        count = None
    return {
        "family": family.title,
        "ratio": family.ratio or None,
        "positive": target.classes[target.positive] if target.kind == "classes" else None,
        "rows": target.labelled,
        "events": count,
        "converged": effects.converged,
        "adjusted_for_site": formula.stratified,
        "errors": "cluster-robust" if formula.settings.group else "robust" if effects.robust else "model",
        "terms": effects.table(),
        "references": {
            column.name: formula.level_name(place, formula.references[place])
            for place, column in enumerate(formula.schema.categorical)
        },
        "dispersion": effects.dispersion(),
        "proportional_hazards": effects.proportional_hazards(),
    }


def _by_site(effects: Effects, estimates: dict[str, Any]) -> Json:
    formula, has_ratio = effects.problem.formula, bool(effects.problem.family.ratio)
    assert formula.named_term is not None
    shown = np.array([own for own in estimates.values() if own], np.float64).reshape(-1, 2)
    return {
        "term": formula.name(formula.terms[formula.named_term]),
        "sites": {name: wald(own[0], own[1], has_ratio) if own else None for name, own in estimates.items()},
        "heterogeneity": heterogeneity(*shown.T),
    }

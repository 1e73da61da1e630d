"""Scores models on labelled rows in two rounds, as `outcomes/scorer.py` lays out.

Every total has noise, but for the numbers of rows and, in a large run of `train`, a few sums that many people share. A
site works out its own scores by the same steps, and adds all the noise to them itself.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from hedgerow.data.schema import Schema
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.scores import OCTAVES, WITHIN_OCTAVE, Shown, ladder_of, printed
from hedgerow.disclosure.stretches import capped, held_elsewhere
from hedgerow.disclosure.withholding import has_enough
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site, evaluated
from hedgerow.jobs.own_figures import why_withheld
from hedgerow.jobs.results import Comparison, DesignName, Difference, ScoreSheet, Validation
from hedgerow.jobs.validation.means import Sum
from hedgerow.jobs.validation.reconciling import Counts, Reconciler
from hedgerow.jobs.validation.scored_rows import ScoredRows
from hedgerow.numerics.intervals import Estimate, Json, describe_difference, plain, share_of, with_intervals
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.scorer import Predictions, Reach, Scorer, Span, Survey, Tail, Totals
from hedgerow.storage.records import Booleans, Floats, Integers

JOINT, ADAPTED, OWN = "model", "adapted", "own"
AT_HOME = ("frequencies", "average")  # the constants that only the adapted model is compared with
EXACT_FROM = 500  # scored rows
MOST_BINS, RIVAL_BINS = 4096, 512
Means = Mapping[str, Mapping[str, Estimate]]  # of the joint model and of each gap, by term

_FEWEST_BINS, _ROWS_PER_BIN = 16, 4  # the second for each unit of noise
# Several terms say much the same of a row's outcome. Among few rows, the others' outcomes hide it less, and noise must.
_LEAST_REPEATS, _MOST_REPEATS, _ROWS_TIMES_REPEATS = 2, 8, 480
_EXACT_STEP = 1 / 32  # of what a row adds. An exact sum with all its digits could be solved for its rows' outcomes.
_OF_RANKS = ("rows", "events", "few_events", "auc", "auc_within_sites")
_NULL_STRETCH = 2.0  # a constant loses to a good model in nearly every row, so clipping the gap would flatter it


def constants_of(schema: Schema) -> list[str]:
    """Name the models that read no column."""
    return [*AT_HOME, kind_of(schema).null_name]


def score_everywhere(site: Site, scored: ScoredRows, design: DesignName, is_grouped: bool) -> Validation:
    """Score the network's rows and, in the same rounds, gather each site's own scores.

    `is_grouped` says that the run has `--group`. All the sums of a model that was sent to the sites have noise.
    """
    census = scored.census
    overall, sites = site.together(
        lambda: score(site, scored, census.rows, in_full=True, may_be_exact=census.is_spread and not scored.is_sent),
        # The payload is an `OwnScores`, by which the site finds the exact scores for its own report.
        lambda: site.gather(Release("site scores", "own figures"), OwnScores(site, scored)),
    )
    if site.count == 1:  # a second set of noisy figures of the same rows would only confuse
        sites = {name: sheet and replace(overall, details=None) for name, sheet in sites.items()}
    shown = Shown.of(scored.floor, 1, site.noise(_terms_release(scored, census.rows)), census.units)
    is_shown = shown.publication.count(census.units) is not None
    return Validation(
        design,
        overall,
        rows=shown.count(census.rows) if is_shown else None,
        groups=shown.count(census.units) if is_shown and is_grouped else None,
        sites=sites,
        withheld={name: "few" for name, sheet in sites.items() if sheet is None},
    )


@dataclass(frozen=True)
class OwnScores:
    """A site's own scores. Calling it gives those that may leave the site, if any."""

    site: Site
    scored: ScoredRows

    def __call__(self) -> ScoreSheet | None:
        if why_withheld(self.site, int(self.scored.sizes()[-1, 1])):
            return None
        site = PerturbedSite(self.site.name, self.site.index, perturbation=self.site.perturbation)
        return score(site, replace(self.scored, floor=Floor(self.site.floor)), len(self.scored.rows))

    def exact(self) -> ScoreSheet:
        """Give the scores for the site's own report, which have no noise and hide nothing."""
        return score(Site.alone(self.site.name), replace(self.scored, floor=Floor(1)), len(self.scored.rows))


class PerturbedSite(Site):
    """A network of one site, whose totals get all the noise that they would have among many."""

    def _exchange(self, route: str, release: Release, payload: Any) -> Any:
        return self.perturbed(release, evaluated(payload), "own figures") if release.per_row else evaluated(payload)


def score(site: Site, scored: ScoredRows, size: float, in_full: bool = False, may_be_exact: bool = False) -> ScoreSheet:
    """Score the joint model on some rows, and compare it with each other model that has answers for them.

    Parameters
    ----------
    site, scored
        The network, and this site's share of the rows.
    size
        About how many rows there are. It is the same at every site.
    in_full
        Whether these are all the scored rows, which also get the curves and tables.
    may_be_exact
        Whether a few sums may do without noise, if the rows prove to be many.
    """
    schema, census = scored.task.schema, scored.census
    first, second = Release("score survey", "counts", per_row=census.most_rows), _terms_release(scored, size)
    survey_noise, noise = site.noise(first), site.noise(second)
    bins = int(np.clip(size / max(_ROWS_PER_BIN * survey_noise, 1e-9), _FEWEST_BINS, MOST_BINS))
    targets = [_Target(scored, place, bins, in_full) for place in range(len(schema.targets))]

    sizes, surveys, are_hidden = site.together(
        lambda: scored.count(site),
        lambda: site.sum(first, lambda: [target.survey() for target in targets]),
        lambda: _hide_outcomes(site, targets) if may_be_exact and size >= EXACT_FROM else [False] * len(targets),
    )
    summed = [
        _Surveyed(target, survey, int(rows), units / census.copies, survey_noise, is_hidden and rows >= EXACT_FROM)
        for target, survey, (rows, units), is_hidden in zip(targets, surveys, sizes[:-1], are_hidden, strict=True)
    ]
    if kind_of(schema).scorer.heavy:
        passed = site.anywhere("limits of the scores", lambda: np.concatenate([each.passed() for each in summed]))
        flags = iter(passed.tolist())
        summed = [each.with_tails(flags) for each in summed]
    if any(each.counts_first for each in summed):
        release = Release("reference for the ranks", "counts", exact="counts that noisy ones have shown to be large")
        counts = site.sum(release, lambda: [each.exact_counts() if each.counts_first else [] for each in summed])
        summed = [replace(each, recounted=own) for each, own in zip(summed, counts, strict=True)]
    own = cache(lambda: [each.sums(_EXACT_STEP if noise else 0) for each in summed])
    exact = Release("summed scores", "moments", exact="a published score of many rows")
    ranking = Release("rank statistics", "moments", per_row=census.most_rows)
    (totals, matches), ranks, exact_totals = site.together(
        lambda: site.sum(second, lambda: ([sums.noisy for sums in own()], _count_matches(scored))),
        lambda: (
            site.sum(ranking, lambda: [sums.rank for sums in own()]) if any(each.has_rank for each in summed) else []
        ),
        lambda: site.sum(exact, lambda: [sums.exact for sums in own()]) if any(each.exact for each in summed) else [],
    )

    sheet = ScoreSheet({}, details={} if in_full else None)
    for place, each in enumerate(summed):
        units = sizes[place, 1]
        is_shown = not scored.floor.is_small(units) if in_full else has_enough(units, scored.floor) or not units
        sums = _Sums(totals[place], ranks[place] if ranks else None, exact_totals[place] if exact_totals else {})
        each.read(sheet, sums, noise, is_shown)
    shown = Shown.of(scored.floor, sizes[-1, 0] / max(sizes[-1, 1], 1), noise, matches)
    if scored.only_ranks:
        sheet = replace(sheet, scores={name: _of_ranks(scores) for name, scores in sheet.scores.items()})
    else:
        sheet = replace(sheet, all_targets=_all_targets(sheet, sizes, matches, shown))
    return printed(sheet, scored.floor, noise)


def _hide_outcomes(site: Site, targets: Sequence["_Target"]) -> list[bool]:
    """Say of each target whether its outcomes vary even without any one site's, so that an exact sum hides them.

    A site that holds nearly all the events could otherwise subtract its own, and find who has the others.
    """
    release, scored = Release("outcomes at several sites", "counts", per_row=1), targets[0].scored
    if site.count == 1 or not site.noise(release):
        return [True] * len(targets)

    def own_counts() -> list[Floats]:
        counts = (each.scorer.count_outcomes(each.record, each.models[JOINT].truth) for each in targets)
        return [capped(own / scored.census.most_rows) for own in counts]

    held = [held_elsewhere(total, site.noise(release), scored.floor) for total in site.sum(release, own_counts)]
    return [bool(own.sum() >= min(len(own), 2)) for own in held]


def _terms_release(scored: ScoredRows, size: float) -> Release:
    repeats = min(max(_ROWS_TIMES_REPEATS / max(size, 1), _LEAST_REPEATS), _MOST_REPEATS)
    return Release("scores", "moments", per_row=scored.census.most_rows, repeats=repeats)


class _Sums(NamedTuple):
    """One target's part of the second round.

    `rank` is the joint model's rank statistic, unless that is `exact`. It is summed apart and with less noise, since it
    says little more of a row than the model does.
    """

    noisy: dict[str, Any]
    rank: float | None
    exact: dict[str, Any]


@dataclass(frozen=True)
class _Target:
    """One site's rows of one target, with each model's predictions. A *gap* is one model's term minus another's."""

    scored: ScoredRows
    place: int
    bins: int
    in_full: bool

    @property
    def record(self) -> Any:
        return self.scored.task.schema.targets[self.place]

    @property
    def scorer(self) -> type[Scorer]:
        return kind_of(self.scored.task.schema).scorer

    @cached_property
    def pairs(self) -> dict[str, tuple[str, str]]:
        """The models that are compared, by the name of their gap."""
        models, constants = self.scored.answers, constants_of(self.scored.task.schema)
        pairs = [(JOINT, name) for name in models if name != JOINT and name not in AT_HOME]
        if ADAPTED in models:
            pairs += [(ADAPTED, name) for name in (OWN, *(constants if self.in_full else ()))]
        return {f"{model} less {rival}": (model, rival) for model, rival in pairs}

    @cached_property
    def models(self) -> dict[str, Predictions]:
        names = dict.fromkeys([JOINT, *(name for pair in self.pairs.values() for name in pair)])
        return {name: self.scored.predictions(self.scored.answers[name], self.place) for name in names}

    def is_constant(self, model: str) -> bool:
        return model in constants_of(self.scored.task.schema)

    def bins_of(self, model: str) -> int:
        return self.bins if model == JOINT else min(self.bins, RIVAL_BINS)

    def reaches(self, of_gaps: bool) -> dict[str, Reach]:
        """How the terms without bounds are clipped."""
        reaches = self.scorer.reaches(self.record)
        if not of_gaps:
            return reaches
        paired = {name: reach for name, reach in reaches.items() if name in self.scorer.paired}
        return {name: reach._replace(smallest=reach.least_gap or reach.smallest) for name, reach in paired.items()}

    def survey(self) -> dict[str, Any]:
        """Give this site's term of the first round."""
        scorer, units = self.scorer, self.scored.units(self.place)
        terms = {name: scorer.unbounded(each) for name, each in self.models.items()}
        sizes = {JOINT: {name: units.count_sizes(terms[JOINT][name], at) for name, at in self.reaches(False).items()}}
        for gap, (model, rival) in self.pairs.items():
            sizes[gap] = {
                name: units.count_sizes(terms[model][name] - terms[rival][name], reach)
                for name, reach in self.reaches(True).items()
            }
        ranked = [name for name in self.models if name == JOINT or (scorer.rank and not self.is_constant(name))]
        return {
            "labels": scorer.count_labels(self.record, self.models[JOINT].truth),
            "predictions": {name: scorer.count_predictions(self.models[name], self.bins_of(name)) for name in ranked},
            "sizes": sizes,
        }


@dataclass(frozen=True)
class _Surveyed:
    """One target, once the first round's totals are known. `units` leave out the copies of a row."""

    target: _Target
    survey: dict[str, Any]
    rows: int
    units: float
    noise: float
    may_be_exact: bool
    tails: Mapping[str, Tail] = field(default_factory=dict)
    recounted: Sequence[Floats] = ()  # the total of `exact_counts`

    def _reach(self, of: str) -> dict[str, float]:
        scored, reaches = self.target.scored, self.target.reaches(of != JOINT)
        units = scored.units(self.target.place)
        return {
            name: units.reach(counts, reaches[name], self.rows, self.noise, scored.floor)
            for name, counts in self.survey["sizes"][of].items()
        }

    @cached_property
    def _ladders(self) -> dict[str, Floats]:
        """The limits that each heavy term could be given."""
        found, most_rows = {}, self.target.scored.census.most_rows
        for name in self.target.scorer.heavy:
            limit, counts = 2 * self._reach(JOINT)[name], self.survey["sizes"][JOINT][name]
            total = WITHIN_OCTAVE * float(counts @ (OCTAVES * (limit >= OCTAVES)))
            found[name] = ladder_of(limit, total / most_rows**2)  # in what one row of the largest group may add
        return found

    def passed(self) -> Booleans:
        """Say which limits of the heavy terms a row of this site passes."""
        target = self.target
        sizes = target.scorer.tail_sizes(target.models[JOINT], self._reach(JOINT), target.scored.is_sent)
        return np.concatenate([sizes[name].max(initial=0) > limits for name, limits in self._ladders.items()])

    def with_tails(self, passed: Iterator[bool]) -> "_Surveyed":
        """Give each heavy term the first limit that no site's row has `passed`, or the usual one if there is none."""
        tails = {}
        for name, limits in self._ladders.items():
            count = sum(next(passed) for _ in limits)
            is_cut = count == len(limits)
            # The noise is in proportion to the limit, and is more than what half of it takes from the last few rows.
            is_halved = is_cut or (self.noise and not self.may_be_exact)
            tails[name] = Tail(float(limits[0 if is_cut else count]) / (2 if is_halved else 1), is_cut)
        return replace(self, tails=tails)

    @cached_property
    def scorers(self) -> dict[str, Scorer]:
        """Each model's scorer. A model that is not ranked has the joint model's."""
        target, size = self.target, self.rows / self.units if self.rows else 1.0
        reach, found, census = self._reach(JOINT), {}, target.scored.census
        sizes = {
            term: own * size / (census.copies * census.most_rows) for term, own in self.survey["sizes"][JOINT].items()
        }
        for name, counts in self.survey["predictions"].items():
            survey = Survey(
                self.rows,
                size,
                self.survey["labels"],
                counts,
                target.bins_of(name),
                sizes,
                reach,
                self.noise,
                self.tails,
            )
            if self.recounted:
                own = self.recounted if name == JOINT else self.recounted[:1]
                survey = replace(survey, labels=own[0], exact_counts=own)
            found[name] = target.scorer(target.record, target.scored.threshold, survey)
        return {name: found.get(name, found[JOINT]) for name in target.models}

    @cached_property
    def spans(self) -> dict[str, dict[str, Span]]:
        """The span of each term of the joint model, and of each gap."""
        joint = self.scorers[JOINT]
        found = {JOINT: joint.spans()}
        for gap, (_, rival) in self.target.pairs.items():
            stretch = _NULL_STRETCH if self.target.is_constant(rival) else 1
            reaches = joint.gap_reaches({name: stretch * reach for name, reach in self._reach(gap).items()})
            found[gap] = {name: Span(-reaches[name], reaches[name]) for name in joint.paired}
        return found

    @cached_property
    def exact(self) -> dict[str, list[str]]:
        """The terms that are summed without noise: some of the joint model's, and the rank statistic of each gap."""
        names = list(self.scorers[JOINT].exact()) if self.may_be_exact else []
        rank = [name for name in names if name == self.target.scorer.rank]
        return {JOINT: names, **dict.fromkeys(self.target.pairs, rank)} if names else {}

    @property
    def counts_first(self) -> bool:
        """Whether the rank statistic is exact, and the survey too rough a reference for it."""
        return bool(self.noise and self.exact) and self.scorers[JOINT].counts_first

    def exact_counts(self) -> list[Floats]:
        """Give this site's term of the counts that go with an exact rank statistic."""
        return self.scorers[JOINT].exact_counts(self.target.models[JOINT])

    @property
    def has_rank(self) -> bool:
        """Whether there is a rank statistic that is not exact."""
        return self.target.scorer.rank not in ("", *self.exact.get(JOINT, ()))

    def sums(self, step: float) -> _Sums:
        """Give this site's terms of the second round. The exact ones are rounded to the `step`."""
        target, units, rank = self.target, self.target.scored.units(self.target.place), self.target.scorer.rank
        terms = {name: self.scorers[name].terms(each) for name, each in target.models.items()}
        for name in filter(target.is_constant, target.models if rank else ()):
            terms[name][rank] = np.full_like(terms[name][rank], 0.5)
        for gap, (model, rival) in target.pairs.items():
            terms[gap] = {name: terms[model][name] - terms[rival][name] for name in self.spans[gap]}
        noisy: dict[str, Any] = {
            key: {
                of: {name: add(terms[of][name], span) for name, span in spans.items()}
                for of, spans in self.spans.items()
            }
            for key, add in (("totals", units.total), ("squares", units.squares))
        }
        noisy["counts"] = {name: self.scorers[name].counts(each) for name, each in target.models.items()}
        noisy["tables"] = self.scorers[JOINT].tables(target.models[JOINT]) if target.in_full else {}
        exact = {of: {name: noisy["totals"][of].pop(name) for name in names} for of, names in self.exact.items()}
        if step:
            exact = {of: {name: step * round(total / step) for name, total in own.items()} for of, own in exact.items()}
        ranking = noisy["totals"][JOINT].pop(rank) if self.has_rank else None
        counts = self.exact_counts() if exact and not self.recounted else []
        return _Sums(noisy, ranking, {"totals": exact, "counts": counts} if exact else {})

    def read(self, sheet: ScoreSheet, sums: _Sums, noise: float, is_shown: bool) -> None:
        """Enter this target's figures in the sheet. Unless it `is_shown`, they are all None."""
        target, joint, name = self.target, self.scorers[JOINT], self.target.record.name
        noisy, ranking, exact = sums

        def sum_of(of: str, term: str) -> Sum:
            if term in self.exact.get(of, ()):
                total, sd = exact["totals"][of][term], 0.0
            elif ranking is not None and (of, term) == (JOINT, joint.rank):
                total, sd = ranking, self.noise  # the survey's, which has no repeats either
            else:
                total, sd = noisy["totals"][of][term], noise
            return Sum(total, sd, noisy["squares"][of][term], noise)

        summed = {of: {term: sum_of(of, term) for term in spans} for of, spans in self.spans.items()}
        counts = {model: Counts(own, noise) for model, own in noisy["counts"].items()}
        possible, reconciler = joint.possible_rows() if noise and self.rows else None, None
        if possible is not None:
            reconciler, summed[JOINT], counts[JOINT] = Reconciler.joint(joint, possible, summed[JOINT], counts[JOINT])
            joint = reconciler.scorer
        means = {of: {term: self._mean(of, term, each) for term, each in own.items()} for of, own in summed.items()}
        tables = noisy["tables"] if self.rows else {}
        totals = Totals(means[JOINT], *counts[JOINT], noise, target.scored.floor, tables)
        if exact and exact["counts"]:
            rank = replace(means[JOINT][joint.rank], value=joint.refined_rank(totals, exact["counts"]))
            means[JOINT][joint.rank] = rank
        scores = joint.scores(totals)
        sheet.scores[name] = joint.qualified(scores) if is_shown else _blank(scores)
        if sheet.details is not None:
            sheet.details[name] = joint.details(totals) if is_shown and self.rows else {}

        for (model, rival), (of_rival, differences) in self._compare(joint, means, counts, reconciler).items():
            comparison = Comparison(
                joint.qualified(of_rival) if is_shown else _blank(of_rival),
                {key: Difference(**(each if is_shown else _blank(each))) for key, each in differences.items()},
            )
            if rival == ADAPTED:
                sheet.adapted[name] = comparison
            else:
                (sheet.baselines if model == JOINT else sheet.adapted_against).setdefault(name, {})[rival] = comparison

    def _mean(self, of: str, term: str, summed: Sum) -> Estimate:
        scored, span = self.target.scored, self.spans[of][term]
        units, sizes = scored.units(self.target.place), self.survey["sizes"][of].get(term)
        mean = units.mean(summed, span, self.rows, self.units)
        # A tail is followed to its end, unless the model was sent. Then only the labels were searched for one.
        if sizes is None or (of == JOINT and term in self.tails and not scored.is_sent):
            return mean
        return replace(mean, clipped=units.clipped(sizes, span, self.units * scored.census.copies))

    def _compare(
        self, joint: Scorer, means: Means, counts: Mapping[str, Counts], reconciler: Reconciler | None
    ) -> dict[tuple[str, str], tuple[Json, dict[str, Json]]]:
        """For each pair of models, give the rival's scores and the differences from them."""
        levels, likely, scores = self._levels(joint, means), {}, {}
        for model, own in levels.items():
            likely[model], right = {term: Estimate(level, 0, 0) for term, level in own.items()}, counts[model]
            if reconciler and model != JOINT:
                measured, spans = self._measured(joint, model, levels, means)
                fitted, right = reconciler.rival(measured, spans, right, self._constant(model))
                likely[model] |= fitted
            scores[model] = joint.compared({term: each.value for term, each in likely[model].items()}, right.values)

        # Under a raised limit, the null model's level and the joint model's have more noise than their gap.
        is_raised = any(tail.limit > 2 * self._reach(JOINT)[term] for term, tail in self.tails.items())
        blurred = self.tails if is_raised and not self.exact else {}
        deciding, found = kind_of(self.target.scored.task.schema).deciding, {}
        for gap, (model, rival) in self.target.pairs.items():
            tested, likeliest = dict(means[gap]), dict(means[gap])
            for term in means[gap].keys() - blurred:
                mean, first, second = means[gap][term], likely[model][term], likely[rival][term]
                noise = min(math.hypot(first.noise, second.noise) or mean.noise, mean.noise)
                tested[term] = likeliest[term] = replace(mean, value=first.value - second.value, noise=noise)
                if term in deciding:  # a verdict's test takes nothing from what was expected
                    tested[term] = replace(mean, value=levels[model][term] - levels[rival][term])
            tests, shown = (joint.differences(each, scores[model], scores[rival]) for each in (tested, likeliest))
            differences = {key: describe_difference(each, shown[key].value) for key, each in tests.items()}
            found[model, rival] = {key: plain(value) for key, value in scores[rival].items()}, differences
        return found

    def _levels(self, joint: Scorer, means: Means) -> dict[str, dict[str, float]]:
        """Give every model's mean of each term: the joint model's, less the gaps as least squares reconcile them."""
        pairs, rivals = self.target.pairs, list(self.target.models)[1:]
        of_joint = {term: mean.value for term, mean in means[JOINT].items()}
        levels = {model: dict(of_joint) for model in self.target.models}
        if not pairs or not self.rows:
            return levels
        signs = np.array([[(name == model) - (name == rival) for name in rivals] for model, rival in pairs.values()])
        for term in self.target.scorer.paired:
            weights = np.array([1 / self.spans[gap][term].high for gap in pairs])
            gaps = np.array([means[gap][term].value for gap in pairs])
            for rival, lead in zip(rivals, np.linalg.lstsq(signs * weights[:, None], gaps * weights)[0], strict=True):
                is_chance = term == self.target.scorer.rank and self.target.is_constant(rival)
                levels[rival][term] = 0.5 if is_chance else of_joint[term] + float(lead)
        null = kind_of(self.target.scored.task.schema).null_name
        if null in levels:
            levels[null] |= joint.of_null(of_joint)
        return levels

    def _constant(self, model: str) -> Floats | None:
        kind = kind_of(self.target.scored.task.schema)
        return np.asarray(kind.null_model(self.target.record.counts)) if model == kind.null_name else None

    def _measured(
        self, joint: Scorer, rival: str, levels: Mapping[str, Mapping[str, float]], means: Means
    ) -> tuple[dict[str, Estimate], dict[str, Span]]:
        """Give a rival's mean of each term that its gap measures, with the gap's noise, and its possible span."""
        gap = next(name for name, pair in self.target.pairs.items() if pair[1] == rival)
        known = joint.of_null(levels[JOINT]) if self._constant(rival) is not None else {}
        found, spans = {}, {}
        for term, each in means[gap].items():
            if term != joint.rank or not self.target.is_constant(rival):
                found[term] = replace(each, value=levels[rival][term], noise=0.0 if term in known else each.noise)
                own, reach = self.spans[JOINT][term], self.spans[gap][term].high
                spans[term] = Span(own.low - reach, own.high + reach)
        return found, spans


def _blank(figures: Json) -> Json:
    return {key: _blank(value) if isinstance(value, dict) else None for key, value in figures.items()}


def _of_ranks(scores: Json) -> Json:
    """Blank every score that depends on more than the order of the predictions."""
    return {
        key: _of_ranks(value) if isinstance(value, dict) else value if key in _OF_RANKS else None
        for key, value in scores.items()
    }


def _count_matches(scored: ScoredRows) -> Floats:
    """Of several targets, count the rows with every label that have no mistake, one, and more."""
    schema, known = scored.task.schema, scored.task.known[scored.rows]
    wrong = np.zeros(len(known), np.int64)
    for place in range(len(schema.targets)):
        mistakes = kind_of(schema).scorer.mistakes(scored.predictions(scored.answers[JOINT], place))
        if mistakes is None or len(schema.targets) == 1:
            return np.zeros(0)
        wrong[known[:, place]] += mistakes
    return np.bincount(wrong[known.all(axis=1)].clip(max=2), minlength=3).astype(np.float64)


def _all_targets(sheet: ScoreSheet, sizes: Integers, matches: Floats, shown: Shown) -> Json | None:
    """Give the scores over all the targets at once, if their predictions are either right or wrong."""
    scores, rows = list(sheet.scores.values()), sizes[:-1, 0]
    if "hamming_loss" not in scores[0]:
        return None
    losses = np.array([each["hamming_loss"] if count else 0 for each, count in zip(scores, rows, strict=True)], float)
    hamming, units = float(losses @ rows / rows.sum()) if rows.any() else math.nan, float(sizes[-1, 1])
    if len(scores) == 1:
        matches = np.nan_to_num(rows[0] * np.array([1 - hamming, hamming, 0]))
    complete = float(np.clip(matches.sum(), 0, rows.min()))
    trials = units * complete / max(sizes[-1, 0], 1)
    scored = {"hamming_loss": share_of(Estimate(hamming, 0, units, shown.noise / 2 / max(rows.max(), 1)), units)}
    matches = np.maximum(matches, 0)
    for key, allowed in (("exact_match", 0), ("semi_exact_match", 1)):
        part = matches[: allowed + 1].sum()
        value = shown.share(part, matches.sum()) if len(scores) > 1 else part / (complete or math.nan)
        if shown.noise and rows.min() == sizes[-1, 0]:  # every row has every label, so the targets' mistakes bound it
            value = float(np.clip(value, 1 - losses.sum() / (allowed + 1), 1 if allowed else 1 - losses.max()))
        scored[key] = share_of(Estimate(value, 0, trials, shown.noise / max(complete, 1)), trials)
    found = {"labels": shown.count(rows.sum()), "complete_rows": shown.count(complete), **with_intervals(scored)}
    return found if all(each["rows"] is not None for each in scores) else _blank(found)

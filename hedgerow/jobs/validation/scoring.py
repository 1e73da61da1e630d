"""Score models on labelled rows in one round.

The overall scores come from a sum of tallies, which masking covers. Each site works out its own scores from its own
term of that sum, and gives them out only if its policy lets them be shown.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np
from pandas.util import hash_array

from hedgerow.data.schema import Schema
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.jobs.validation.comparison import compare
from hedgerow.models.base import Predictor
from hedgerow.numerics.intervals import BLOCKS, Estimate, share_interval
from hedgerow.numerics.sums import add
from hedgerow.outcomes.classes import roc as ranking
from hedgerow.outcomes.classes import scores as summary
from hedgerow.outcomes.classes.scores import Json
from hedgerow.outcomes.classes.tally import (
    BASELINE_BIN_DIVISOR,
    Detail,
    Predictions,
    Tally,
    choose_bins,
    count,
    count_detail,
    count_matches,
    decide,
)
from hedgerow.outcomes.task import UNLABELLED, Task
from hedgerow.settings import Settings
from hedgerow.storage.records import Floats, Integers, record

T = TypeVar("T")
PredictRows = Callable[[Integers], list[Floats]]  # from row numbers to each target's probabilities

CHUNK_CELLS = 2**20


@record
class ScoreTotals:
    """Everything that a site adds to the scores. The lists run over the targets."""

    tallies: list[Tally]
    details: list[Detail]
    matches: Integers
    baselines: dict[str, list[Tally]]
    within_site: list[Floats]
    rows: int
    groups: int

    @property
    def group_size(self) -> float:
        return self.rows / self.groups if self.rows else 1.0

    def extent(self, settings: Settings) -> Json:
        return {"rows": self.rows, "groups": None if settings.group is None else self.groups}

    def auc_within_sites(self, place: int) -> Estimate:
        return ranking.auc_within_sites(self.within_site[place], self.tallies[place].blocks, self.group_size)


@dataclass(frozen=True)
class ScoredRows:
    """The rows that a site scores, with the jackknife block of each."""

    task: Task
    threshold: float | None
    rows: Integers
    blocks: Integers

    @classmethod
    def of(cls, site: Site, task: Task, settings: Settings, rows: Integers) -> "ScoredRows":
        if task.groups is None:
            generator = generator_for(site, task, "blocks")
            blocks = (generator.permutation(len(rows)) + generator.integers(BLOCKS)) % BLOCKS
        else:
            blocks = deal_groups(task, "blocks", BLOCKS)[rows]
        return cls(task, settings.threshold, rows, blocks)

    def __getitem__(self, index: Any) -> "ScoredRows":
        return replace(self, rows=self.rows[index], blocks=self.blocks[index])

    def forecasts(self, model: PredictRows) -> list[Predictions]:
        """A model's answers for each target, on the rows that have that label."""
        answers, labels = [], self.task.labels[self.rows]
        for target, truth, given in zip(self.task.schema.targets, labels.T, model(self.rows), strict=True):
            known = truth != UNLABELLED
            given = np.asarray(given[known], dtype=np.float64)
            predicted = decide(target, given, self.threshold)
            answers.append(Predictions(target, given, predicted, truth[known], self.blocks[known]))
        return answers

    def total(self, counter: Callable[["ScoredRows"], T]) -> T:
        """Add up what a function counts, over chunks of rows, so that memory does not follow the rows."""
        size = CHUNK_CELLS // (16 + sum(len(target.classes) for target in self.task.schema.targets))
        total = counter(self[:size])
        for start in range(size, len(self.rows), size):
            total = add(total, counter(self[start : start + size]))
        return total


def score_model(site: Site, task: Task, predictor: Predictor, settings: Settings) -> Json:
    """The scores of a saved model on every labelled row."""

    def fill() -> ScoreTotals:
        examination = ScoredRows.of(site, task, settings, np.flatnonzero((task.labels != UNLABELLED).any(axis=1)))
        return fill_sheet(examination, lambda rows: predictor.probabilities(task.schema, task.rows[rows]), {})

    def scores() -> Json:
        total, metrics = pool_sheets(site, task.schema, fill)
        if not total.rows:
            names = listing(target.name for target in task.schema.targets)
            raise BadInput(f"No row has a label in {names}, so there is nothing to score. `predict` needs no labels.")
        return metrics | {"validation": {"design": "saved model", **total.extent(settings)}}

    return shared_metrics(site, scores)


def shared_metrics(site: Site, compute: Callable[[], Json]) -> Json:
    """`site.shared`, for metrics. They grow with the sites, so those in one process also share one parse of them."""
    return dict(_parse(site.shared(lambda: np.frombuffer(json.dumps(compute()).encode(), np.uint8)).tobytes()))


def fill_sheet(examination: ScoredRows, model: PredictRows, baselines: Mapping[str, PredictRows]) -> ScoreTotals:
    task = examination.task
    bins, fewer = choose_bins(task.schema), choose_bins(task.schema, BASELINE_BIN_DIVISOR)

    def count_part(part: ScoredRows) -> ScoreTotals:
        answers = part.forecasts(model)
        known = task.labels[part.rows] != UNLABELLED
        wrong = np.zeros_like(known)
        for place, forecasts in enumerate(answers):
            wrong[known[:, place], place] = forecasts.predicted != forecasts.truth
        others = {
            # Class frequencies rank nothing: one bin spares their message and gives the AUC of 0.5 that they deserve.
            name: [count(forecasts, 1 if name == "majority" else fewer) for forecasts in part.forecasts(baseline)]
            for name, baseline in baselines.items()
        }
        tallies = [count(forecasts, bins) for forecasts in answers]
        matches = count_matches(known, wrong, part.blocks)
        return ScoreTotals(tallies, list(map(count_detail, answers)), matches, others, [], len(part.rows), 0)

    sheet = examination.total(count_part)
    groups = sheet.rows if task.groups is None else len(np.unique(task.groups[examination.rows]))
    return replace(sheet, within_site=list(map(ranking.weighted_auc, sheet.tallies)), groups=groups)


def pool_sheets(site: Site, schema: Schema, fill: Callable[[], ScoreTotals]) -> tuple[ScoreTotals, Json]:
    """The network's sheet, and the metrics that follow from it and from the sites' own."""
    sheet = cache(fill)
    total, sites = site.together(
        lambda: site.sum("scores", sheet),
        lambda: site.gather("site scores", lambda: (site.name, _read_sheet(sheet(), schema) if site.shown else None)),
    )
    metrics = _read_sheet(total, schema)
    metrics["details"] = {}
    for place, target in enumerate(schema.targets):
        within, scores = total.auc_within_sites(place), metrics["scores"][target.name]
        scores["auc_within_sites"] = summary.plain(within.value)
        scores["intervals"]["auc_within_sites"] = summary.plain_interval(share_interval(within))
        tallies = {"model": total.tallies, **total.baselines}
        curves = {name: ranking.roc(each[place]) for name, each in tallies.items() if name != "majority"}
        metrics["details"][target.name] = summary.details(total.tallies[place], total.details[place], target, curves)
    return total, metrics | {"site_scores": dict(sites)}


def generator_for(site: Site, task: Task, purpose: str) -> np.random.Generator:
    """Random numbers that follow from the seed, the site's place and what they are for."""
    return np.random.default_rng([task.seed, site.index, *purpose.encode()])


def deal_groups(task: Task, purpose: str, piles: int) -> Integers:
    """A pile for each row's group, the same at any site, and unrelated to the piles of any other purpose."""
    salt = np.uint64(int.from_bytes(purpose.encode()[:8]))
    return (hash_array(task.hashes ^ salt) % np.uint64(piles)).astype(np.int64)


@lru_cache(maxsize=1)
def _parse(text: bytes) -> Json:
    return dict(json.loads(text))


def _read_sheet(sheet: ScoreTotals, schema: Schema) -> Json:
    scores, baselines, size = {}, {}, sheet.group_size
    for place, target in enumerate(schema.targets):
        estimates = summary.headline(sheet.tallies[place], size)
        scores[target.name] = summary.target_scores(estimates, sheet.tallies[place], sheet.details[place], target, size)
        baselines[target.name] = {
            name: compare(estimates, summary.headline(tallies[place], size))
            for name, tallies in sheet.baselines.items()
        }
    read = {"scores": scores, "all_targets": summary.match_scores(sheet.matches, size)}
    return read | ({"baselines": baselines} if sheet.baselines else {})

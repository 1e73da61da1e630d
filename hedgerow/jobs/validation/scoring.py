"""Score models on labelled rows in one round.

The overall scores come from a sum of tallies, which masking covers. Each site works out its own scores from its own
term of that sum, and gives them out only if it is not withheld.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np
from pandas.util import hash_array

from hedgerow.data.schema import Schema
from hedgerow.disclosure.tables import is_small
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.own_figures import units_among
from hedgerow.numerics.intervals import BLOCKS, Json
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import BASELINE_BIN_DIVISOR, Predictions, ScoreTotals
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings
from hedgerow.storage.records import AnyArray, Floats, Integers

T = TypeVar("T")
PredictRows = Callable[[Integers], list[Floats]]  # from row numbers to each target's predictions

CHUNK_CELLS = 2**20


@dataclass(frozen=True)
class ScoredRows:
    """The rows that a site scores, with the jackknife block of each and, with `--group`, its share of its group."""

    task: Task
    threshold: float | None
    rows: Integers
    blocks: Integers
    shares: Floats | None = None
    floor: int = 1

    @classmethod
    def of(cls, site: Site, task: Task, settings: Settings, rows: Integers) -> "ScoredRows":
        if task.groups is None:
            generator = generator_for(site, task.seed, "blocks")
            blocks = (generator.permutation(len(rows)) + generator.integers(BLOCKS)) % BLOCKS
            if task.copies is not None:  # copies are one observation, at whichever sites they are
                copies = task.copies[rows]
                hashed = copies.telling if site.count > 1 and len(rows) >= BLOCKS else copies.repeated
                blocks[hashed] = deal_groups(copies.hashes[hashed], "blocks", BLOCKS)
        else:
            blocks = deal_groups(task.groups, "blocks", BLOCKS)[rows]
        if settings.group is None:
            return cls(task, settings.threshold, rows, blocks, None, site.floor)
        _, group, sizes = np.unique(
            rows if task.groups is None else task.groups[rows], return_inverse=True, return_counts=True
        )
        return cls(task, settings.threshold, rows, blocks, 1 / sizes[group], site.floor)

    def __getitem__(self, index: Any) -> "ScoredRows":
        shares = None if self.shares is None else self.shares[index]
        return replace(self, rows=self.rows[index], blocks=self.blocks[index], shares=shares)

    def predictions(self, model: PredictRows) -> list[Predictions]:
        """A model's answers for each target, on the rows that have that label."""
        task = self.task
        labels = task.labels[self.rows].swapaxes(0, 1)
        targets = zip(task.schema.targets, model(self.rows), labels, task.known[self.rows].T, strict=True)
        return [
            Predictions(target, values, truth[known], own.blocks, self.threshold, own.shares, self.floor)
            for target, given, truth, known in targets
            for own, values in [(self[known], np.asarray(given[known], np.float64))]
        ]

    def tallies(self, predictions: list[Predictions], divisor: int | None) -> list[Any]:
        return [kind_of(self.task.schema).tally(self.task.schema, each, divisor) for each in predictions]

    def total(self, counter: Callable[["ScoredRows"], T]) -> T:
        """Add up what a function counts, over chunks of rows, so that memory does not follow the rows."""
        schema = self.task.schema
        size = CHUNK_CELLS // (16 + sum(kind_of(schema).blank(target, 1).size for target in schema.targets))
        return add_up(counter(self[start : start + size]) for start in range(0, max(len(self.rows), 1), size))


def shared_metrics(site: Site, compute: Callable[[], Json]) -> Json:
    """`site.shared`, for metrics. They grow with the sites, so those in one process also share one parse of them."""
    return dict(_parse(site.shared(lambda: np.frombuffer(json.dumps(compute()).encode(), np.uint8)).tobytes()))


def constants_of(schema: Schema) -> list[str]:
    """The names of the models that read no column."""
    return ["frequencies", "average", kind_of(schema).null_name]


def own_totals(
    scored: ScoredRows,
    model: PredictRows,
    baselines: Mapping[str, PredictRows],
    at_home: Mapping[str, PredictRows] | None = None,
) -> ScoreTotals:
    """This site's term of the scores."""
    task, kind = scored.task, kind_of(scored.task.schema)
    constants = constants_of(task.schema)

    def count_part(part: ScoredRows) -> ScoreTotals:
        answers = part.predictions(model)
        others, home = (
            {
                name: part.tallies(part.predictions(each), None if name in constants else BASELINE_BIN_DIVISOR)
                for name, each in models.items()
            }
            for models in (baselines, at_home or {})
        )
        details = kind.details(answers, task.known[part.rows], part.blocks)
        return ScoreTotals(part.tallies(answers, 1), details, others, home, [], len(part.rows), 0, [])

    totals = scored.total(count_part)
    groups = totals.rows if task.groups is None else len(np.unique(task.groups[scored.rows]))
    if task.groups is None and task.copies is not None:
        surplus = int(task.copies[scored.rows].surplus.sum())
        groups -= 0 if is_small(surplus, task.schema.floor) else surplus
    units = [
        units_among(known, None if task.groups is None else task.groups[scored.rows])
        for known in task.known[scored.rows].T
    ]
    return replace(totals, within_site=list(map(kind.within_site, totals.tallies)), groups=groups, units=units)


def pool_totals(
    site: Site, schema: Schema, count: Callable[[], ScoreTotals], floor: int = 1, shown: bool = True
) -> tuple[ScoreTotals, Json]:
    """The network's totals, and the metrics that follow from them and from the sites' own."""
    own = cache(count)
    total, sites = site.together(
        lambda: site.sum(Release("scores", "moments"), own),
        lambda: site.gather(
            Release("site scores", "own figures"),
            lambda: read_totals(own(), schema, False, site.floor) if shown else None,
        ),
    )
    return total, read_totals(total, schema, True, floor) | {"site_scores": sites}


def extent(totals: ScoreTotals, settings: Settings) -> Json:
    """How many rows and groups were scored."""
    if is_small(totals.groups, settings.min_category_count):
        return {"rows": None, "groups": None}
    return {"rows": totals.rows, "groups": None if settings.group is None else totals.groups}


def generator_for(site: Site, seed: int, purpose: str) -> np.random.Generator:
    """Random numbers that follow from the seed, the site's place and what they are for."""
    return np.random.default_rng([seed, site.index, *purpose.encode()])


def deal_groups(groups: AnyArray, purpose: str, piles: int) -> Integers:
    """A pile for each row's group, the same at any site, and unrelated to the piles of any other purpose."""
    salt = np.uint64(int.from_bytes(purpose.encode()[:8]))
    return (hash_array(groups ^ salt) % np.uint64(piles)).astype(np.int64)


@lru_cache(maxsize=1)
def _parse(text: bytes) -> Json:
    return dict(json.loads(text))


def read_totals(totals: ScoreTotals, schema: Schema, whole_network: bool, floor: int) -> Json:
    """The scores of some totals. Those of the whole network come with their curves and tables."""
    kind, size = kind_of(schema), totals.group_size
    read = kind.scores(schema, totals, whole_network, floor)
    for place, target in enumerate(schema.targets if totals.baselines else ()):
        joint = kind.compared_by(totals.tallies[place], size)
        others = {name: kind.compared_by(each[place], size) for name, each in totals.baselines.items()}
        read.setdefault("baselines", {})[target.name] = {
            name: kind.compare(joint, each) for name, each in others.items()
        }
        if totals.at_home:
            # The score of one site's class frequencies would give away its counts, small ones included.
            rivals = ["own", *constants_of(schema) * whole_network]
            home = {name: each for name, each in totals.at_home.items() if name in ("adapted", *rivals)}
            others |= {name: kind.compared_by(each[place], size) for name, each in home.items()}
            against = {name: kind.compare(others["adapted"], others[name]) for name in rivals}
            read.setdefault("adapted", {})[target.name] = kind.compare(joint, others["adapted"]) | {"against": against}
    for target, units in zip(schema.targets, totals.units, strict=True):
        if is_small(units, floor):  # any score of so few rows is those rows' own outcome and risk
            for key in read.keys() & {"scores", "baselines", "adapted"}:
                read[key][target.name] = _blank(read[key][target.name])
            if "all_targets" in read:
                read["all_targets"] = _blank(read["all_targets"])
    return read


def _blank(figures: Json) -> Json:
    return {key: _blank(value) if isinstance(value, dict) else None for key, value in figures.items()}

"""Scores models on labelled rows in one round.

The overall scores come from a sum of tallies, which masking covers. Each site works out its own scores from its own
term of that sum, and gives them out only if it is not withheld.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np
from pandas.util import hash_array

from hedgerow.data.schema import Schema
from hedgerow.disclosure.floor import Floor
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.own_figures import units_among
from hedgerow.jobs.results import Comparison, DesignName, Difference, ScoreSheet, Validation
from hedgerow.numerics.intervals import BLOCKS, Estimate, Json, describe_difference, plain
from hedgerow.numerics.sums import add_up
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.base import BASELINE_BIN_DIVISOR, OutcomeKind, Predictions, ScoreTotals
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings
from hedgerow.storage.records import AnyArray, Floats, Integers

T = TypeVar("T")
PredictRows = Callable[[Integers], list[Floats]]  # from row numbers to each target's predictions

CHUNK_CELLS = 2**20  # numbers held at once, so that memory does not grow with the rows
_CELLS_BESIDE_PREDICTIONS = 16  # about what a tally works out for each row


@dataclass(frozen=True)
class ScoredRows:
    """The rows that a site scores. Indexing gives some of them.

    Attributes
    ----------
    task, rows
        All the site's rows, and the places of the scored ones among them.
    threshold
        The probability from which the event is predicted.
    blocks
        Each scored row's block in the jackknife.
    shares
        With `--group`, what each counts towards the `floor`: one over the scored rows of its group.
    """

    task: Task
    threshold: float | None
    rows: Integers
    blocks: Integers
    shares: Floats | None = None
    floor: int = 1

    @classmethod
    def of(cls, site: Site, task: Task, settings: Settings, rows: Integers) -> "ScoredRows":
        """Deal these rows of a task into blocks."""
        shares = None
        if settings.group is not None:
            groups = rows if task.groups is None else task.groups[rows]
            _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
            shares = 1 / sizes[places]
        return cls(task, settings.threshold, rows, _deal_blocks(site, task, rows), shares, site.floor)

    def __getitem__(self, index: Any) -> "ScoredRows":
        shares = None if self.shares is None else self.shares[index]
        return replace(self, rows=self.rows[index], blocks=self.blocks[index], shares=shares)

    def predictions(self, model: PredictRows) -> list[Predictions]:
        """Give a model's answers for each target, on the rows that have that label."""
        found = []
        for place, (target, answers) in enumerate(zip(self.task.schema.targets, model(self.rows), strict=True)):
            known = self.task.known[self.rows, place]
            own = self[known]
            values, truth = np.asarray(answers[known], np.float64), self.task.labels[own.rows, place]
            found.append(Predictions(target, values, truth, own.blocks, self.threshold, own.shares, self.floor))
        return found

    def tallies(self, predictions: list[Predictions], divisor: int | None) -> list[Any]:
        """Tally each target's predictions. `OutcomeKind.tally` says what the `divisor` is."""
        return [kind_of(self.task.schema).tally(self.task.schema, each, divisor) for each in predictions]

    def total(self, counter: Callable[["ScoredRows"], T]) -> T:
        """Add up what a function counts, over chunks of the rows."""
        schema = self.task.schema
        predicted_cells = sum(kind_of(schema).blank(target, 1).size for target in schema.targets)
        size = CHUNK_CELLS // (_CELLS_BESIDE_PREDICTIONS + predicted_cells)
        return add_up(counter(self[start : start + size]) for start in range(0, max(len(self.rows), 1), size))


def _deal_blocks(site: Site, task: Task, rows: Integers) -> Integers:
    """Deal rows to the jackknife's blocks. A group, or the copies of a row, share a block at whichever site."""
    if task.groups is not None:
        return deal_groups(task.groups, "blocks", BLOCKS)[rows]
    generator = generator_for(site, task.seed, "blocks")
    blocks = (generator.permutation(len(rows)) + generator.integers(BLOCKS)) % BLOCKS
    if task.copies is not None:
        copies = task.copies[rows]
        hashed = copies.telling if site.count > 1 and len(rows) >= BLOCKS else copies.repeated
        blocks[hashed] = deal_groups(copies.hashes[hashed], "blocks", BLOCKS)
    return blocks


def constants_of(schema: Schema) -> list[str]:
    """Name the models that read no column."""
    return ["frequencies", "average", kind_of(schema).null_name]


def own_totals(
    scored: ScoredRows,
    model: PredictRows,
    baselines: Mapping[str, PredictRows],
    at_home: Mapping[str, PredictRows] | None = None,
) -> ScoreTotals:
    """Tally this site's term of the scores.

    Parameters
    ----------
    scored
        The rows.
    model, baselines
        The joint model, and by name the models that it is compared with.
    at_home
        The adapted model, and the constants that it must beat.
    """
    task, kind = scored.task, kind_of(scored.task.schema)
    constants = constants_of(task.schema)

    def tally_rivals(part: ScoredRows, rivals: Mapping[str, PredictRows]) -> dict[str, list[Any]]:
        return {
            name: part.tallies(part.predictions(rival), None if name in constants else BASELINE_BIN_DIVISOR)
            for name, rival in rivals.items()
        }

    def tally_part(part: ScoredRows) -> ScoreTotals:
        answers = part.predictions(model)
        return ScoreTotals(
            tallies=part.tallies(answers, 1),
            details=kind.details(answers, task.known[part.rows], part.blocks),
            baselines=tally_rivals(part, baselines),
            at_home=tally_rivals(part, at_home or {}),
            rows=len(part.rows),
            within_site=[],  # these three do not add up over chunks
            groups=0,
            units=[],
        )

    totals = scored.total(tally_part)
    groups = None if task.groups is None else task.groups[scored.rows]
    return replace(
        totals,
        within_site=[kind.within_site(tally) for tally in totals.tallies],
        groups=_count_observations(scored),
        units=[units_among(known, groups) for known in task.known[scored.rows].T],
    )


def _count_observations(scored: ScoredRows) -> int:
    """Count the groups, or else the rows without their copies. A few copies are not taken off, as that would show."""
    task = scored.task
    if task.groups is not None:
        return len(np.unique(task.groups[scored.rows]))
    surplus = 0 if task.copies is None else int(task.copies[scored.rows].surplus.sum())
    return len(scored.rows) if Floor(task.schema.floor).is_small(surplus) else len(scored.rows) - surplus


def pool_scores(
    site: Site,
    schema: Schema,
    settings: Settings,
    design: DesignName,
    tally: Callable[[], ScoreTotals],
    is_shown: bool = True,
) -> tuple[ScoreTotals, Validation]:
    """Sum the sites' tallies and gather their own scores, in one round.

    Parameters
    ----------
    site, schema, settings
        This site, the targets, and the run's settings.
    design
        Which rows are scored.
    tally
        Gives this site's term. It is called only when that is sent.
    is_shown
        Whether this site may give out scores of its own.

    Returns
    -------
    tuple
        The network's tallies, and the scores overall and by site.
    """
    own, floor = cache(tally), settings.min_category_count
    total, sites = site.together(
        lambda: site.sum(Release("scores", "moments"), own),
        lambda: site.gather(
            Release("site scores", "own figures"),
            lambda: read_totals(own(), schema, whole_network=False, floor=site.floor) if is_shown else None,
        ),
    )
    validation = Validation(design, read_totals(total, schema, whole_network=True, floor=floor), sites=sites)
    if Floor(floor).is_small(total.groups):
        return total, validation
    return total, replace(validation, rows=total.rows, groups=None if settings.group is None else total.groups)


def read_totals(totals: ScoreTotals, schema: Schema, whole_network: bool, floor: int) -> ScoreSheet:
    """Work out the scores of some tallies. Those of the whole network come with their curves and tables.

    A target with fewer scored rows than the floor has all its figures hidden, since any score of so few rows tells
    their own outcomes and risks.
    """
    kind = kind_of(schema)
    read = kind.scores(schema, totals, whole_network, floor)
    scores, all_targets = read["scores"], read.get("all_targets")
    # The score of one site's class frequencies would give away its counts, small ones included.
    rivals_at_home = ["own", *constants_of(schema)] if whole_network else ["own"]
    rival_tallies = totals.baselines | totals.at_home

    baselines, adapted, adapted_against = {}, {}, {}
    for place, target in enumerate(schema.targets):
        name, is_hidden = target.name, Floor(floor).is_small(totals.units[place])
        if is_hidden:
            scores[name] = _blank(scores[name])
            all_targets = all_targets and _blank(all_targets)
        if not totals.baselines:
            continue
        joint = kind.compared_by(totals.tallies[place], totals.group_size)
        rivals = {rival: kind.compared_by(each[place], totals.group_size) for rival, each in rival_tallies.items()}
        baselines[name] = {rival: _compare(kind, joint, rivals[rival], is_hidden) for rival in totals.baselines}
        if totals.at_home:
            adapted[name] = _compare(kind, joint, rivals["adapted"], is_hidden)
            adapted_against[name] = {
                rival: _compare(kind, rivals["adapted"], rivals[rival], is_hidden) for rival in rivals_at_home
            }
    return ScoreSheet(scores, all_targets, read.get("details"), baselines, adapted, adapted_against)


def _compare(kind: OutcomeKind, model: dict[str, Estimate], rival: dict[str, Estimate], is_hidden: bool) -> Comparison:
    """Give a rival's scores, and the model's minus them on the same rows."""
    differences = kind.differences(model, rival)
    if is_hidden:
        return Comparison(dict.fromkeys(rival), dict.fromkeys(differences, Difference(None, None, None)))
    return Comparison(
        {key: plain(estimate.value) for key, estimate in rival.items()},
        {key: Difference(**describe_difference(difference)) for key, difference in differences.items()},
    )


def _blank(figures: Json) -> Json:
    return {key: _blank(value) if isinstance(value, dict) else None for key, value in figures.items()}


def generator_for(site: Site, seed: int, purpose: str) -> np.random.Generator:
    """Make random numbers that follow from the seed, the site's place and what they are for."""
    return np.random.default_rng([seed, site.index, *purpose.encode()])


def deal_groups(groups: AnyArray, purpose: str, piles: int) -> Integers:
    """Deal each row's group to a pile that is the same at any site, and unrelated to the piles of another purpose."""
    salt = np.uint64(int.from_bytes(purpose.encode()[:8]))
    return (hash_array(groups ^ salt) % np.uint64(piles)).astype(np.int64)

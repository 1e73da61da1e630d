"""Finds whether an existing score is a probability, a percentage or points, and reads it as the scorer needs it.

All of that follows from noisy counts. No exact flag is asked, such as whether any value is negative, since a derived
score could make the answer depend on one person.
"""

import math
import re
from typing import Literal

import numpy as np
from scipy.special import expit

from hedgerow.counting.distributions import NumberColumn, cell_budget, count_numbers
from hedgerow.counting.noisy_counts import count_noise, row_weights, sum_units
from hedgerow.data.rows import groups_of, numbers_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.scores import limits_of_crowd
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.formatting import argument, percent
from hedgerow.numerics.intervals import Json
from hedgerow.outcomes.classes.tally import log_odds
from hedgerow.storage.records import Floats, Integers, record

Scale = Literal["probability", "percent", "points"]

_TOPS = {"probability": 1, "percent": 100}
_NAMES_A_PERCENTAGE = re.compile(r"%|percent|prob|(?<![a-z])pct|pct(?![a-z])")
_CAUTION = 100  # noise must very seldom change a score's scale
_MOSTLY = 0.9  # with this share from 0 to 1, a score's other values are taken for faults
_LEAST_RANK = 0.001


@record
class ScoreScale:
    """What the sites agreed about an existing score.

    Attributes
    ----------
    column, scale
        Its name, and what it holds.
    values, ranks
        Increasing values of the score, and the share of the rows below each, with half of those at it.
    lowest, highest
        The log-odds to which a probability is drawn in.
    is_whole
        Whether its values are whole numbers.
    share_filled
        About what share of the labelled rows have it.
    """

    column: str
    scale: Scale
    values: Floats
    ranks: Floats
    lowest: float
    highest: float
    is_whole: bool
    share_filled: float

    @property
    def is_points(self) -> bool:
        """Whether it only ranks the rows, and states no risk."""
        return self.scale == "points"

    @property
    def typical(self) -> float:
        """About the mean of its `probabilities`."""
        return float(self.probabilities(np.interp(np.arange(0.005, 1, 0.01), self.ranks, self.values)).mean())

    def probabilities(self, values: Floats) -> Floats:
        """Give the risks that these values state. Points state none, so their ranks stand in."""
        if self.is_points:
            return np.asarray(np.interp(values, self.values, self.ranks))
        return np.asarray(np.clip(values / _TOPS[self.scale], expit(self.lowest), expit(self.highest)))

    def in_points(self, details: Json) -> Json:
        """Turn the tables that the scorer made from ranks into those of the points, and drop what needs a risk."""
        if not details:
            return details
        cutoffs: dict[float, Json] = {}
        for line in details["by_threshold"]:
            if self.ranks[0] < line["threshold"] <= self.ranks[-1]:
                value = self._value_at(line["threshold"])
                cutoff = float(math.ceil(value)) if self.is_whole else value
                cutoffs[cutoff] = {"cutoff": cutoff} | {key: line[key] for key in line if key != "threshold"}
        by_score = [
            {"rows": group["rows"], "score": self._value_at(group["predicted"]), "observed": group["observed"]}
            for group in details["reliability"]
        ]
        kept = {key: details[key] for key in ("classes", "positive", "roc")}
        return kept | {"by_score": by_score, "by_cutoff": list(cutoffs.values())}

    def summary(self) -> Json:
        """Give the key `score` of metrics.json."""
        return {"column": self.column, "scale": self.scale, "share_missing": round(1 - self.share_filled, 2)}

    def warnings(self) -> list[str]:
        """Say how many labelled rows have no score, if they are enough to be told from none."""
        if self.share_filled == 1:
            return []
        share = percent(max(1 - self.share_filled, 0.01), 0)
        return [
            f"About {share} of the labelled rows have no value in {self.column!r}, and were left out. They may be "
            "unlike the others."
        ]

    def _value_at(self, rank: float) -> float:
        return float(np.interp(rank, self.ranks, self.values))


def agree_scale(site: Site, table: Table, name: str, unit: str) -> ScoreScale:
    """Find a score's scale and distribution over the sites' labelled rows, in three rounds.

    Parameters
    ----------
    site, table
        This site, and its labelled rows.
    name, unit
        The score's column, and the unit that its cells are written with, if any.

    Raises
    ------
    BadInput
        If too few rows have a score or differ in it, or if its values do not suit its scale.
    """
    settings, groups, noise = table.settings, groups_of(table), count_noise(site)
    floor = Floor(settings.min_category_count)

    def own_counts() -> list[Integers]:
        values = numbers_of(table, name)
        beyond = [(values < 0) | (values > top) for top in _TOPS.values()]
        return [np.array([*beyond, np.abs(values - np.rint(values)) > 0]) @ row_weights(groups, len(table))]

    [counts], [found] = site.together(
        lambda: sum_units(site, "kinds of score", groups, own_counts),
        lambda: count_numbers(site, table, groups, [NumberColumn(name)], cell_budget(1), asks_kinds=False),
    )
    values, units = found.values, found.counts
    if not floor.is_large(min(found.filled, units.sum() - units.max()), noise, _CAUTION):
        raise BadInput(
            f"Too few labelled rows have a value in the --score {name!r}, or differ in it. Check the column."
        )
    beyond_one, beyond_hundred, fractions = (counts * floor.is_large(counts, noise, _CAUTION) / found.filled).tolist()

    scale = settings.score_scale
    if scale is None:
        is_percentage = unit == "%" or _NAMES_A_PERCENTAGE.search(name.lower())
        scale = "percent" if is_percentage and 1 - beyond_hundred >= _MOSTLY else "points"
        if unit != "%" and fractions and 1 - beyond_one >= _MOSTLY:
            scale = "probability"
    if {"probability": beyond_one, "percent": beyond_hundred}.get(scale):
        raise BadInput(
            f"The --score {name!r} is read as a {scale.replace('percent', 'percentage')}, but some of its values lie "
            f"outside 0 to {_TOPS[scale]}. Name any that mean missing with --missing {argument(f'{name}=VALUE')}, or "
            "say what it holds with --scale probability, percent or points."
        )
    if scale == "points" and settings.threshold is not None:
        raise BadInput(f"--threshold is a probability, and {name!r} is read as points. The report lists its cut-offs.")

    ranks = np.clip((np.cumsum(units) - units / 2) / units.sum(), _LEAST_RANK, 1 - _LEAST_RANK)
    low, high = (log_odds(each / _TOPS.get(scale, 1)) for each in (found.low, found.high))
    lowest, highest = limits_of_crowd(low, high, units, floor, noise)
    missing = found.missing if floor.is_large(found.missing, noise, _CAUTION) else 0
    return ScoreScale(
        name, scale, values, ranks, lowest, highest, not fractions, float(found.filled / (found.filled + missing))
    )

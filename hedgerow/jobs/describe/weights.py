"""Weigh the table's rows by `--weight`, without any total of the weights.

A weight often follows from who a person is, so a sum of a few would say who they are. The sites learn only ratios of
weighted sums, by secret comparisons and to the digits that are published.
"""

from collections.abc import Sequence

import numpy as np

from hedgerow.data.encoding import MISSING
from hedgerow.data.weights import weights_of
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.tables import clipped_squares
from hedgerow.errors import BadInput
from hedgerow.exchange.comparisons import count_reached
from hedgerow.exchange.roles import is_exposed
from hedgerow.jobs.describe.lines import Lines
from hedgerow.jobs.describe.moments import unit_squares
from hedgerow.jobs.describe.searches import place_ratios
from hedgerow.jobs.describe.variables import Variable
from hedgerow.storage.records import Booleans, Floats, Integers

_SIZES = np.exp2(np.arange(-50, 80))  # that a line's weights may add up to
_PARTS = 2**14
_TENTHS_OF_A_PERCENT = 1000


def usual_weights(lines: Lines) -> Floats:
    """Give each line's mean weight to within a factor of two, in four rounds.

    Raises
    ------
    BadInput
        If a few people hold about half of a line's weight, or if no third site can keep the comparisons secret.
    """
    site, name, weights = lines.site, lines.table.settings.sampling_weight, weights_of(lines.table)
    assert weights is not None
    if is_exposed(site):
        raise BadInput(
            f"With two sites, each could read the other's --weight {name!r} from the sums of describe. Add a third "
            "site, or have both allow --set perturb=false."
        )

    def of_units(of_rows: Floats) -> list[Floats]:
        members = [lines.of_rows[division] == line for line, division in enumerate(lines.divisions)]
        return [
            unit_squares(np.sqrt(of_rows[own]), None if lines.groups is None else lines.groups[own]) for own in members
        ]

    def own() -> Integers:
        units = [*of_units(weights), *of_units(np.ones(len(weights)))]
        sums = [[np.minimum(each / size, 1).sum() for size in _SIZES] for each in units]
        return np.asarray(np.rint(np.ravel(sums) * _PARTS), np.int64)

    limits = np.full((2 * len(lines) * len(_SIZES), 1), int(clipped_squares(lines.floor, 0)[0] * _PARTS))
    reached = count_reached(site, "sizes of the weights", own, limits, np.full(2 * len(lines), len(_SIZES)), "counts")
    of_weights, of_rows = _SIZES[reached.clip(max=len(_SIZES) - 1)].reshape(2, -1)

    def own_dominant() -> Booleans:
        is_beyond = [(units > size).any() for units, size in zip(of_units(weights), of_weights, strict=True)]
        is_shown = lines.are_named & (reached[: len(lines)] > 0) & lines.floor.is_small(1)
        return np.array([(is_beyond & is_shown).any()])

    if site.anywhere("a dominant weight", own_dominant)[0]:
        raise BadInput(
            f"One person's --weight {name!r} outweighs most of the cohort or of a subgroup, whose figures would thus "
            "be theirs. Trim the largest weights, or join small subgroups with --recode."
        )
    return np.asarray(of_weights / of_rows)


def weighted_shares(
    lines: Lines, variables: Sequence[Variable], counts: Sequence[Floats], shown: Publication
) -> list[Floats]:
    """Give each slot's share of the weight in its line's slots that are shown, as (lines, slots) for each variable.

    A share has three decimals. In a rounded table it is as coarse as the counts, or it would give them back.
    """
    slots = [np.nan_to_num(own[:, 1:]) * bool(each.levels) for each, own in zip(variables, counts, strict=True)]
    for own in slots:
        own[:, MISSING] = 0
    is_wanted = np.hstack(slots) > 0
    wholes = np.hstack([own * 0 + own.sum(axis=1, keepdims=True) for own in slots])[is_wanted]
    parts = np.full(len(wholes), _TENTHS_OF_A_PERCENT) if shown.is_exact else (wholes // shown.step).astype(np.int64)
    parts = parts.clip(max=_TENTHS_OF_A_PERCENT)

    def own_sums() -> Floats:
        cells = [lines.weigh(each.slots_of(lines.table), each.slots) for each in variables]
        cells = [own * (rows > 0) for own, rows in zip(cells, slots, strict=True)]
        totals = [own * 0 + own.sum(axis=1, keepdims=True) for own in cells]
        return np.array([np.hstack(cells)[is_wanted], np.hstack(totals)[is_wanted]])

    def edge_at(is_open: Booleans, places: Integers) -> Floats:
        return np.asarray((places - 0.5) / parts[is_open, None])

    shares = np.zeros(is_wanted.shape)
    shares[is_wanted] = place_ratios(lines.site, "weighted shares", own_sums, parts, edge_at) / parts
    found = np.split(shares, np.cumsum([each.slots for each in variables])[:-1], axis=1)
    return found if shown.is_exact else [own / np.maximum(own.sum(axis=1, keepdims=True), 1e-12) for own in found]

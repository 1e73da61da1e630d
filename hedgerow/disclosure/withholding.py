"""Decide whether a site or a subgroup is large enough to show figures of its own."""

from collections.abc import Mapping

from hedgerow.disclosure.floor import Floor

FEWEST_FOR_FIGURES = 20  # several figures of fewer units could be solved for each one's values


def has_enough(units: float, floor: Floor) -> bool:
    """Say whether a site or a subgroup has enough units for scores or estimates of its own.

    Only its size decides, and never its outcomes. A floor of 1 shows everything.

    >>> has_enough(19, Floor(3)), has_enough(20, Floor(3)), has_enough(20, Floor(50)), has_enough(1, Floor(1))
    (False, True, False, True)
    """
    return floor.least <= 1 or units >= max(floor.least, FEWEST_FOR_FIGURES)


def cover_for(shown: Mapping[str, int], rows: int) -> str | None:
    """Choose a site to withhold beside the only one whose policy asks, since the total would give that one's scores.

    It is the smallest with half as many rows as are not `shown`, or else the largest. `rows` is the total.

    >>> [cover_for({"a": 20, "b": 60, "c": 300}, rows) for rows in (400, 480, 2000)]
    ['a', 'b', 'c']
    """
    by_size, hidden = sorted(shown, key=shown.__getitem__), rows - sum(shown.values())
    return next((name for name in by_size if 2 * shown[name] >= hidden), by_size[-1] if by_size else None)

"""Decide whether a site or a subgroup is large enough to show figures of its own."""

from hedgerow.disclosure.floor import Floor

FEWEST_FOR_FIGURES = 20  # several figures of fewer units could be solved for each one's values


def has_enough(units: float, floor: Floor) -> bool:
    """Say whether a site or a subgroup has enough units for scores or estimates of its own.

    Only its size decides, and never its outcomes. A floor of 1 shows everything.

    >>> has_enough(19, Floor(3)), has_enough(20, Floor(3)), has_enough(20, Floor(50)), has_enough(1, Floor(1))
    (False, True, False, True)
    """
    return floor.least <= 1 or units >= max(floor.least, FEWEST_FOR_FIGURES)

"""Decide which sites keep their own figures back, so that the total less the others' does not give them away."""

from collections.abc import Collection, Sequence

from hedgerow.disclosure.floor import Floor
from hedgerow.exchange.protocol import FloorStatus

COVER = "cover"
FEWEST_FOR_FIGURES = 20  # several figures of fewer units could be solved for each one's values


def has_enough(units: float, floor: Floor) -> bool:
    """Say whether a site or a subgroup has enough units for scores or estimates of its own.

    Only its size decides, and never its outcomes. A floor of 1 shows everything.

    >>> has_enough(19, Floor(3)), has_enough(20, Floor(3)), has_enough(20, Floor(50)), has_enough(1, Floor(1))
    (False, True, False, True)
    """
    return floor.least <= 1 or units >= max(floor.least, FEWEST_FOR_FIGURES)


def floor_status(counts: Collection[int], floor: int) -> FloorStatus:
    """Judge a site's counts of rows against its floor.

    >>> floor_status([40, 2], 3), floor_status([40, 3], 3), floor_status([40, 0], 3), floor_status([0, 0], 3)
    ('few', 'every', 'some', 'nothing')
    """
    if any(Floor(floor).is_small(count) for count in counts):
        return "few"
    if all(counts):
        return "every"
    return "some" if any(counts) else "nothing"


def withhold(floor_statuses: Sequence[FloorStatus], already: Collection[int] = ()) -> dict[int, str]:
    """Choose the sites to withhold, besides those that are `already` withheld.

    The result has each one's reason by its place: `policy`, `few`, or `cover` for a site that hides another.

    Subtraction gives the withheld sites' figures taken together. So a site with few rows is joined by one that reaches
    the floor in every count or, failing that, by all; and a site that its policy withholds is never alone.

    >>> withhold(["few", "every", "some"])
    {0: 'few', 1: 'cover'}
    >>> withhold(["policy", "some", "nothing"])
    {0: 'policy', 1: 'cover'}
    """
    reasons: dict[int, str] = dict.fromkeys(already, COVER)
    reasons |= {place: status for place, status in enumerate(floor_statuses) if status in ("policy", "few")}
    pooled = [floor_statuses[place] for place in reasons if floor_statuses[place] != "nothing"]
    others = [place for place in range(len(floor_statuses)) if place not in reasons]
    others.sort(key=lambda place: ("nothing", "some", "every").index(floor_statuses[place]))
    best_cover = others[-1:]
    if "few" in pooled and "every" not in pooled:
        covers = best_cover if "every" in floor_statuses else others
    elif pooled == ["policy"]:
        covers = best_cover
    else:
        covers = []
    return dict(sorted((reasons | dict.fromkeys(covers, COVER)).items()))

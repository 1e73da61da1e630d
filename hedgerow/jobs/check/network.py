"""Turn the sum of the sites' flags into the network's findings, and decide which of them stop the run."""

from collections.abc import Iterator, Sequence

from hedgerow.data.cells import name_key
from hedgerow.jobs.check.camps import TESTS, sides_to_name
from hedgerow.jobs.check.findings import Finding, Kind, SiteSummary
from hedgerow.jobs.check.subject import Column
from hedgerow.jobs.check.summary import Flags

_APART = (Kind.HIGHER, Kind.LOWER, Kind.OWN_CATEGORIES)
_OF_CLASSES = (Kind.LACKS_CLASSES, Kind.OWN_CLASSES)
_OF_CODING = (Kind.OWN_CATEGORIES, Kind.LOW_CODES, Kind.HIGH_CODES, *_OF_CLASSES)
# Each of these leaves a site values of its own.
_CAUSES = (Kind.SENTINEL, Kind.MERGED_CLASSES, Kind.CRITERION_SPELLING, Kind.TWO_SPELLINGS)
_MOST_SITES = 0.75  # of those in two camps must see the other camp as their own, converted
BySide = list[list[int]]  # how many sites take each side in each test for camps
BySite = dict[Kind, int]  # how many sites have each kind of oddity in one column


def site_findings(columns: Sequence[Column], flagged: Flags, shown: Sequence[SiteSummary]) -> Iterator[Finding]:
    """A finding for each oddity of a column. `flagged` counts the sites that have it, shown or not."""
    quoted = {(site.name, each.kind, name_key(each.column)): each for site in shown for each in site.found}
    for place, column in enumerate(columns):
        raised, faults = (
            dict(zip(Kind, each[:, place].tolist(), strict=True)) for each in (flagged.oddities, flagged.faults)
        )
        sides, converted = (flagged.sides[:, :, layer, place].tolist() for layer in (0, 1))
        faulty = _faulty(raised, faults, sides, converted) if column.decisive else set()
        for kind, sites in _to_name(raised, sides, faulty).items():
            if sites:
                keys = ((site.name, kind, name_key(column.name)) for site in shown)
                oddities = {key[0]: quoted[key] for key in keys if key in quoted}
                yield Finding(kind, column.name, kind in faulty, sites, oddities)


def _faulty(raised: BySite, faults: BySite, sides: BySide, converted: BySide) -> set[Kind]:
    """The kinds of oddity that add up to a fault of the files. Where sites differ by nature, a few may look faulty."""
    faulty = {kind for kind in Kind if faults[kind]}
    if 2 * (faults[Kind.HIGHER] + faults[Kind.LOWER]) < raised[Kind.HIGHER] + raised[Kind.LOWER]:
        faulty -= {Kind.HIGHER, Kind.LOWER}
    if faults[Kind.OWN_CATEGORIES] < raised[Kind.OWN_CATEGORIES]:
        faulty.discard(Kind.OWN_CATEGORIES)
    if faulty & set(_OF_CLASSES):
        faulty |= set(_OF_CLASSES)
    for camps, taken, (low, high, _) in zip(TESTS.values(), sides, converted, strict=True):
        if low and high and low + high >= _MOST_SITES * sum(taken):
            faulty |= set(camps)
    return faulty


def _to_name(raised: BySite, sides: BySide, faulty: set[Kind]) -> BySite:
    """For each kind, the number of sites to name. One difference, seen in two ways or from two sides, is told once."""
    counts = dict(raised)
    for cause in filter(counts.get, _CAUSES):
        counts |= {kind: 0 for kind in _OF_CODING if cause in faulty or kind not in faulty}
        if cause != Kind.SENTINEL:  # a code may fill one site's column, and a part of another's
            counts[Kind.CONSTANT] = 0
    if faulty & set(_OF_CLASSES):  # classes under other numbers also go with the features in another way
        counts[Kind.SWAPPED] = 0
    # One site's own class is a class that all others lack, so only the smaller side is named.
    lacking, owning = counts[Kind.LACKS_CLASSES], counts[Kind.OWN_CLASSES]
    counts[Kind.LACKS_CLASSES if 0 < owning < lacking or not lacking else Kind.OWN_CLASSES] = 0
    apart = sum(counts[kind] for kind in (*_APART, Kind.OWN_CLASSES, Kind.CONSTANT))
    for (low, high), taken in zip(TESTS.values(), sides, strict=True):
        named = sides_to_name(taken, counts[low], counts[high]) if apart < min(taken[:2]) else []
        counts |= {kind: 0 for kind, side in ((low, "low"), (high, "high")) if side not in named}
        if named:
            apart = sum(taken)
            counts |= dict.fromkeys((*_APART, *_OF_CLASSES), 0)
    return counts

"""From the sum of the sites' flags to the network's findings."""

from collections.abc import Iterator, Sequence

from hedgerow.data.cells import name_key
from hedgerow.jobs.check.camps import TESTS, sides_to_name
from hedgerow.jobs.check.findings import Finding, Kind
from hedgerow.jobs.check.subject import Column
from hedgerow.jobs.check.summary import Flags, SiteSummary

_APART = (Kind.HIGHER, Kind.LOWER, Kind.OWN_CATEGORIES)
_OF_CODING = (Kind.OWN_CATEGORIES, Kind.LOW_CODES, Kind.HIGH_CODES, Kind.LACKS_CLASSES, Kind.OWN_CLASSES)
BySite = dict[Kind, int]  # how many sites have each kind of oddity in one column


def site_findings(columns: Sequence[Column], flagged: Flags, shown: Sequence[SiteSummary]) -> Iterator[Finding]:
    """A finding for each oddity of a column. `flagged` counts the sites that have it, shown or not."""
    quoted = {(site.name, each.kind, name_key(each.column)): each for site in shown for each in site.found}
    for place, column in enumerate(columns):
        raised, faults = (
            dict(zip(Kind, each[:, place].tolist(), strict=True)) for each in (flagged.oddities, flagged.faults)
        )
        for kind, sites in _to_name(raised, flagged.sides[:, :, place].tolist()).items():
            if sites:
                keys = ((site.name, kind, name_key(column.name)) for site in shown)
                oddities = {key[0]: quoted[key] for key in keys if key in quoted}
                yield Finding(kind, column.name, column.decisive and _is_fault(kind, raised, faults), sites, oddities)


def _is_fault(kind: Kind, raised: BySite, faults: BySite) -> bool:
    """Whether the sites' oddities of this kind add up to a fault of the files."""
    for camps in TESTS.values():
        if kind in camps:  # each camp must see the other as itself, converted
            return all(faults[each] for each in camps)
    if kind in _APART:  # where sites differ by nature, a few will look converted by chance
        return faults[kind] > 0 and 2 * sum(faults[each] for each in _APART) >= sum(raised[each] for each in _APART)
    if kind in (Kind.LACKS_CLASSES, Kind.OWN_CLASSES):
        return faults[Kind.LACKS_CLASSES] + faults[Kind.OWN_CLASSES] > 0
    return faults[kind] > 0


def _to_name(raised: BySite, sides: list[list[int]]) -> BySite:
    """For each kind, the number of sites to name. One difference, seen in two ways or from two sides, is told once."""
    counts = dict(raised)
    if counts[Kind.SENTINEL]:  # the other sites lack one site's code for a missing value
        counts |= dict.fromkeys(_OF_CODING, 0)
    if counts[Kind.CRITERION_SPELLING]:
        counts |= dict.fromkeys((*_OF_CODING, Kind.CONSTANT), 0)
    # One site's own class is a class that all others lack, so only the smaller side is named.
    lacking, owning = counts[Kind.LACKS_CLASSES], counts[Kind.OWN_CLASSES]
    counts[Kind.LACKS_CLASSES if 0 < owning < lacking or not lacking else Kind.OWN_CLASSES] = 0
    apart = sum(counts[kind] for kind in (*_APART, Kind.CONSTANT))
    for (low, high), taken in zip(TESTS.values(), sides, strict=True):
        named = sides_to_name(taken, counts[low], counts[high]) if apart < min(taken[:2]) else []
        counts |= {kind: 0 for kind, side in ((low, "low"), (high, "high")) if side not in named}
        if named:
            apart = sum(taken)
            counts |= dict.fromkeys(_APART, 0)
    return counts

"""Make the data check across the network, in two exchanges, and decide whether the run may go on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from hedgerow.data.cells import name_key
from hedgerow.data.rules import WHOLE_COLUMN, parse_real
from hedgerow.disclosure.floor import Floor
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.check.camps import TESTS, sides_to_name
from hedgerow.jobs.check.endpoints import count_endpoints, no_endpoints, other_endpoints
from hedgerow.jobs.check.findings import Finding, Kind, Oddity, SiteSummary
from hedgerow.jobs.check.idle_rules import find_matches, judge_rules
from hedgerow.jobs.check.leakage import count_changes, count_pairs, leaks
from hedgerow.jobs.check.readings import reading_doubts
from hedgerow.jobs.check.subject import CheckedColumn, Subject
from hedgerow.jobs.check.summary import OddityFlags, summarise
from hedgerow.jobs.check.swapped_labels import count_votes
from hedgerow.jobs.check.tallies import COUNTS, RUNS, VOTES, Tallier, talliers_of
from hedgerow.jobs.check.wording import WILL_STOP, copy_warnings, finding_warnings, refusal, schema_warnings
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings
from hedgerow.storage.records import Integers, record

_APART = (Kind.HIGHER, Kind.LOWER, Kind.OWN_CATEGORIES)
_OF_CLASSES = (Kind.LACKS_CLASSES, Kind.OWN_CLASSES)
_OF_CODING = (Kind.OWN_CATEGORIES, Kind.LOW_CODES, Kind.HIGH_CODES, *_OF_CLASSES)
# Each of these leaves a site values of its own.
_CAUSES = (Kind.SENTINEL, Kind.MERGED_CLASSES, Kind.CRITERION_SPELLING, Kind.TWO_SPELLINGS)
_MOST_SITES = 0.75  # of those in two camps must see the other camp as their own, converted
_LONG_LIST, _SEVERAL_SITES = 5, 3  # Two sites may well spell a long list in two ways, and three a short one in three.
BySide = list[list[int]]  # how many sites take each side in each test for camps
BySite = dict[Kind, int]  # how many sites have each kind of oddity in one column
_OF_SITES = "it counts sites, and not rows"


@record
class Findings:
    """The result of the data check.

    Attributes
    ----------
    found
        What was found in the columns.
    warnings
        Those findings in words, and the other notes on the tables and the options.
    sites
        The sites that may show their own figures. The others enter the findings unnamed.
    misread
        A few sentences on each doubt in reading a column that stops the run.
    """

    found: tuple[Finding, ...]
    warnings: tuple[str, ...]
    sites: tuple[SiteSummary, ...]
    misread: tuple[str, ...] = ()

    def unless_false(self, settings: Settings) -> "Findings":
        """Return these findings, or raise `BadInput` if one of them would falsify the run's figures."""
        stopping = [finding for finding in self.found if finding.stops]
        if stopping or self.misread:
            raise BadInput(refusal(stopping, self.misread, settings))
        return self


def compares_sites(site: Site, settings: Settings) -> bool:
    """Whether the sites are held against each other. Those dealt from one file never differ in their coding."""
    return site.count > 1 and settings.sites is None


def review(site: Site, subject: Subject, task: Task | None = None, saved: Collection[str] = ()) -> Findings:
    """Check each site's columns, by themselves and against the other sites', in two exchanges.

    Parameters
    ----------
    site, subject
        This site, and the columns to check.
    task
        The same rows under a schema, if the job has one. The features are then held against the labels too.
    saved
        The rules of `--recode` that came with a saved model. Any other is refused if it matches nothing.

    Returns
    -------
    Findings
        The same at every site. A job that publishes figures then calls its `unless_false`.
    """
    table, settings = subject.table, subject.table.settings
    compare, floor = compares_sites(site, settings), Floor(site.floor)

    def talliers() -> Iterator[Tallier]:
        return talliers_of(subject, floor)

    def own_endpoints() -> Integers:
        return count_endpoints(table, floor, describes=task is None) if compare else no_endpoints()

    totals, votes, endpoints, matches, against_labels = site.together(
        lambda: site.sum(COUNTS, lambda: [each.tally() for each in talliers()]) if compare else None,
        lambda: site.sum(VOTES, lambda: count_votes(task)) if compare and task is not None else [],
        lambda: site.sum(Release("checkup endpoints", "counts", exact=_OF_SITES), own_endpoints),
        lambda: site.anywhere("rules that match", lambda: find_matches(site, table, subject.names)),
        # Apart from the counts, whose noise would otherwise be drawn anew for every seed.
        lambda: None if task is None else site.sum(RUNS, lambda: (count_changes(task), count_pairs(task))),
    )
    idle = judge_rules(site, settings, matches, saved)
    own, flags = site.once(summarise, site, subject, talliers, totals, task, votes, endpoints)
    flagged, gathered, doubts = site.together(
        lambda: site.sum(Release("checkup flags", "counts", exact=_OF_SITES), flags),
        lambda: site.gather(Release("checkup", "own figures"), own),
        lambda: site.shared(reading_doubts, site, subject),
    )
    shown = tuple(filter(None, gathered.values()))
    found = [*_site_findings(subject.columns, flagged, shown), *other_endpoints(endpoints, shown)]
    notes = copy_warnings(flagged.copies, shown, settings)
    if task is not None and against_labels is not None:
        real = {name for name, values in parse_real(settings.real, "", table.columns).items() if WHOLE_COLUMN in values}
        changes, pairs = against_labels
        found += leaks(task.schema, changes, pairs, site.noise(RUNS), real)
        if task.copies is not None:  # the task is to be trained on
            notes += schema_warnings(task.schema, settings, real)
    found.sort(key=lambda finding: (not finding.stops, list(Kind).index(finding.kind), -finding.sites))
    misread = [f"{told} {WILL_STOP}" for told in doubts.stopping]
    warnings = (*misread, *doubts.warnings, *idle, *finding_warnings(found, settings), *notes)
    return Findings(tuple(found), warnings, shown, doubts.stopping)


def _site_findings(
    columns: Sequence[CheckedColumn], flagged: OddityFlags, shown: Sequence[SiteSummary]
) -> Iterator[Finding]:
    """A finding for each oddity of a column. `flagged` counts the sites that have it, shown or not."""
    quoted: dict[tuple[Kind, str], dict[str, Oddity]] = defaultdict(dict)
    for site in shown:
        for oddity in site.found:
            quoted[oddity.kind, name_key(oddity.column)][site.name] = oddity
    for place, column in enumerate(columns):
        raised = dict(zip(Kind, flagged.oddities[:, place].tolist(), strict=True))
        faults = dict(zip(Kind, flagged.faults[:, place].tolist(), strict=True))
        sides, converted = (flagged.sides[:, :, layer, place].tolist() for layer in (0, 1))
        faulty = _faulty(raised, faults, sides, converted) if column.decisive else set()
        skewed, unexplained = flagged.skew[:, place]
        if skewed and not unexplained:  # Where sites hold very unlike shares, one may well have a class to itself.
            faulty -= set(_OF_CLASSES)
        if _is_nested(quoted[Kind.OWN_CATEGORIES, name_key(column.name)].values()):
            faulty.discard(Kind.OWN_CATEGORIES)
        for kind, sites in _to_name(raised, sides, faulty).items():
            oddities = quoted[kind, name_key(column.name)]
            if sites and kind == Kind.CONSTANT and faults[kind]:  # the other sites' values are sound
                oddities = {name: oddity for name, oddity in oddities.items() if oddity.is_fault}
                yield Finding(kind, column.name, kind in faulty, faults[kind], oddities)
            elif sites:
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


def _is_nested(own_categories: Iterable[Oddity]) -> bool:
    """Whether several sites each have a long list of levels to themselves, as their hospitals or countries are."""
    return sum(len(each.values) >= _LONG_LIST for each in own_categories) >= _SEVERAL_SITES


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

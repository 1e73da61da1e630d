"""Make the data check across the network, in two exchanges, and decide whether the run may go on."""

from collections.abc import Collection, Iterator

from hedgerow.data.rules import WHOLE_COLUMN, parse_real
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.check.findings import Finding, Kind
from hedgerow.jobs.check.idle_rules import count_matches, judge_rules
from hedgerow.jobs.check.leakage import count_changes, count_pairs, leaks
from hedgerow.jobs.check.network import site_findings
from hedgerow.jobs.check.readings import reading_doubts
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.check.summary import SiteSummary, summarise
from hedgerow.jobs.check.swapped_labels import count_votes
from hedgerow.jobs.check.tallies import Tallier, Tally, talliers_of
from hedgerow.jobs.check.wording import WILL_STOP, copy_warnings, finding_warnings, refusal, schema_warnings
from hedgerow.jobs.schema.limits import Limits
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings
from hedgerow.storage.records import Floats, Integers, record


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
        """These findings, if the run may go on. One that would falsify its figures is refused with `BadInput`."""
        stopping = [finding for finding in self.found if finding.stops]
        if stopping or self.misread:
            raise BadInput(refusal(stopping, self.misread, settings))
        return self


def compares_sites(site: Site, settings: Settings) -> bool:
    """Sites dealt from one file differ by design, and never in how they code a column."""
    return site.count > 1 and settings.sites is None


def agree_key(site: Site, settings: Settings) -> bytes:
    """The key that `review` needs. A job asks for it beside an earlier exchange."""
    return site.secret() if compares_sites(site, settings) else b""


def review(
    site: Site, subject: Subject, key: bytes, limits: Limits, task: Task | None = None, saved: Collection[str] = ()
) -> Findings:
    """Check each site's columns, by themselves and against the other sites', in two exchanges.

    Parameters
    ----------
    site, subject
        This site, and the columns to check.
    key
        The result of `agree_key`.
    limits
        What the site's policy lets it count.
    task
        The same rows under a schema, if the job has one. The features are then held against the labels too.
    saved
        The rules of `--recode` that came with a saved model. Any other is refused if it matches nothing.
    """
    table, settings = subject.table, subject.table.settings
    compare = compares_sites(site, settings)

    def talliers() -> Iterator[Tallier]:
        return talliers_of(subject, key, limits.own_floor, site.floor)

    def own_counts() -> tuple[Integers, list[Tally] | None, tuple[Floats, Floats] | None]:
        against_labels = None if task is None else (count_changes(task), count_pairs(task))
        tallies = [each.tally() for each in talliers()] if compare else None
        return count_matches(table, subject.names), tallies, against_labels

    (matches, totals, against_labels), votes = site.together(
        lambda: site.sum(Release("checkup counts", "counts"), own_counts),
        lambda: (
            site.sum(Release("checkup votes", "moments"), lambda: count_votes(task, site.floor))
            if compare and task is not None
            else []
        ),
    )
    idle = judge_rules(settings, matches, saved)
    own, flags = site.once(summarise, site, subject, talliers(), totals, task, votes)
    flagged, gathered, doubts = site.together(
        lambda: site.sum(Release("checkup flags", "counts"), flags),
        lambda: site.gather(Release("checkup", "own figures"), own),
        lambda: site.shared(reading_doubts, site, subject),
    )
    shown = tuple(filter(None, gathered.values()))
    found = list(site_findings(subject.columns, flagged, shown))
    notes = copy_warnings(flagged.copies, shown, settings)
    if task is not None and against_labels is not None:
        real = [name for name, values in parse_real(settings.real, "", table.columns).items() if WHOLE_COLUMN in values]
        changes, pairs = against_labels
        found += leaks(task.schema, changes, pairs, real)
        notes += schema_warnings(task.schema, settings) if task.copies is not None else []
    found.sort(key=lambda finding: (not finding.stops, list(Kind).index(finding.kind), -finding.sites))
    misread = [f"{told} {WILL_STOP}" for told in doubts.stopping]
    warnings = (*misread, *doubts.warnings, *idle, *finding_warnings(found, settings), *notes)
    return Findings(tuple(found), warnings, shown, doubts.stopping)

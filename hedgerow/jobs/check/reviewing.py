"""Make the data check across the network, in two exchanges, and decide whether the run may go on."""

from collections.abc import Collection, Iterator

import numpy as np

from hedgerow.data.rules import WHOLE_COLUMN, parse_real
from hedgerow.errors import BadInput
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.check.endpoints import count_endpoint, other_endpoints
from hedgerow.jobs.check.findings import Finding, Kind, SiteSummary
from hedgerow.jobs.check.idle_rules import count_matches, judge_rules
from hedgerow.jobs.check.leakage import count_changes, count_pairs, leaks
from hedgerow.jobs.check.network import site_findings
from hedgerow.jobs.check.readings import reading_doubts
from hedgerow.jobs.check.subject import Subject
from hedgerow.jobs.check.summary import summarise
from hedgerow.jobs.check.swapped_labels import count_votes
from hedgerow.jobs.check.tallies import Tallier, Tally, talliers_of
from hedgerow.jobs.check.wording import WILL_STOP, copy_warnings, finding_warnings, refusal, schema_warnings
from hedgerow.jobs.schema.limits import Limits
from hedgerow.outcomes.task import Task
from hedgerow.settings import Settings
from hedgerow.storage.records import Floats, Integers, record

# The rules' matches, each column's tally, the features against the labels, and the site's endpoint.
_Counts = tuple[Integers, list[Tally] | None, tuple[Floats, Floats] | None, Integers]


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
    """Whether the sites are held against each other. Those dealt from one file never differ in their coding."""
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

    def own_counts() -> _Counts:
        tallies, endpoint = None, np.zeros(4, np.int64)
        if compare:
            tallies = [each.tally() for each in talliers()]
            endpoint = count_endpoint(table, key, site.floor, describes=task is None)
        against_labels = None if task is None else (count_changes(task), count_pairs(task))
        return count_matches(table, subject.names), tallies, against_labels, endpoint

    def sum_votes() -> list[Integers]:
        if not compare or task is None:
            return []
        return site.sum(Release("checkup votes", "moments"), lambda: count_votes(task, site.floor))

    (matches, totals, against_labels, endpoints), votes = site.together(
        lambda: site.sum(Release("checkup counts", "counts"), own_counts), sum_votes
    )
    idle = judge_rules(settings, matches, saved)
    own, flags = site.once(summarise, site, subject, talliers(), totals, task, votes, endpoints)
    flagged, gathered, doubts = site.together(
        lambda: site.sum(Release("checkup flags", "counts"), flags),
        lambda: site.gather(Release("checkup", "own figures"), own),
        lambda: site.shared(reading_doubts, site, subject),
    )
    shown = tuple(filter(None, gathered.values()))
    found = [*site_findings(subject.columns, flagged, shown), *other_endpoints(endpoints, shown)]
    notes = copy_warnings(flagged.copies, shown, settings)
    if task is not None and against_labels is not None:
        real = {name for name, values in parse_real(settings.real, "", table.columns).items() if WHOLE_COLUMN in values}
        found += leaks(task.schema, *against_labels, real)
        if task.copies is not None:  # the task is to be trained on
            notes += schema_warnings(task.schema, settings, real)
    found.sort(key=lambda finding: (not finding.stops, list(Kind).index(finding.kind), -finding.sites))
    misread = [f"{told} {WILL_STOP}" for told in doubts.stopping]
    warnings = (*misread, *doubts.warnings, *idle, *finding_warnings(found, settings), *notes)
    return Findings(tuple(found), warnings, shown, doubts.stopping)

"""What to know about the sites' tables before training, found in at most two exchanges."""

from hedgerow.data.table import Table
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.check.leakage import count_changes, giveaways
from hedgerow.jobs.check.readings import reading_warnings
from hedgerow.jobs.check.site_differences import count_ladders, count_values
from hedgerow.jobs.check.summary import SiteSummary, Totals, summarise
from hedgerow.jobs.check.swapped_labels import count_votes
from hedgerow.jobs.check.wording import copy_warnings, schema_warnings, site_warnings
from hedgerow.outcomes.task import Task
from hedgerow.storage.records import record


@record
class Findings:
    """`sites` has the sites that may show their own counts. The others enter the warnings unnamed."""

    warnings: tuple[str, ...]
    sites: tuple[SiteSummary, ...]


def review(site: Site, task: Task, table: Table) -> Findings:
    """Compare each site with the rest, and look for a column that gives a target away."""
    settings = table.settings
    # Sites dealt from one file differ by design, and never in how they code a column.
    compare = site.count > 1 and settings.sites is None
    (changes, values, ladders), votes = site.together(
        lambda: site.sum(
            Release("checkup counts", "counts"),
            lambda: (count_changes(task), *((count_values(task), count_ladders(task)) if compare else (None, None))),
        ),
        lambda: site.sum(Release("checkup votes", "moments"), lambda: count_votes(task, site.floor)) if compare else [],
    )
    own, flags = site.once(
        summarise, site.name, task, table, Totals(values, votes, ladders) if compare else None, site.floor
    )
    flagged, gathered, doubts = site.together(
        lambda: site.sum(Release("checkup flags", "counts"), flags),
        lambda: site.gather(Release("checkup", "own figures"), own),
        lambda: site.shared(reading_warnings, site, task.schema, table),
    )
    shown = tuple(filter(None, gathered.values()))
    warnings = [
        *doubts,
        *giveaways(task.schema, changes),
        *copy_warnings(flagged.copies, shown, settings),
        *site_warnings(task.schema, flagged, shown),
        *schema_warnings(task.schema, settings),
    ]
    return Findings(tuple(warnings), shown)

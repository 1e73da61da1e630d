"""Hold a run to the policy's `min-sites`, counting only the sites whose rows are really in its sums.

Masks hide a site's term only among the other terms of the sum. A run whose rules, criteria or choice of columns
empties the other sites would give away one site's own sums, and a model fitted to that site alone.
"""

from collections.abc import Mapping

from hedgerow.data.cells import name_key
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.limits import Limits
from hedgerow.storage.records import Booleans, record

# A site without labels counts towards `min-sites`, since it joins to get some. But a result needs two sites' labels.
FEWEST_LABELLED_SITES = 2


@record
class Contribution:
    """What a site says in the first round of the rows that it brings.

    Attributes
    ----------
    has_labels
        Whether any of its rows has a label. In a run without a target, every row counts as labelled.
    erased
        The keys of the columns that the run reads, and of which the run's rules leave little there.
    lacks_complete_rows
        Whether the run estimates effects, and each of the site's labelled rows has a missing cell.
    """

    has_labels: bool = True
    erased: tuple[str, ...] = ()
    lacks_complete_rows: bool = False


def contribution_of(table: Table, labelled: Booleans) -> Contribution:
    """Describe what a site brings to a run, from its rows before any criteria and which of them are labelled."""
    read = [*table.features, *map(name_key, table.settings.label_columns)]
    erased = tuple(key for key in read if key in table.remarks.erased)
    if not table.settings.estimates_effects or not labelled.any():
        return Contribution(bool(labelled.any()), erased)
    complete = labelled.copy()
    for key in table.features:
        complete &= table.filled(key)
    return Contribution(True, erased, lacks_complete_rows=not complete.any())


def admit_contributions(site: Site, table: Table, contributions: Mapping[str, Contribution], limits: Limits) -> None:
    """Refuse a run in which too few other sites have labels, or keep a column, from what they said of themselves.

    Parameters
    ----------
    site, table, limits
        This site, its rows and its policy's rules.
    contributions
        Every site's, by its name.

    Raises
    ------
    BadInput
        If this site's labels, or one of its columns, would be summed with those of too few others.
    """
    own = contributions[site.name]
    for key in sorted({key for each in contributions.values() for key in each.erased} - set(own.erased)):
        erased_at = [name for name, each in contributions.items() if key in each.erased]
        is_exposed = key in table and table.filled(key).any()
        if is_exposed and site.count - len(erased_at) < limits.min_sites:
            raise _refusal(
                site,
                f"it needs {limits.min_sites} sites in every sum, and --missing or --recode erases most of "
                f"{table.spelling(key)!r} at {listing(erased_at)}. Drop that rule, or leave the column out",
            )
    labelled_sites = sum(each.has_labels for each in contributions.values())
    if own.has_labels and labelled_sites < min(FEWEST_LABELLED_SITES, limits.min_sites):
        raise _refusal(site, "no other site has a label, so the result would be this site's own. Add a site that has")


def count_contributors(site: Site, has_rows: bool, seeks_labels: bool, limits: Limits, way_out: str) -> None:
    """Count the sites at which a run still has rows to use, in one exchange, and refuse to be one of too few.

    Parameters
    ----------
    site, limits
        This site and its policy's rules.
    has_rows
        Whether the run would learn from any of this site's rows.
    seeks_labels
        Whether the run reads rows of this site, and its file has no label at all.
    way_out
        What the user can do about a refusal.

    Raises
    ------
    BadInput
        If this site has such rows, and too few others have.
    """
    release = Release("sites with rows for the run", "counts")
    contributing, seeking = site.sum(release, (int(has_rows), int(seeks_labels)))
    is_enough = contributing + seeking >= limits.min_sites
    is_alone = contributing < min(FEWEST_LABELLED_SITES, limits.min_sites)
    if has_rows and (is_alone or not is_enough):
        reason = f"it needs {limits.min_sites} sites in every sum, and the run has rows to use at only {contributing}"
        raise _refusal(site, f"{reason}. {way_out}")


def _refusal(site: Site, reason: str) -> BadInput:
    return BadInput(f"Site {site.name!r}: Its policy rule 'min-sites' refuses the run: {reason}.")

"""Hold a run to the policy's `min-sites`, counting only the sites whose rows are really in its sums.

Masks hide a site's term only among the other terms of the sum. A run whose rules, criteria or choice of columns
empties the other sites would give away one site's own sums, and a model fitted to that site alone.
"""

from collections.abc import Mapping

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.criteria import side_columns
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor
from hedgerow.errors import BadInput, listing, policy_refusal
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.jobs.inclusion import before_criteria, units_among
from hedgerow.jobs.schema.limits import Limits
from hedgerow.storage.records import Booleans, Integers, record

# A site without labels counts towards `min-sites`, since it joins to get some. But a result needs two sites' labels.
FEWEST_LABELLED_SITES = 2
# A result with a larger share of its rows from one site is nearly that site's own.
LARGEST_SHARE = 0.9


@record
class Contribution:
    """What a site says in the first round of what it brings to a run, and asks of the others.

    Attributes
    ----------
    targets
        The targets of which it has any label.
    erased
        The keys of the columns that the run reads, and that the run's rules erase there.
    min_sites, floor, may_be_left_out, accepts_any_risk
        Its policy's `min-sites`, `min-category-count`, `allow-going-on-without` and `allow-singling-out`.
    """

    targets: tuple[str, ...] = ()
    erased: tuple[str, ...] = ()
    min_sites: int = 1
    floor: int = 1
    may_be_left_out: bool = True
    accepts_any_risk: bool = True


def contribution_of(whole: Table, limits: Limits) -> Contribution:
    """Describe what a site brings to a run, from its rows before any criteria."""
    settings = whole.settings
    in_roles = [*settings.label_columns, *settings.design_columns, *side_columns(whole), settings.group or ""]
    read = {*whole.features, *map(name_key, in_roles)}
    targets = tuple(name for name in settings.target if name in whole and _may_have_labels(whole, name))
    erased = tuple(sorted({*read, *whole.sources} & whole.remarks.erased))
    rules = limits.min_sites, limits.own_floor, limits.may_be_left_out, limits.accepts_any_risk
    return Contribution(targets, erased, *rules)


def admit_contributions(site: Site, table: Table, contributions: Mapping[str, Contribution], limits: Limits) -> None:
    """Refuse a run in which too few sites have labels, or keep a column, from what they said of themselves.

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
    if limits.min_sites == 1:
        return
    for key in sorted({key for each in contributions.values() for key in each.erased}):
        erased_at = [name for name, each in contributions.items() if key in each.erased]
        is_exposed = key in table and table.filled(key).any()
        if is_exposed and site.count - len(set(erased_at) - {site.name}) < limits.min_sites:
            raise _refusal(
                site,
                f"it needs {limits.min_sites} sites in every sum, and --missing or --recode erases most of "
                f"{table.spelling(key)!r} at {listing(erased_at)}. Drop that rule, or leave the column out",
            )
    for target in contributions[site.name].targets:
        if sum(target in each.targets for each in contributions.values()) < FEWEST_LABELLED_SITES:
            raise _refusal(site, f"no other site has a label in {target!r}, so the result would be this site's own")


def count_contributors(site: Site, table: Table, used: Booleans, limits: Limits, way_out: str) -> None:
    """Count the sites at which a run still has rows to use, in one round, and refuse a run that has too few.

    Parameters
    ----------
    site, limits
        This site and its policy's rules.
    table
        Its rows that meet the criteria.
    used
        Which rows of `table` the run would learn from.
    way_out
        What the user can do about a refusal.

    Raises
    ------
    BadInput
        If fewer sites than `min-sites` have such rows, or if the run's choice of rows leaves nearly only this site's.
    """
    whole = before_criteria(table)
    rows, rows_before = _by_target(table, used), _by_target(whole, np.ones(len(whole), dtype=bool))
    seeks_labels = (rows_before == 0) & (len(table) > 0)
    own_sites, own_rows = np.array([rows > 0, seeks_labels], dtype=np.int64), np.array([rows, rows_before])
    sizes = Release("rows for the run", "counts", per_row=1, repeats=len(rows))
    (contributing, seeking), (total, total_before) = site.together(
        lambda: site.sum(Release("sites with rows for the run", "counts", exact="a count of sites"), own_sites),
        lambda: site.sum(sizes, own_rows),
    )
    if limits.min_sites == 1:
        return
    # Sites without such rows refuse too, so that a refusal does not say where a few rows are.
    is_too_few = (contributing + seeking < limits.min_sites) | (contributing < FEWEST_LABELLED_SITES)
    if (is_too_few & (contributing > 0)).any():
        reason = f"it needs {limits.min_sites} sites in every sum, and fewer have rows that the run can use"
        raise _refusal(site, f"{reason}. {way_out}")
    has_come_to_dominate = (rows > LARGEST_SHARE * total) & (rows_before <= LARGEST_SHARE * total_before)
    if has_come_to_dominate.any():
        raise _refusal(site, f"over {LARGEST_SHARE:.0%} of the rows that the run can use are its own. {way_out}")
    # Every other site that contributes has a row. If those sites are few, a noisy count must show more rows than that.
    floor = Floor(table.settings.min_category_count)
    others_are_few = floor.is_small(contributing - 1) & ~floor.is_large(total - rows, site.noise(sizes))
    if (others_are_few & floor.is_large(rows)).any():
        raise _refusal(site, f"it could subtract its own rows, and leave those of a few people elsewhere. {way_out}")


def count_informative(site: Site, informs: Booleans, has_rows: Booleans, limits: Limits) -> None:
    """Count the sites that bear on a regression with an intercept for each, in one exchange, and refuse too few.

    Parameters
    ----------
    site, limits
        This site and its policy's rules.
    informs, has_rows
        For each target, whether this site adds to the coefficients, and whether it has rows. One class adds nothing.

    Raises
    ------
    BadInput
        If the sites that add nothing leave fewer than `min-sites`.
    """
    own_counts = np.array([informs, has_rows & ~informs], dtype=np.int64)
    release = Release("sites that add to the estimates", "counts", exact="a count of sites")
    informative, silent = site.sum(release, own_counts)
    is_too_few = (site.count - silent < limits.min_sites) | (informative < FEWEST_LABELLED_SITES)
    if limits.min_sites > 1 and (is_too_few & (informative > 0)).any():
        raise _refusal(
            site,
            f"it needs {limits.min_sites} sites in every sum, and a site with one class or no event adds nothing to "
            "estimates that are adjusted for site. Add sites or, unless this is Cox regression, set site-effects=none",
        )


def _may_have_labels(table: Table, name: str) -> bool:
    """A derived target goes by its sources, since it could be made to have a value for one person alone."""
    derived = table.remarks.derived.get(name_key(name))
    return all(table.filled(each).any() for each in (derived.sources if derived else [name]))


def _by_target(table: Table, rows: Booleans) -> Integers:
    """Count the units among the rows that have a label of each target or, in a run without one, among them all."""
    labelled = [table.filled(name) if name in table else np.zeros_like(rows) for name in table.settings.target]
    return np.array([units_among(table, rows & each) for each in labelled or [rows]])


def _refusal(site: Site, reason: str) -> BadInput:
    return policy_refusal("min-sites", reason).about(f"Site {site.name!r}")

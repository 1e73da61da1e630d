"""`--by`: which columns can divide the rows into subgroups, for the cohort table and for a model's scores.

Subgroups that cannot be shown are pooled at the sites, before any sum over them.
"""

from collections.abc import Sequence

from hedgerow.counting.categories import ChosenValues
from hedgerow.data.cells import name_key
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing, policy_refusal
from hedgerow.exchange.site import Site

MOST_SUBGROUPS = 100  # each multiplies the sums that a site sends


def by_columns(table: Table) -> list[str]:
    """Return the `--by` columns, each once."""
    return list({name_key(name): name for name in table.settings.by}.values())


def refuse_own_subgroup(site: Site, table: Table) -> None:
    """Refuse a `--by` column that only names this site, if its policy withholds the figures that would show."""
    if site.withheld != "policy" or site.count == 1:
        return
    for name in by_columns(table):
        _, values = table.keys(name)
        if len(values) == 1:
            reason = f"--by {name!r} has one value there, so that subgroup could be the site itself. Leave it out"
            raise policy_refusal("show-own-figures", reason).about(f"Site {site.name!r}")


def check_subgroups(name: str, chosen: ChosenValues, floor: int) -> None:
    """Refuse a `--by` column that is empty, or whose values are too many or mostly too rare to name."""
    if chosen.identifiers or len(chosen.keys) > MOST_SUBGROUPS or chosen.others > chosen.unit_counts.sum():
        raise BadInput(
            f"--by {name!r} has too many values, or too rare ones for min-category-count={floor}, to make subgroups. "
            "Join them with --recode, or choose the rows of each with --where."
        )
    if not len(chosen.keys):
        raise BadInput(f"--by {name!r} is empty in every row. Choose another column.")


def pooled_note(name: str, hidden: Sequence[str], floor: int) -> str:
    """Say why the `hidden` subgroups of a column have no figures."""
    return (
        f"Of --by {name!r}, {listing(hidden)} {'is' if len(hidden) == 1 else 'are'} not shown, because a count there, "
        f"or one that subtraction would then give, is under min-category-count={floor}. Joining rare or missing values "
        "to another with --recode may avoid that."
    )

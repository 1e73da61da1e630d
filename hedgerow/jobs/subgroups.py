"""`--by`: which columns can divide the rows into subgroups, for the cohort table and for a model's scores."""

from hedgerow.data.cells import name_key
from hedgerow.data.table import Table
from hedgerow.errors import policy_refusal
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

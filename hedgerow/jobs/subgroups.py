"""`--by`: the subgroups of a column. Those that cannot be shown are pooled at the sites, before any sum over them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.site import Site
from hedgerow.jobs.schema.naming import Chosen
from hedgerow.storage.records import Booleans, Integers

MOST_SUBGROUPS = 100


@dataclass(frozen=True)
class Division:
    """A site's rows by one column. `places` has each row's subgroup, and the last, `count`, is for the pooled rest."""

    places: Integers
    count: int

    @staticmethod
    def of(codes: Integers, shown: Booleans) -> "Division":
        """From each row's place among the named values. A value that is not `shown` keeps its place, empty."""
        return Division(np.where(np.append(shown, [False, False])[codes], codes, len(shown)), len(shown))


def by_columns(table: Table) -> list[str]:
    """The `--by` columns, each once."""
    return list({name_key(name): name for name in table.settings.by}.values())


def refuse_own_subgroup(site: Site, table: Table) -> None:
    """A column that only names the site would publish the figures that the site's policy withholds."""
    for name in by_columns(table) if site.withheld == "policy" and site.count > 1 else ():
        if len(table.keys(name)[1]) == 1:
            raise BadInput(
                f"Site {site.name!r}: Its policy rule 'show-own-figures' refuses the run: --by {name!r} has one value "
                "there, so that subgroup could be the site itself. Leave it out."
            )


def check_subgroups(name: str, chosen: Chosen, floor: int) -> None:
    if chosen.identifiers or len(chosen.unit_counts) > MOST_SUBGROUPS or chosen.others > chosen.unit_counts.sum():
        raise BadInput(
            f"--by {name!r} has too many values, or too rare ones for min-category-count={floor}, to make subgroups. "
            "Join them with --recode, or choose the rows of each with --where."
        )
    if not len(chosen.unit_counts):
        raise BadInput(f"--by {name!r} is empty in every row. Choose another column.")


def pooled_note(name: str, hidden: Sequence[str], floor: int) -> str:
    """Why some subgroups have no figures."""
    return (
        f"Of --by {name!r}, {listing(hidden)} {'is' if len(hidden) == 1 else 'are'} not shown, because a count there, "
        f"or one that subtraction would then give, is under min-category-count={floor}. Joining rare or missing values "
        "to another with --recode may avoid that."
    )

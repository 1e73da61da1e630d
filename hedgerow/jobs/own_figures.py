"""Decide whether a site has enough rows to show figures of its own, such as its scores.

Each site decides alone, by its size and never by its outcomes. With `--group`, groups are counted and not rows.
"""

import numpy as np

from hedgerow.data.rows import groups_of
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups
from hedgerow.disclosure.withholding import has_enough
from hedgerow.exchange.site import Site
from hedgerow.storage.records import Booleans


def units_among(rows: Booleans, groups: Groups) -> int:
    """Count the rows, or the distinct groups, that a mask selects."""
    return int(rows.sum()) if groups is None else len(np.unique(groups[rows]))


def withheld_table(table: Table, floor: Floor) -> str:
    """Give `few` if a site's rows, or its labels of a target, are too few for any figure of its own."""
    settings = table.settings
    groups = groups_of(table) if settings.group and settings.group in table else None
    counted = [np.ones(len(table), dtype=bool), *(table[name].notna().to_numpy() for name in settings.target)]
    return "few" if any(floor.is_small(units_among(rows, groups)) for rows in counted) else ""


def why_withheld(site: Site, units: int) -> str:
    """Say why this site keeps back its scores or estimates of so many units: `policy`, `few`, or nothing."""
    return site.withheld or ("" if has_enough(units, Floor(site.floor)) else "few")

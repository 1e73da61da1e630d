"""Decide whether a site has enough rows to show figures of its own, such as its scores.

A site tells the others only its `FloorStatus`, and `disclosure/withholding.py` works out from those who keeps its
figures back. With `--group`, groups are counted and not rows.
"""

from collections.abc import Callable

import numpy as np

from hedgerow.data.rows import groups_of
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Floor, Groups, count_units
from hedgerow.disclosure.withholding import floor_status, has_enough, withhold
from hedgerow.exchange.protocol import FloorStatus
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task, labels_of, strata_of
from hedgerow.storage.records import Booleans, Integers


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


def floor_status_of_table(table: Table, schema: Schema | None, floor: int) -> FloorStatus:
    """Say how a site's rows and labels stand to the floor. A saved model's `schema` lets it count each class too."""
    settings = table.settings
    groups = groups_of(table) if settings.group and settings.group in table else None
    if Floor(floor).is_small(units_among(np.ones(len(table), dtype=bool), groups)):
        return "few"
    if schema is not None:
        return _floor_status_of_strata(schema, strata_of(schema, labels_of(schema, table)), groups, floor)
    return floor_status([units_among(table[name].notna().to_numpy(), groups) for name in settings.target], floor)


def agree_withheld(site: Site, task: Task, rows: Booleans, figures: str) -> dict[str, str]:
    """Agree which sites keep back their figures about some rows, in one small exchange.

    Parameters
    ----------
    site
        This site.
    task
        Its rows and labels.
    rows
        Which of those the figures are about.
    figures
        What the ledger is to call the figures.

    Returns
    -------
    dict
        The reason of each site that keeps them back, by its name.
    """

    def own_status() -> FloorStatus:
        return _floor_status_of_strata(task.schema, np.where(rows[:, None], task.strata, -1), task.groups, site.floor)

    return _agree(site, own_status, figures)


def agree_withheld_among(site: Site, table: Table, figures: str) -> dict[str, str]:
    """Do as `agree_withheld` does before there is a schema, for a job that reads only the rows of this table."""
    return _agree(site, lambda: floor_status_of_table(table, None, site.floor), figures)


def _agree(site: Site, own_status: Callable[[], FloorStatus], figures: str) -> dict[str, str]:
    def own_answer() -> tuple[FloorStatus, bool]:
        status = "policy" if site.withheld == "policy" else own_status()
        return status, bool(site.withheld)

    said = site.gather(Release(f"who shows {figures}", "status"), own_answer)
    names, answers = list(said), list(filter(None, said.values()))
    already = [place for place, (_, is_withheld) in enumerate(answers) if is_withheld]
    reasons = withhold([status for status, _ in answers], already)
    return {names[place]: reason for place, reason in reasons.items()}


def _floor_status_of_strata(schema: Schema, strata: Integers, groups: Groups, floor: int) -> FloorStatus:
    kind, counts = kind_of(schema), []
    for target, own in zip(schema.targets, strata.T, strict=True):
        counts += count_units(own, len(kind.levels(target)), groups).tolist()
    return floor_status(counts, floor * kind.floor_multiple if floor > 1 else floor)

"""Whether a site has enough rows for figures of its own. With `--group`, groups are counted and not rows."""

from collections.abc import Callable

import numpy as np

from hedgerow.data.rows import groups_of
from hedgerow.data.schema import Schema
from hedgerow.data.table import Table
from hedgerow.disclosure.floor import Groups, count_units
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.exchange.withholding import FloorStatus, floor_status, withhold
from hedgerow.outcomes import kind_of
from hedgerow.outcomes.task import Task, labels_of, strata_of
from hedgerow.storage.records import Booleans, Integers


def units_among(rows: Booleans, groups: Groups) -> int:
    """How many rows, or distinct groups, a mask selects."""
    return int(rows.sum()) if groups is None else len(np.unique(groups[rows]))


def floor_status_of_table(table: Table, schema: Schema | None, floor: int) -> FloorStatus:
    """For the greeting, from a site's rows and labels. A saved model's `schema` lets it count each stratum too."""
    settings = table.settings
    groups = groups_of(table) if settings.group and settings.group in table else None
    if 0 < units_among(np.ones(len(table), dtype=bool), groups) < floor:
        return "few"
    if schema is not None:
        return _floor_status_of_strata(schema, strata_of(schema, labels_of(schema, table)), groups, floor)
    return floor_status([units_among(table[name].notna().to_numpy(), groups) for name in settings.target], floor)


def agree_withheld(site: Site, task: Task, rows: Booleans, figures: str) -> dict[str, str]:
    """The sites that keep back some `figures` about these rows, by name, each with its reason. One small exchange."""

    def standing() -> FloorStatus:
        return _floor_status_of_strata(task.schema, np.where(rows[:, None], task.strata, -1), task.groups, site.floor)

    return _agree(site, standing, figures)


def agree_withheld_among(site: Site, table: Table, figures: str) -> dict[str, str]:
    """The same by the greeting's rule, for a job that reads only these of a site's rows."""
    return _agree(site, lambda: floor_status_of_table(table, None, site.floor), figures)


def _agree(site: Site, standing: Callable[[], FloorStatus], figures: str) -> dict[str, str]:
    def own() -> tuple[FloorStatus, bool]:
        return "policy" if site.withheld == "policy" else standing(), bool(site.withheld)

    said = site.gather(Release(f"who shows {figures}", "status"), own)
    names, answers = list(said), list(filter(None, said.values()))
    already = [place for place, (_, withheld) in enumerate(answers) if withheld]
    return {names[place]: why for place, why in withhold([standing for standing, _ in answers], already).items()}


def _floor_status_of_strata(schema: Schema, strata: Integers, groups: Groups, floor: int) -> FloorStatus:
    sizes = [len(kind_of(schema).levels(target)) for target in schema.targets]
    counts = [count_units(own, size, groups) for own, size in zip(strata.T, sizes, strict=True)]
    floor *= kind_of(schema).floor_multiple if floor > 1 else 1
    return floor_status([count for each in counts for count in each.tolist()], floor)

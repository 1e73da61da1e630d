"""Hold `--where` to the floor, in an exchange that comes before any sum of the rows that it keeps.

A run with the criteria and a run without them differ by the rows left out, so those must reach the floor too.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hedgerow.data.cells import name_key
from hedgerow.data.criteria import criteria_of, side_columns
from hedgerow.data.rows import groups_of, require_columns
from hedgerow.data.rules import escaped
from hedgerow.data.table import Table
from hedgerow.data.units import common_unit, require_unit
from hedgerow.disclosure.floor import Floor, count_units
from hedgerow.disclosure.identifiers import Identifiers, certain
from hedgerow.disclosure.tables import hidden_cells
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.formatting import argument
from hedgerow.jobs.contributors import count_contributors
from hedgerow.jobs.results import Exclusion, Inclusion
from hedgerow.jobs.schema.limits import Limits
from hedgerow.storage.records import Booleans, Integers


def check_side_columns(table: Table, identifiers: Identifiers) -> None:
    """An identifier would pick out, or name, single people."""
    require_columns(table, table.settings.by, "which --by names")
    private = certain(identifiers) | {name_key(table.settings.group or "")}
    if named := [name for name in side_columns(table) if name_key(name) in private]:
        raise BadInput(
            f"--where and --by cannot use {listing(named)}, which is an identifier or the --group. Choose another."
        )


def before_criteria(table: Table) -> Table:
    """The table with the rows that `--where` left out, after the others."""
    return replace(table, positions=np.concatenate([table.positions, *table.excluded]), excluded=())


def labelled_rows(table: Table) -> Booleans:
    """The rows that have any label or, in a run without a target, all of them."""
    filled = [table.filled(name) for name in table.settings.target if name in table]
    return np.asarray(np.any(filled, axis=0)) if filled else np.ones(len(table), dtype=bool)


def keeps_too_few(table: Table) -> bool:
    """Whether `--where` leaves this site fewer rows, or groups, than the floor."""
    if not table.excluded:
        return False
    groups = groups_of(before_criteria(table)) if table.settings.group and table.settings.group in table else None
    kept = len(table) if groups is None else len(np.unique(groups[: len(table)]))
    return kept < table.settings.min_category_count


def admit_criteria(site: Site, table: Table, limits: Limits, used: Callable[[Table], Booleans] = labelled_rows) -> None:
    """Refuse criteria that mean different things at different sites, or leave rows that are `used` at too few."""
    if table.settings.where and site.count > 1:
        way_out = f"Widen {listing(table.settings.where)}"
        site.together(lambda: _refuse_other_units(site, table), lambda: admit_used(site, table, limits, used, way_out))


def admit_used(site: Site, table: Table, limits: Limits, used: Callable[[Table], Booleans], way_out: str) -> None:
    """Refuse a run in which too few sites have a row that is `used`, in one exchange. The refusal gives `way_out`."""
    count_contributors(site, table, before_criteria(table), used(table), limits, way_out)


def _refuse_other_units(site: Site, table: Table) -> None:
    """The numbers of a criterion's column may have one unit beside them here and another there."""
    criteria = [criterion for criterion in criteria_of(table) if not criterion.is_date]
    whole = before_criteria(table)

    def own_units() -> list[str]:
        return [common_unit(whole, each.column) if each.compares_numbers(whole) else "" for each in criteria]

    said = site.gather(Release("units of the criteria", "names"), own_units)
    for place, criterion in enumerate(criteria):
        at = {units[place]: name for name, units in reversed(said.items()) if units and units[place]}
        if len(at) > 1:
            where = " and ".join(f"in {unit!r} at site {name!r}" for unit, name in sorted(at.items()))
            raise BadInput(
                f"--where {criterion.text!r} cannot be applied, since the column {criterion.column!r} is {where}. "
                "Convert it to one unit, spelled alike."
            )
        if at and criterion.compares_numbers(whole):  # this site may have had too few rows to name its unit
            require_unit(whole, criterion.column, next(iter(at)))


def _of_blanks(table: Table) -> str:
    """`!=` on a flag is meant to keep its blank rows. The hint follows from the criteria, and from no cell."""
    for criterion in criteria_of(table):
        if criterion.sign == "!=":
            rule = argument(f"{escaped(criterion.column)}:=N")
            return f" A blank cell meets no criterion, not even !=. If a blank means no, add --recode {rule}."
    return ""


def count_included(site: Site, table: Table, used: Callable[[Table], Booleans] = labelled_rows) -> Inclusion | None:
    """Count the rows that `--where` keeps and leaves out at all the sites, if the run has criteria.

    The floor holds among all the rows, and also among those that are `used`, since some sums are over those alone.
    """
    criteria = table.settings.where
    if not criteria:
        return None
    floor, unit = table.settings.min_category_count, "groups" if table.settings.group else "rows"
    unit += " that the run can use" * bool(table.settings.target)

    def own_counts() -> tuple[Integers, Integers, Integers, Booleans]:
        whole, rows = before_criteria(table), np.array([len(table), *map(len, table.excluded)])
        groups = groups_of(whole) if table.settings.group and table.settings.group in table else None
        fates = np.repeat(np.arange(len(rows)), rows)
        sides = [count_units(np.where(own, fates > 0, -1), 2, groups) for own in (np.True_, used(whole))]
        has_effect = [each.sign != "!=" or each.names(whole).any() for each in criteria_of(table)]
        return rows, count_units(fates, len(rows), groups), np.transpose(sides), np.array(has_effect)

    rows, unit_counts, (kept, left_out), matched = site.sum(
        Release("rows that meet the criteria", "counts"), own_counts
    )
    if idle := [text for text, sites in zip(criteria, matched, strict=True) if not sites]:
        raise BadInput(
            f"--where {listing(idle)} names a value that no site holds. Check its spelling, mind that --missing and "
            "--recode come first, or leave it out."
        )
    if kept[0] < floor or Floor(floor).is_small(kept).any():
        raise BadInput(
            f"--where keeps {'no rows' if floor == 1 else f'fewer {unit} than min-category-count={floor}'}, at all the "
            f"sites together. Widen {listing(criteria)}, and check the spelling of its values.{_of_blanks(table)}"
        )
    if Floor(floor).is_small(left_out).any():
        raise BadInput(
            f"--where leaves out fewer {unit} than min-category-count={floor}, at all the sites together, and "
            f"subtraction from a run without it would give them away. Change {listing(criteria)}, or drop it."
        )
    steps = zip(criteria, rows[1:].tolist(), hidden_cells(unit_counts[1:], floor), strict=True)
    exclusions = [Exclusion(text, None if is_hidden else count) for text, count, is_hidden in steps]
    return Inclusion(int(rows.sum()), int(rows[0]), int(rows[1:].sum()), exclusions)

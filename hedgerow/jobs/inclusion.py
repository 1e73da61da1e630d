"""`--where`: refuse criteria that keep only a few people, and count the rows that they leave out.

A criterion may leave out a single row. What a run without it would then give away is for `earlier_runs.py` to judge.
"""

from collections.abc import Callable, Sequence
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
from hedgerow.disclosure.published import Publication
from hedgerow.disclosure.witnesses import rare_gaps
from hedgerow.errors import BadInput, listing
from hedgerow.exchange.releases import Release
from hedgerow.exchange.site import Site
from hedgerow.formatting import argument
from hedgerow.jobs.results import Exclusion, Inclusion
from hedgerow.settings import Settings
from hedgerow.storage.records import Booleans

_REWORDINGS = 20  # someone who wants a few rows to pass for many can try again in other words


def check_side_columns(table: Table, identifiers: Identifiers) -> None:
    """Refuse an identifier in `--where` or `--by`, where it would pick out, or name, single people."""
    require_columns(table, table.settings.by, "which --by names")
    private = certain(identifiers) | {name_key(table.settings.group or "")}
    named = [name for name in side_columns(table) if name_key(name) in private]
    if named:
        raise BadInput(
            f"--where and --by cannot use {listing(named)}, which is an identifier or the --group. Choose another."
        )


def before_criteria(table: Table) -> Table:
    """Give the table with the rows that `--where` left out, after the others."""
    return replace(table, positions=np.concatenate([table.positions, *table.excluded]), excluded=())


def is_judged_first(settings: Settings, is_guarded: bool) -> bool:
    """Say whether a run's options must be judged before any refusal that one cell could cause.

    `is_guarded` says whether the sites stop runs that pick people out.
    """
    return bool(settings.derive or (is_guarded and (settings.recode or any("!=" in each for each in settings.where))))


def labelled_rows(table: Table) -> Booleans:
    """Mark the rows that have any label or, in a run without a target, all of them."""
    filled = [table.filled(name) for name in table.settings.target if name in table]
    return np.asarray(np.any(filled, axis=0)) if filled else np.ones(len(table), dtype=bool)


def units_among(table: Table, rows: Booleans) -> int:
    """Count the marked rows or, in a run with `--group`, their groups."""
    groups = groups_of(table) if table.settings.group and table.settings.group in table else None
    return int(count_units(np.where(rows, 0, -1), 1, groups)[0])


def keeps_too_few(table: Table) -> bool:
    """Say whether `--where` leaves this site fewer rows, or groups, than the floor. None at all is too few as well."""
    if not table.excluded:
        return False
    return not Floor(table.settings.min_category_count).is_large(units_among(table, np.ones(len(table), bool)))


def admit_criteria(site: Site, table: Table, used: Booleans) -> None:
    """Refuse criteria that cannot be applied, or that keep few people, in one round.

    Parameters
    ----------
    site, table
        This site, and its rows that meet the criteria.
    used
        Which of those rows the run can learn from.

    Raises
    ------
    BadInput
        If the sites' units differ, a criterion names a value that nobody holds, or a noisy count of the rows used does
        not show that they reach the floor. The refusal does not tell a few rows from none.
    """
    site.together(
        lambda: _refuse_other_units(site, table),
        lambda: _refuse_unknown_values(site, table),
        lambda: _refuse_few_kept(site, table, used),
    )


def are_large(site: Site, tag: str, table: Table, marks: Callable[[], list[Booleans]]) -> Booleans:
    """Say which sets of rows a noisy count shows to hold many people. `marks` marks each set's rows. One round."""
    rough = Release(f"{tag}, roughly", "counts", per_row=1)
    units = site.sum(rough, lambda: np.array([units_among(table, rows) for rows in marks()], np.int64))
    return Floor(table.settings.min_category_count).is_large(units, site.noise(rough))


def count_large(
    site: Site, tag: str, marks: Callable[[], list[Booleans]], is_large: Booleans, exactly: bool = True
) -> list[int | None]:
    """Count the rows of the sets that `are_large` has shown to be large, in one round.

    Parameters
    ----------
    site, tag
        This site, and a few words for the ledger.
    marks, is_large
        A function that marks each set's rows, and which sets are large.
    exactly
        Whether the counts are exact. They must have noise if the difference of two could be one known person.

    Returns
    -------
    list
        The rows in each set, or None if it holds few people or none.
    """
    exact, noisy = Release(tag, "counts", exact="large counts that the report shows"), Release(tag, "counts", per_row=1)
    counts = site.sum(exact if exactly else noisy, lambda: np.where(is_large, [rows.sum() for rows in marks()], 0))
    return [max(int(count), 1) if large else None for count, large in zip(counts, is_large, strict=True)]


def count_included(site: Site, table: Table, counted: Sequence[str], is_unguarded: bool) -> Inclusion:
    """Count the rows that `--where` keeps and leaves out at all the sites, in two rounds.

    Where a criterion leaves out few people or none, no total is given from which their number would follow. The job
    counts the filled cells of the columns `counted`. If few people lack one, the rows kept less that count would say
    whether they meet the criteria, so these counts then have noise and are rounded. So they do if a count
    `is_unguarded`: sites that compare their runs remember only the rows that each one sums.
    """
    tag, whole, steps = "rows that meet the criteria", before_criteria(table), [len(table), *map(len, table.excluded)]

    def rows_by_step() -> list[Booleans]:
        step_of_row = np.repeat(np.arange(len(steps)), steps)
        return [step_of_row == step for step in range(len(steps))]

    is_large, (has_rare_gaps,) = site.together(
        lambda: are_large(site, tag, whole, rows_by_step),
        lambda: site.anywhere("rare missing cells", lambda: np.array([rare_gaps(whole, *counted).any()])),
    )
    is_rounded = has_rare_gaps or is_unguarded
    shown = Publication.of(Floor(table.settings.min_category_count), noisy=is_rounded)
    counts = count_large(site, tag, rows_by_step, is_large, exactly=not is_rounded)
    kept, *left_out = (count and int(shown.large_counts(count)) for count in counts)
    criteria = [Exclusion(text, count) for text, count in zip(table.settings.where, left_out, strict=True)]
    if kept is None or None in left_out:
        return Inclusion(None, None, None, criteria, bool(is_rounded))
    excluded = sum(filter(None, left_out))
    return Inclusion(kept + excluded, kept, excluded, criteria, bool(is_rounded))


def _refuse_few_kept(site: Site, table: Table, used: Booleans) -> None:
    settings, release = table.settings, Release("rows that the criteria keep", "counts", per_row=1)
    kept = site.sum(release, lambda: units_among(table, used))
    if not Floor(settings.min_category_count).is_large(kept, site.noise(release), among=_REWORDINGS):
        unit = "groups" if settings.group else "rows"
        raise BadInput(
            f"--where keeps too few {unit} that the run can use, or none, at all the sites together. "
            f"Widen {listing(settings.where)}, and check the spelling of its values.{_of_blanks(table)}"
        )


def _refuse_unknown_values(site: Site, table: Table) -> None:
    """A misspelt value after `!=` would leave out nobody, unnoticed."""
    criteria = [each for each in criteria_of(table) if each.sign == "!="]
    if not criteria:
        return
    whole = before_criteria(table)
    is_held = site.anywhere("values of the criteria", lambda: np.array([each.names(whole).any() for each in criteria]))
    unknown = [each.text for each, held in zip(criteria, is_held, strict=True) if not held]
    if unknown:
        raise BadInput(
            f"--where {listing(unknown)} names a value that no site holds. Check its spelling, mind that --missing and "
            "--recode come first, or leave it out."
        )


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

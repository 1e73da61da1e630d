"""Match the sites' columns by name, and give each a type.

In a run's first round, each site sends an `Introduction`, which has names and kinds but no statistic (`introduce`).
From all of those, every site works out the same `ColumnPlan` (`plan_columns`). Columns are matched by their names'
*keys* (`name_key`), so that letter case and stray spaces do not matter.
"""

import json
import re
from collections import Counter
from dataclasses import field
from typing import Literal

import numpy as np

from hedgerow.counting.distributions import NumberColumn
from hedgerow.data import cells
from hedgerow.data.cells import MOST_CODES, name_key, natural
from hedgerow.data.expressions import derivations
from hedgerow.data.flags import may_be_a_flag
from hedgerow.data.left_out import LeftOut
from hedgerow.data.rows import DATE_PARTS, chosen_rows, deviations_of, groups_of, numbers_of, require_columns
from hedgerow.data.rules import EVERY_COLUMN, parse_rules
from hedgerow.data.table import Table
from hedgerow.data.units import common_unit, has_units, refuse_mixed_units
from hedgerow.disclosure.floor import Floor
from hedgerow.disclosure.identifiers import Identifiers, certain
from hedgerow.disclosure.witnesses import witnesses
from hedgerow.errors import BadInput, listing, suggestion
from hedgerow.formatting import argument
from hedgerow.jobs.contributors import Contribution
from hedgerow.jobs.inclusion import before_criteria
from hedgerow.jobs.schema.value_labels import Coding, codings_of, goes_by_code, refuse_other_labels
from hedgerow.outcomes import KINDS
from hedgerow.settings import Settings
from hedgerow.settings.common import LABEL_REASON
from hedgerow.storage.records import record

# `codes` are numbers with so few distinct values that another site may well have the same column as text.
ColumnKind = Literal["empty", "identifier", "codes", "numbers", "dates", "text"]

_ROWS_JUDGED = 10_000  # a measurement shows more values than that within its first rows
_MOSTLY_READABLE = 0.8  # if this share of a text column's rows or values are numbers or dates, the rest are slips


@record
class Introduction:
    """All that a site says before any statistic. The dicts go by the key of the column's name.

    Attributes
    ----------
    names
        How the site spells each feature's name.
    kinds
        What each feature holds there.
    mentioned
        The columns that an option names, and that the site has.
    has_deviations
        Whether any column's name ends in the `--sd-suffix`.
    identifiers
        The features that are identifiers, or may be.
    units
        The unit of each column of numbers that is written with one.
    repeated
        The identifier that ties some of the site's rows together, if there is one.
    codings
        How each column stands to its value labels.
    may_have_flags
        Whether some column, which is not named, has one value and blanks.
    contribution
        Whether the site's rows add to the run's sums.
    """

    names: dict[str, str]
    kinds: dict[str, ColumnKind]
    mentioned: tuple[str, ...]
    has_deviations: bool
    identifiers: Identifiers
    units: dict[str, str]
    repeated: str = ""
    codings: dict[str, Coding] = field(default_factory=dict)
    may_have_flags: bool = False
    contribution: Contribution = field(default_factory=Contribution)


@record
class ColumnPlan:
    """The columns of a run before anything is counted, sorted by name and spelled as most sites spell them.

    Attributes
    ----------
    numbers, dates, categories
        The features of each type.
    targets
        The targets.
    left_out
        Why each other column is not used.
    units
        The unit of each column of numbers, and of each target, that is written with one.
    by_code
        The columns that are read as their codes, without their value labels.
    may_have_flags
        Whether any site has a column with one value and blanks.
    chosen
        By a column's key, the label of each code that `--positive` or `--reference` names.
    """

    numbers: tuple[str, ...]
    dates: tuple[str, ...]
    categories: tuple[str, ...]
    targets: tuple[str, ...]
    left_out: dict[str, LeftOut]
    units: dict[str, str]
    by_code: tuple[str, ...] = ()
    may_have_flags: bool = False
    chosen: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def number_columns(self) -> list[NumberColumn]:
        """All that is counted as numbers: the columns of numbers, and then each part of each date."""
        parts = [NumberColumn(name, part) for name in self.dates for part in DATE_PARTS]
        return [*map(NumberColumn, self.numbers), *parts]


def introduce(table: Table, identifiers: Identifiers) -> Introduction:
    """Describe one site's columns.

    Parameters
    ----------
    table
        The site's rows.
    identifiers
        What `find_identifiers` found in its file.

    Raises
    ------
    BadInput
        If the site can see by itself that a column is absent, unreadable, or unfit for its role.
    """
    settings, private = table.settings, certain(identifiers)
    _check_roles(table, private)
    categorical = set(map(name_key, settings.categorical))
    kinds: dict[str, ColumnKind] = {}
    for key in table.features:
        if key in private:
            kinds[key] = "identifier"
        else:
            kinds[key] = "text" if key in categorical else _kind(table, key)
    misplaced = [name for key, name in table.deviation_columns.items() if kinds.get(key) in ("text", "dates")]
    if misplaced:
        raise BadInput(f"The column {listing(misplaced)} gives standard deviations for a column that is not numeric.")

    measured = [key for key, kind in kinds.items() if kind in ("numbers", "codes")]
    if not KINDS[settings.outcome].has_levels:
        measured += map(name_key, settings.target)
    units = {key: common_unit(table, key) for key in [*measured, *_sources_with_units(table)]}
    readable = [key for key in kinds if key not in private and key not in table.remarks.derived]
    flag_tables = before_criteria(table), table.whole()
    return Introduction(
        names={key: table.spelling(key) for key in kinds},
        kinds=kinds,
        mentioned=tuple(key for key in _mentioned(settings) if key in table or key in table.remarks.site_rules),
        has_deviations=bool(table.deviation_columns),
        identifiers={key: finding for key, finding in identifiers.items() if key in kinds},
        units={key: unit for key, unit in units.items() if unit},
        codings=codings_of(table, {*readable, *map(name_key, [*settings.target, *settings.by])}),
        may_have_flags=any(may_be_a_flag(rows, key) for rows in flag_tables for key in readable),
    )


def plan_columns(sites: dict[str, Introduction], settings: Settings) -> ColumnPlan:
    """Choose each column's name and type from the sites' introductions.

    Parameters
    ----------
    sites
        Every site's introduction, by its name.
    settings
        The run's settings.

    Raises
    ------
    BadInput
        If the sites differ in their columns, types, units or labels, or an option names an absent column.
    """
    names = _commonest_names(sites)
    _check_options(sites, settings, names)
    identifiers = {name: why for key, name in names.items() if (why := _as_identifier(key, sites))}
    names = {key: name for key, name in names.items() if name not in identifiers}
    _require_everywhere(sites, names)
    by_code = columns_by_code(sites, settings, names)
    of_type: dict[ColumnKind, list[str]] = {"numbers": [], "dates": [], "text": [], "empty": []}
    for key, name in names.items():
        of_type[_type(key, name, sites, name in by_code)].append(name)

    left_out = dict.fromkeys(of_type["empty"], LeftOut("empty")) | identifiers
    left_out |= dict.fromkeys(settings.ignore, LeftOut("ignored"))
    targets = tuple({name_key(name): name for name in settings.target}.values())
    units = {name: _unit(name, sites) for name in (*of_type["numbers"], *targets)}
    for derived in derivations(settings.derive).values():
        for source in derived.sources:
            _unit(source, sites)
    return ColumnPlan(
        numbers=tuple(of_type["numbers"]),
        dates=tuple(of_type["dates"]),
        categories=tuple(of_type["text"]),
        targets=targets,
        left_out=left_out,
        units={name: unit for name, unit in units.items() if unit},
        by_code=tuple(by_code),
        may_have_flags=any(site.may_have_flags for site in sites.values()),
        chosen=_chosen_labels(sites, by_code),
    )


def columns_by_code(sites: dict[str, Introduction], settings: Settings, names: dict[str, str]) -> list[str]:
    """Return the columns whose value labels give way to their codes, since some site has only the codes.

    Parameters
    ----------
    sites
        Every site's introduction, by its name.
    settings
        The run's settings.
    names
        The name of each feature, by its key.

    Raises
    ------
    BadInput
        If two sites label a code differently, and the run goes by that code.
    """
    targets, by_code = set(map(name_key, settings.target)), []
    has_levels = KINDS[settings.outcome].has_levels
    for key in sorted({key for site in sites.values() for key in site.codings}):
        if _as_identifier(key, sites):
            continue
        name = names.get(key, key)
        codings = {at: site.codings[key] for at, site in sites.items() if key in site.codings}
        is_target = key in targets and key not in names
        if is_target and not has_levels:
            pools_codes = True
        elif goes_by_code(name, codings, is_target):
            pools_codes = True
            by_code.append(name)
        else:
            pools_codes = any(coding.form == "scale" for coding in codings.values())
        refuse_other_labels(name, codings, pools_codes)
    return by_code


def check_derived(table: Table, identifiers: Identifiers, is_saved: bool) -> None:
    """Refuse a derived column that reads an identifier or an absent column, or that is named where it cannot serve.

    One that `is_saved` with a model may take the place of a column of the file.
    """
    settings, derived = table.settings, derivations(table.settings.derive)
    require_columns(table, table.sources, "which --derive reads")
    private = [key for key in table.sources if key in identifiers or key == name_key(settings.group or "")]
    if private:
        raise BadInput(f"--derive cannot read {listing(private)}, which is an identifier or the --group.")
    if table.remarks.replaced and not is_saved:
        taken = listing(sorted(table.remarks.replaced))
        raise BadInput(f"--derive makes {taken}, which the file has already. Choose another name.")
    ruled = [key.rpartition("/")[2] for key in parse_rules(settings.missing, settings.recode)]
    early = [name for name in (*ruled, settings.group or "") if name_key(name) in derived]
    if early:
        raise BadInput(f"--missing, --recode and --group take the file's own columns, and {listing(early)} is derived.")


def _sources_with_units(table: Table) -> list[str]:
    """The measurements that `--derive` reads. Another column's text may only look like a unit."""
    return [key for key in table.sources if has_units(table, key).any() and table.retyped(key).dtype.kind == "f"]


def _check_roles(table: Table, identifiers: set[str]) -> None:
    """Refuse a column that cannot play the role that an option gives it."""
    settings = table.settings
    require_columns(table, settings.target, "which --target names (a site with no labels needs it empty)")
    require_columns(table, settings.use, "which --use names")
    features = set(table.features)
    others = [name for name in settings.use if name_key(name) not in features]
    if others:
        raise BadInput(
            f"--use names {listing(others)}, which is no feature: --target, --event, --censored, --ignore, "
            "--group, --chosen, --site-column or --sd-suffix names it too. Keep one of the two."
        )
    _refuse_identifiers(table, identifiers)
    groups_of(table)  # for its refusals, as are the next line and `deviations_of` below
    chosen_rows(table)
    for key in table.deviation_columns:
        deviations_of(table, key)


def _refuse_identifiers(table: Table, identifiers: set[str]) -> None:
    """An identifier among the features is left out. In any other role, the run cannot do without it."""
    for name in table.settings.label_columns:
        if name_key(name) in identifiers:
            way_out = "Choose another."
            if table.settings.outcome != "classes":
                way_out += (
                    " If it is a measurement, give it a name that says so, with a word such as value, cost or time."
                )
            raise BadInput(f"The target {name!r} is an identifier, whose values never leave a site. {way_out}")
    for name in table.settings.design_columns:
        if name_key(name) in identifiers:
            raise BadInput(
                f"--weight and --entry cannot use {name!r}, which is an identifier. If it is none, give it a name that "
                "says so, with a word such as weight or time."
            )
    for key in table.deviation_columns.values():
        if key in identifiers:
            name = table.spelling(key)
            raise BadInput(f"The column {name!r} ends in the --sd-suffix, but is an identifier. Use --ignore.")


def _kind(table: Table, key: str) -> ColumnKind:
    if key in table.remarks.derived:  # its cells could be made to depend on one person
        return "numbers" if table.remarks.derived[key].kind == "number" else "text"
    kept, table = table, witnesses(table, key)
    floor = Floor(table.settings.min_category_count)
    if kept.excluded and not kept.filled(key).any() and floor.is_large(table.filled(key).sum()):
        return "empty"
    values = table.floats(key)
    if values is not None:
        distinct = len(np.unique(values[~np.isnan(values)][:_ROWS_JUDGED]))
        if not distinct:
            return "empty"
        return "numbers" if distinct > MOST_CODES else "codes"
    if table.columns[key].dtype.kind == "M":
        return "dates" if table[key].count() else "empty"
    _, texts = table.keys(key)
    with_digits = [text for text in texts if re.search(r"\d", text)]
    if len(with_digits) > MOST_CODES:
        refuse_mixed_units(table, key)
        _refuse_strays(table, key)
    return "text" if texts else "empty"


def _refuse_strays(table: Table, key: str) -> None:
    """One cell such as "about 5" must not quietly turn a column of measurements into categories."""
    column = table[key].dropna()
    for part, parse in (("", cells.numbers), ("date", cells.dates)):
        parsed = parse(column, table.conventions)
        readable = parsed[~np.isnan(parsed)]
        distinct = len(np.unique(readable))
        if distinct <= MOST_CODES:
            continue
        if len(readable) >= _MOSTLY_READABLE * len(column) or distinct >= _MOSTLY_READABLE * column.nunique():
            try:
                numbers_of(table, key, part)
            except BadInput as error:
                way_out = "If they are all codes, pass --categorical COL."
                raise BadInput(f"{error.public} {way_out}", error.private) from None


def _mentioned(settings: Settings) -> dict[str, str]:
    """The option that mentions each column, by the column's key."""
    by_option = {
        "--ignore": settings.ignore,
        "--categorical": settings.categorical,
        "--chosen": () if settings.chosen in ("", LABEL_REASON) else (settings.chosen,),
        "--missing": tuple(parse_rules(settings.missing, ())),
        "--recode": tuple(parse_rules((), settings.recode)),
    }
    return {name_key(name): option for option, names in by_option.items() for name in names if name != EVERY_COLUMN}


def _commonest_names(sites: dict[str, Introduction]) -> dict[str, str]:
    """How most sites spell each column's name, by its key and in the keys' order."""
    spellings: dict[str, Counter[str]] = {}
    for site in sites.values():
        for key, name in site.names.items():
            spellings.setdefault(key, Counter())[name] += 1
    return {key: max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in sorted(spellings, key=natural)}


def _check_options(sites: dict[str, Introduction], settings: Settings, names: dict[str, str]) -> None:
    """Refuse an option that names a column which no site has."""
    held = {key for site in sites.values() for key in site.mentioned}
    for key, option in _mentioned(settings).items():
        if key in held:
            continue
        hint = f" In SITE/COL, the sites are {listing(sites)}." if "/" in key else suggestion(key, names.values())
        cut_short = [name for name in names.values() if name_key(name).startswith((f"{key}=", f"{key}:"))]
        if cut_short and option in ("--missing", "--recode"):
            spelled = re.sub("([=:])", r"\\\1", cut_short[0])
            hint = f" Put a backslash before an = or : that is part of the name, as in '{spelled}'."
        raise BadInput(f"{option} names the column {key!r}, which no site has.{hint}")
    if settings.sd_suffix and not any(site.has_deviations for site in sites.values()):
        raise BadInput(f"--sd-suffix is {settings.sd_suffix!r}, but no column's name ends in it.")


def _as_identifier(key: str, sites: dict[str, Introduction]) -> LeftOut | None:
    """Why a column stays at every site, if it does. One site's finding is enough, but a suspicion must be shared."""
    found = {site.identifiers.get(key) for site in sites.values() if site.kinds.get(key, "empty") != "empty"}
    if "repeated" in found:
        return LeftOut("repeated_identifier")
    return LeftOut("identifier") if "identifier" in found or found == {"suspects"} else None


def _require_everywhere(sites: dict[str, Introduction], names: dict[str, str]) -> None:
    for site_name, site in sites.items():
        absent = [name for key, name in names.items() if key not in site.kinds]
        if absent:
            other = next(other for other in sites if name_key(absent[0]) in sites[other].kinds)
            optional = absent[0] if len(absent) == 1 else json.dumps(absent)
            raise BadInput(
                f"Site {site_name!r} has no column {listing(absent)}, which site {other!r} has. Name the columns "
                "alike at every site, leave them out with --ignore, or let them count as missing where they are absent "
                f"with --set {argument(f'optional-columns={optional}')}."
            )


def _type(key: str, name: str, sites: dict[str, Introduction], is_by_code: bool) -> ColumnKind:
    """One type for a column from its kind at each site. Codes are numbers, unless another site has text."""
    # Where a site's labels only annotate a measurement, the column is one everywhere.
    if is_by_code and any(site.codings[key].form == "scale" and site.kinds[key] != "text" for site in sites.values()):
        return "numbers"
    first_site = {site.kinds[key]: at for at, site in reversed(sites.items()) if site.kinds[key] != "empty"}
    kinds = first_site.keys()
    if not kinds:
        return "empty"
    if kinds <= {"codes", "numbers"}:
        return "numbers"
    if kinds <= {"codes", "text"}:
        return "text"
    if kinds == {"dates"}:
        return "dates"
    where = " and ".join(f"{kind} at site {site!r}" for kind, site in sorted(first_site.items()))
    raise BadInput(f"The column {name!r} holds {where}. Use --missing, --recode, --categorical or --ignore.")


def _unit(name: str, sites: dict[str, Introduction]) -> str:
    """The one unit that the sites write a column in, or nothing."""
    key = name_key(name)
    first_site = {site.units[key]: at for at, site in reversed(sites.items()) if key in site.units}
    if len(first_site) > 1:
        where = " and ".join(f"in {unit!r} at site {site!r}" for unit, site in sorted(first_site.items()))
        raise BadInput(f"The column {name!r} is {where}. Convert it to one unit, spelled alike, or use --ignore.")
    return next(iter(first_site), "")


def _chosen_labels(sites: dict[str, Introduction], by_code: list[str]) -> dict[str, dict[str, str]]:
    coded = set(map(name_key, by_code))
    chosen: dict[str, dict[str, str]] = {}
    for site in sites.values():
        for key, coding in site.codings.items():
            if coding.chosen and key not in coded:
                chosen.setdefault(key, {}).update(coding.chosen)
    return chosen

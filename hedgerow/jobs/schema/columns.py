"""Match the sites' columns by name, and give each a type."""

import json
import re
from collections import Counter
from dataclasses import field

import numpy as np

from hedgerow.data import cells
from hedgerow.data.cells import name_key, natural
from hedgerow.data.flags import may_be_a_flag
from hedgerow.data.left_out import LeftOut
from hedgerow.data.notices import Doubt, are_surely_serial_dates
from hedgerow.data.rows import deviations_of, groups_of, numbers_of, require_columns
from hedgerow.data.rules import EVERY_COLUMN, escaped, parse_rules
from hedgerow.data.table import Table
from hedgerow.data.units import common_unit, refuse_mixed_units
from hedgerow.disclosure.identifiers import Identifiers, certain
from hedgerow.errors import BadInput, listing, suggestion
from hedgerow.formatting import argument
from hedgerow.jobs.inclusion import before_criteria
from hedgerow.jobs.schema.value_labels import Coding, codings_of, goes_by_code, refuse_other_labels
from hedgerow.outcomes import KINDS
from hedgerow.settings import Settings
from hedgerow.storage.records import Floats, record

_FEW_CODES = 12  # a column with more distinct numbers than this holds measurements


@record
class Introduction:
    """All that a site says before any statistic: names, kinds and units, by the name's key.

    A kind is one of empty, identifier, codes, numbers, dates and text. `repeated` names the identifier that ties some
    of the site's rows together, if there is one. `codings` say how the columns stand to their value labels.
    `may_have_flags` says that some column, which it does not name, has one value and blanks.
    """

    names: dict[str, str]
    kinds: dict[str, str]
    mentioned: tuple[str, ...]
    has_deviations: bool
    identifiers: Identifiers
    units: dict[str, str]
    repeated: str = ""
    codings: dict[str, Coding] = field(default_factory=dict)
    may_have_flags: bool = False


@record
class ColumnPlan:
    """Column names as most sites spell them, in order. Those in `by_code` are read without their value labels.

    `chosen` has, by a column's key, the label of each code that `--positive` or `--reference` names.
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


def introduce(table: Table, identifiers: Identifiers, judge_labels: bool = True) -> Introduction:
    """Describe a site's columns, and refuse what it can see by itself to be wrong, its labels only if it is to."""
    settings = table.settings
    require_columns(table, settings.target, "which --target names (a site with no labels needs it empty)")
    _check_used(table)
    private = certain(identifiers)
    _refuse_identifiers(table, private)
    groups_of(table)
    labelled = table if judge_labels else table.take(np.arange(0))
    for target in settings.target:
        KINDS[settings.outcome].check(labelled, target)
    for key in table.deviation_columns:
        deviations_of(table, key)
    forced = set(map(name_key, settings.categorical))
    kinds = {
        key: "identifier" if key in private else "text" if key in forced else _kind(table, key)
        for key in table.features
    }
    if worded := [
        table.deviation_columns[key] for key in table.deviation_columns if kinds.get(key) in ("text", "dates")
    ]:
        raise BadInput(f"The column {listing(worded)} gives standard deviations for a column that is not numeric.")
    names = {key: table.spelling(key) for key in table.features}
    mentioned = tuple(key for key in _mentioned(settings) if key in table or key in table.remarks.site_rules)
    units = {key: unit for key in names if kinds[key] in ("numbers", "codes") and (unit := common_unit(table, key))}
    measured = [] if KINDS[settings.outcome].has_levels else map(name_key, settings.target)
    units |= {key: unit for key in measured if (unit := common_unit(table, key))}
    found = {key: finding for key, finding in identifiers.items() if key in names}
    read = [key for key in names if key not in private]
    _refuse_serial_dates(table, [key for key in read if key not in forced])
    return Introduction(
        names,
        kinds,
        mentioned,
        bool(table.deviation_columns),
        found,
        units,
        codings=codings_of(table, {*read, *map(name_key, [*settings.target, *settings.by])}),
        may_have_flags=any(
            may_be_a_flag(rows, key) for rows in (before_criteria(table), table.whole()) for key in read
        ),
    )


def _refuse_serial_dates(table: Table, keys: list[str]) -> None:
    """A spreadsheet counts its days from 1900, and Stata and SAS from 1960, so the numbers do not give the dates."""
    for kind, key in table.remarks.notices:
        if kind == Doubt.SERIAL_DATES and key in keys and are_surely_serial_dates(table.columns[key]):
            name = table.spelling(key)
            raise BadInput(
                f"The column {name!r} seems to hold dates as serial numbers, such as a spreadsheet's 45292. Format "
                f"them as dates and save the file again, or add --ignore {argument(name)}. If they are plain numbers, "
                f"add --real {argument(escaped(name))}."
            )


def _check_used(table: Table) -> None:
    require_columns(table, used := table.settings.use, "which --use names")
    features = set(table.features)
    if others := [name for name in used if name_key(name) not in features]:
        raise BadInput(
            f"--use names {listing(others)}, which is no feature: --target, --event, --censored, --ignore, "
            "--group, --site-column or --sd-suffix names it too. Keep one of the two."
        )


def _refuse_identifiers(table: Table, identifiers: set[str]) -> None:
    """An identifier among the features is left out. In any other role, the run cannot do without it."""
    if targets := [name for name in table.settings.label_columns if name_key(name) in identifiers]:
        rename = " If it is a measurement, give it a name that says so, with a word such as value, cost or time."
        raise BadInput(
            f"The target {targets[0]!r} is an identifier, whose values never leave a site. Choose another."
            + rename * (table.settings.outcome != "classes")
        )
    if deviations := [table.spelling(key) for key in table.deviation_columns.values() if key in identifiers]:
        raise BadInput(f"The column {deviations[0]!r} ends in the --sd-suffix, but is an identifier. Use --ignore.")


def _kind(table: Table, key: str) -> str:
    if (values := table.floats(key)) is not None:
        return _kind_of_numbers(values[~np.isnan(values)])
    if table.columns[key].dtype.kind == "M":
        return "dates" if table[key].count() else "empty"
    _, held = table.keys(key)
    if sum(bool(re.search(r"\d", value)) for value in held) > _FEW_CODES:
        refuse_mixed_units(table, key)
        _refuse_strays(table, key)
    return "text" if held else "empty"


def _kind_of_numbers(values: Floats) -> str:
    if not len(values):
        return "empty"
    return "numbers" if len(np.unique(values[:10_000])) > _FEW_CODES else "codes"


def _refuse_strays(table: Table, key: str) -> None:
    """One cell such as "about 5" must not quietly turn a column of measurements into categories."""
    column = table[key].dropna()
    for part, parse in (("", cells.numbers), ("date", cells.dates)):
        parsed = parse(column, table.conventions)
        readable = parsed[~np.isnan(parsed)]
        distinct = len(np.unique(readable))
        if distinct > _FEW_CODES and (len(readable) >= 0.8 * len(column) or distinct >= 0.8 * column.nunique()):
            try:
                numbers_of(table, key, part)
            except BadInput as error:
                raise BadInput(
                    f"{error.public} If they are all codes, pass --categorical COL.", error.private
                ) from None


def _mentioned(settings: Settings) -> dict[str, str]:
    """The option that mentions each column, by the column's key."""
    by_option = {
        "--ignore": settings.ignore,
        "--categorical": settings.categorical,
        "--missing": tuple(parse_rules(settings.missing, ())),
        "--recode": tuple(parse_rules((), settings.recode)),
    }
    return {name_key(name): option for option, names in by_option.items() for name in names if name != EVERY_COLUMN}


def plan_columns(sites: dict[str, Introduction], settings: Settings) -> ColumnPlan:
    """Refuse sites whose columns differ, and choose each column's type."""
    spellings: dict[str, Counter[str]] = {}
    for site in sites.values():
        for key, name in site.names.items():
            spellings.setdefault(key, Counter())[name] += 1
    names = {key: max(sorted(spellings[key]), key=spellings[key].__getitem__) for key in sorted(spellings, key=natural)}
    _check_options(sites, settings, names)
    identifiers = {name: reason for key, name in names.items() if (reason := _as_identifier(key, sites))}
    names = {key: name for key, name in names.items() if name not in identifiers}
    for site_name, site in sites.items():
        if absent := [name for key, name in names.items() if key not in site.kinds]:
            holder = next(other for other in sites if name_key(absent[0]) in sites[other].kinds)
            raise BadInput(
                f"Site {site_name!r} has no column {listing(absent)}, which site {holder!r} has. Name the columns "
                "alike at every site, leave them out with --ignore, or let them count as missing where they are absent "
                f"with --set {argument(f'optional-columns={absent[0] if len(absent) == 1 else json.dumps(absent)}')}."
            )
    by_code = columns_by_code(sites, settings, names)
    types = {
        name: _type_by_code(key, name, sites) if name in by_code else _type(name, _kinds(key, sites))
        for key, name in names.items()
    }
    left_out = {name: LeftOut("empty") for name, kind in types.items() if kind == "empty"} | identifiers
    left_out |= dict.fromkeys(settings.ignore, LeftOut("ignored"))
    numbers, dates, text = (tuple(n for n, kind in types.items() if kind == k) for k in ("numbers", "dates", "text"))
    targets = tuple({name_key(name): name for name in settings.target}.values())
    units = {name: unit for name in (*numbers, *targets) if (unit := _unit(name, sites))}
    may_have_flags = any(site.may_have_flags for site in sites.values())
    chosen: dict[str, dict[str, str]] = {}
    for site in sites.values():
        for key, coding in site.codings.items():
            if coding.chosen and key not in map(name_key, by_code):
                chosen.setdefault(key, {}).update(coding.chosen)
    return ColumnPlan(numbers, dates, text, targets, left_out, units, tuple(by_code), may_have_flags, chosen)


def _unit(name: str, sites: dict[str, Introduction]) -> str:
    key = name_key(name)
    at = {site.units[key]: site_name for site_name, site in reversed(sites.items()) if key in site.units}
    if len(at) > 1:
        where = " and ".join(f"in {unit!r} at site {site!r}" for unit, site in sorted(at.items()))
        raise BadInput(f"The column {name!r} is {where}. Convert it to one unit, spelled alike, or use --ignore.")
    return next(iter(at), "")


def _as_identifier(key: str, sites: dict[str, Introduction]) -> LeftOut | None:
    """Why a column stays at every site, or nothing. One site's finding is enough, but a suspicion must be shared."""
    found = {site.identifiers.get(key) for site in sites.values() if site.kinds.get(key, "empty") != "empty"}
    if "repeated" in found:
        return LeftOut("repeated_identifier")
    return LeftOut("identifier") if "identifier" in found or found == {"suspects"} else None


def _check_options(sites: dict[str, Introduction], settings: Settings, names: dict[str, str]) -> None:
    held = {key for site in sites.values() for key in site.mentioned}
    for key, option in _mentioned(settings).items():
        if key not in held:
            hint = f" In SITE/COL, the sites are {listing(sites)}." if "/" in key else suggestion(key, names.values())
            cut = [name for name in names.values() if name_key(name).startswith((f"{key}=", f"{key}:"))]
            if cut and option in ("--missing", "--recode"):
                spelled = re.sub("([=:])", r"\\\1", cut[0])
                hint = f" Put a backslash before an = or : that is part of the name, as in '{spelled}'."
            raise BadInput(f"{option} names the column {key!r}, which no site has.{hint}")
    if settings.sd_suffix and not any(site.has_deviations for site in sites.values()):
        raise BadInput(f"--sd-suffix is {settings.sd_suffix!r}, but no column's name ends in it.")


def columns_by_code(sites: dict[str, Introduction], settings: Settings, names: dict[str, str]) -> list[str]:
    """The columns whose labels give way to their codes. Labels that disagree are refused wherever codes count."""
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


def _kinds(key: str, sites: dict[str, Introduction]) -> dict[str, str]:
    return {at: site.kinds[key] for at, site in sites.items()}


def _type_by_code(key: str, name: str, sites: dict[str, Introduction]) -> str:
    """It is a measurement if some site's labels only annotate it. Otherwise the bare codes are categories too."""
    if any(site.codings[key].form == "scale" and site.kinds[key] != "text" for site in sites.values()):
        return "numbers"
    return _type(name, _kinds(key, sites))


def _type(name: str, kinds: dict[str, str]) -> str:
    seen = set(kinds.values()) - {"empty"}
    if len(seen) <= 1 and "codes" not in seen:
        return seen.pop() if seen else "empty"
    if seen <= {"codes", "numbers"}:
        return "numbers"
    if seen <= {"codes", "text"}:
        return "text"
    at = {kind: site for site, kind in reversed(kinds.items()) if kind != "empty"}
    where = " and ".join(f"{kind} at site {site!r}" for kind, site in sorted(at.items()))
    raise BadInput(f"The column {name!r} holds {where}. Use --missing, --recode, --categorical or --ignore.")

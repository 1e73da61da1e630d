"""From a file's raw columns to typed ones: apply the rules, judge the text, and note what was in doubt."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import Column, name_key, value_key
from hedgerow.data.dates import has_short_years, is_placeholder
from hedgerow.data.erasure import is_erased
from hedgerow.data.expressions import Derivation
from hedgerow.data.labels import Ranks, ValueLabels, ranks_after
from hedgerow.data.notation import Conventions, units_of
from hedgerow.data.notices import FALSIFYING, Doubt, notices_of
from hedgerow.data.read import RawTable, Wanted
from hedgerow.data.rules import (
    EVERY_COLUMN,
    WHOLE_COLUMN,
    Changes,
    Rules,
    apply_rules,
    at_site,
    cells_named,
    needs_spelling,
    parse_real,
    parse_rules,
)
from hedgerow.errors import BadInput, listing
from hedgerow.settings import Settings
from hedgerow.storage.records import Booleans

_ANSWERS = ("YES", "TRUE", "POS", "HIGH", "GOOD", "DEAD", "PASS", "MALE")  # beside these, NA is no answer
NO_GROUP = ('"', "''", "\u3003", "ditto", "-", "--")  # typed where a merged cell would be empty


@dataclass(frozen=True)
class SiteReading:
    """What one site adds to the run's settings for reading its file.

    Attributes
    ----------
    name
        The site's name, which selects the run's rules for `SITE/COL`.
    missing, recode
        The site's own rules.
    conventions
        The site's own conventions, in place of the run's.
    """

    name: str = ""
    missing: tuple[str, ...] = ()
    recode: tuple[str, ...] = ()
    conventions: Conventions | None = None


@dataclass(frozen=True)
class Remarks:
    """What reading a table showed, besides its values. Columns go by their name's key.

    Attributes
    ----------
    notices
        A kind of doubt from `notices.py`, and its column.
    written
        The text of the columns that a model may read otherwise than the file alone suggests: those with
        units, leading zeros, two-digit years or dots.
    site_rules
        The `SITE/COL` of each rule that found its column here.
    absent
        The optional columns that the file lacks, and that were added empty.
    site
        The name of the site whose rules were applied, if any.
    matched
        The old values of the rules that named some cell, as they were typed, and how many cells each named.
    spoiled
        The columns of measurements or dates to which a rule of the run would give a value of another kind.
    ruled_missing
        Which cells are missing by a rule or by the file's declaration, and so are not blank.
    erased
        The columns of which the run's rules leave little.
    labels, codes
        The value labels of the columns that have any, and those columns' codes. The rules have been applied to both.
    ruled_codes
        The labels, as they were, of the codes that a rule for every site named by their code.
    ranks
        The file's own order of a column's levels, where it has one.
    weight_column
        The column by which the file says that its rows are weighted, if any.
    derived, replaced
        The columns that `--derive` made, and those of them that took the place of one of the file's.
    """

    notices: list[tuple[Doubt, str]] = field(default_factory=list)
    written: dict[str, Column] = field(default_factory=dict)
    site_rules: set[str] = field(default_factory=set)
    absent: set[str] = field(default_factory=set)
    site: str = ""
    matched: dict[str, Counter[str]] = field(default_factory=dict)
    spoiled: set[str] = field(default_factory=set)
    ruled_missing: dict[str, Booleans] = field(default_factory=dict)
    erased: set[str] = field(default_factory=set)
    labels: dict[str, ValueLabels] = field(default_factory=dict)
    codes: dict[str, Column] = field(default_factory=dict)
    ruled_codes: dict[str, ValueLabels] = field(default_factory=dict)
    ranks: dict[str, Ranks] = field(default_factory=dict)
    weight_column: str | None = None
    derived: dict[str, Derivation] = field(default_factory=dict)
    replaced: set[str] = field(default_factory=set)

    def forget(self, key: str) -> None:
        """Drop what was noted of a column of the file, whose place a derived one takes."""
        self.replaced.add(key)
        self.notices[:] = [notice for notice in self.notices if notice[1] != key]
        for by_column in (self.written, self.matched, self.ruled_missing, self.labels, self.codes):
            by_column.pop(key, None)


def wanted_columns(settings: Settings, site: SiteReading, words: Collection[str]) -> Wanted:
    """Say which columns the reader must leave as text: the `words`, and those that a rule looks at."""
    steps = rule_steps(settings, site, ())
    everywhere = any(needs_spelling(step.get(EVERY_COLUMN, {})) for step in steps)
    return Wanted(set(map(name_key, words)), {key for step in steps for key in step}, everywhere, settings.ignore)


def harmonise(
    raw: RawTable, settings: Settings, site: SiteReading, words: Collection[str]
) -> tuple[dict[str, Column], Remarks]:
    """Apply the rules to a file's columns, and give each a type.

    Parameters
    ----------
    raw
        The file as it was read. Its columns are taken out of it one by one, to save memory.
    settings
        The run's settings.
    site
        Whose file it is, and that site's own rules.
    words
        The keys of the columns that become categories whatever they hold.

    Returns
    -------
    columns
        Each column by its name's key, as float64, datetime64 or categories.
    remarks
        What else the reading showed.

    Raises
    ------
    BadInput
        If the site's own rules name a column that the file lacks, or a column can be read in two ways.
    """
    names = {name_key(name): name for name in raw.columns}
    steps = rule_steps(settings, site, names)
    own, _, shared = steps
    known = {*names, EVERY_COLUMN}
    unknown = own.keys() - known
    if unknown:
        raise BadInput(f"The site's own rules name the column {listing(sorted(unknown))}, which its file lacks.")
    site_rules = {rule for rule, key in at_site(shared, site.name, names).items() if key in known}
    remarks = Remarks(site_rules=site_rules, site=site.name, weight_column=raw.declared.weight_column)
    targets, ignored = set(map(name_key, settings.target)), set(map(name_key, settings.ignore))
    real = parse_real(settings.real, site.name, names)
    columns = {}
    for key, name in names.items():
        column, conventions = raw.columns.pop(name), raw.conventions
        if name in raw.stored:
            conventions = replace(conventions, decimal_mark="point", shown_mark=None)
        labels, ranks = raw.declared.labels.get(name, ValueLabels()), raw.ranks.get(name, {})
        labels = replace(labels, real={*labels.real, *map(labels.code_of, real.get(key, ()))})
        site_own, for_site, for_all = [step.get(EVERY_COLUMN, {}) | step.get(key, {}) for step in steps]
        reading = _ColumnReading(key, column, labels, ranks, key in words, remarks)
        if site_own:
            reading.apply(site_own, conventions)
        before_the_runs_rules = reading.column
        if for_site:
            reading.apply(for_site, conventions)
        after_its_rules_for_this_site = reading.column
        if for_all:
            remarks.ruled_codes[key] = reading.labels.of_codes([*for_all, *for_all.values()])
            reading.apply(for_all, conventions)
        has_changed = reading.column is not before_the_runs_rules
        if has_changed and is_erased(before_the_runs_rules, after_its_rules_for_this_site, reading.column):
            remarks.erased.add(key)
        if name in raw.declared.unknown:
            reading.keep_missing(raw.declared.unknown[name])
        column = reading.finish()
        doubts = [Doubt.BUSINESS_DAYS] if name in raw.declared.business_days else []
        if key in targets and key in words and _na_may_be_a_class(column):
            doubts.append(Doubt.CLASS_NA)
        given = {*for_site.values(), *for_all.values()} - {""}
        spoiled = None if key in words or labels else _spoiled_by(given, column, conventions)
        if spoiled is not None and spoiled.nunique() > cells.MOST_CODES:
            remarks.spoiled.add(key)
        is_text = key in words or spoiled is not None
        columns[key] = cells.words(column) if is_text else cells.retype(column, conventions)
        if columns[key].dtype.kind == "M":
            placeholders = is_placeholder(columns[key].to_numpy(), conventions)
            if placeholders.any():
                columns[key] = columns[key].mask(placeholders)
                remarks.notices.append((Doubt.NO_DATE, key))
        if key not in ignored:
            settled = FALSIFYING if WHOLE_COLUMN in real.get(key, ()) else ()
            doubts += notices_of(column, columns[key], conventions)
            remarks.notices.extend((kind, key) for kind in doubts if kind not in settled)
            if _spelling_matters(column, columns[key]):
                remarks.written[key] = column
    _add_optional_columns(columns, remarks, settings, words, raw.rows)
    _read_groups(columns, remarks, settings)
    return columns, remarks


def _spoiled_by(given: set[str], column: Column, conventions: Conventions) -> "Column | None":
    """Give a column's other cells, if they are numbers or dates and the values that rules give would make them text.

    It does not ask whether a rule matches a cell. A column's kind would otherwise tell who holds the old value.
    """
    if not given:
        return None
    text = cells.words(column)
    others = text.mask(text.isin(given))
    typed = cells.retype(others, conventions)
    if typed.dtype.kind == "O" or not typed.count():
        return None
    doubtful = [new for new in given if typed.dtype.kind != "f" or not cells.is_number(new)]
    with_given = pd.Series([*others.dropna().unique(), *doubtful], name=column.name, dtype="str")
    return typed if doubtful and cells.retype(with_given, conventions).dtype.kind != typed.dtype.kind else None


def _add_optional_columns(
    columns: dict[str, Column], remarks: Remarks, settings: Settings, words: Collection[str], rows: int
) -> None:
    """Add an empty column for each optional one that the file lacks."""
    for name in settings.optional_columns:
        key = name_key(name)
        if key not in columns:
            remarks.absent.add(key)
            empty = pd.Series(np.full(rows, np.nan), name=name)
            columns[key] = cells.words(empty) if key in words else empty


def _read_groups(columns: dict[str, Column], remarks: Remarks, settings: Settings) -> None:
    """Read the `--group` column, whose empty cells and ditto marks may stand for the group above."""
    if not settings.group or name_key(settings.group) not in columns:
        return
    key = name_key(settings.group)
    columns[key] = cells.words(columns[key], also_missing=NO_GROUP)
    if settings.empty_group == "above":
        columns[key] = columns[key].ffill()
    elif settings.empty_group is None and columns[key].hasnans:
        remarks.notices.append((Doubt.EMPTY_GROUP, key))


def rule_steps(settings: Settings, site: SiteReading, columns: Collection[str]) -> list[Rules]:
    """List the rules in the order in which they apply: the site's own, the run's for that site, and those for all.

    A site's come first, because they bring its cells into the terms that the rules for all sites use.
    """
    shared = parse_rules(settings.missing, settings.recode)
    for_site = {key: shared[rule] for rule, key in at_site(shared, site.name, columns).items()}
    return [parse_rules(site.missing, site.recode), for_site, shared]


@dataclass
class _ColumnReading:
    """One column on its way through the rules, with its labels and its order. It notes what it finds in `remarks`."""

    key: str
    column: Column
    labels: ValueLabels
    ranks: Ranks
    is_words: bool
    remarks: Remarks

    def apply(self, typed: Changes, conventions: Conventions) -> None:
        """Apply one step's rules. They may name labels, while the column holds codes."""
        before, changes = self.column, self.labels.in_codes(typed)
        named = cells_named(before, changes, self.is_words, conventions)
        matched = Counter({old: sum(named[code] for code in self.labels.in_codes({old: ""})) for old in typed})
        self.remarks.matched.setdefault(self.key, Counter()).update(+matched)
        self.column = apply_rules(before, changes, self.is_words, conventions)
        self.ranks = ranks_after(self.ranks, changes)
        if self.labels:  # A new number joins the cells that have it as their code. If none has, it is only a number.
            codes = set(map(value_key, cells.spellings(before).cat.categories))
            numbers = [new for new in changes.values() if cells.is_number(new) and value_key(new) not in codes]
            self.labels = self.labels.without([*changes, *numbers])
        ruled = self.column.isna().to_numpy() & (before.notna().to_numpy() | ("" in changes))
        if ruled.any():
            self.remarks.ruled_missing[self.key] = ruled | self.remarks.ruled_missing.get(self.key, False)

    def keep_missing(self, unknown: Booleans) -> None:
        """Count the cells that the file declares missing as a rule's would be, whatever a rule made of the blanks."""
        self.column = self.column.mask(unknown)
        self.remarks.ruled_missing[self.key] = unknown | self.remarks.ruled_missing.get(self.key, False)

    def finish(self) -> Column:
        """Return the column's cells: its labels if it holds categories, and its codes if it is a measurement."""
        column, labels, ranks = self.column, self.labels, self.ranks
        if labels:
            codes = cells.spellings(column)
            self.remarks.labels[self.key], self.remarks.codes[self.key] = labels, codes
            if self.is_words or not labels.annotate_numbers(codes):
                column, ranks = labels.named(codes), self._ranks_of_labels(codes)
            else:
                labels.refuse_unclear(codes)
                column, ranks = labels.measured(codes), {}
                if column.count() < codes.count():
                    self.remarks.notices.append((Doubt.NO_ANSWER, self.key))
        if ranks:
            self.remarks.ranks[self.key] = ranks
        return column

    def _ranks_of_labels(self, codes: Column) -> Ranks:
        """A label stands where its code does, and a code without one stands by its own value."""
        by_code = self.labels.by_code
        bare = {value_key(code): float(code) for code in codes.cat.categories if cells.is_number(code)}
        named = {value_key(by_code[code]): self.ranks[value_key(code)] for code in reversed(list(by_code))}
        return self.ranks | bare | named


def _spelling_matters(written: Column, typed: Column) -> bool:
    """Whether the text holds what its typed values have lost: dots, short years, leading zeros or units."""
    if written.dtype.kind != "O":
        return False
    texts = pd.Series(written.cat.categories, dtype="str")
    if typed.dtype.kind == "O":
        return bool(texts.str.lower().isin(cells.DOTS).any())
    if typed.dtype.kind == "M":
        return has_short_years(texts)
    return bool(texts.str.match(r"0\d").any() or (units_of(texts) != "").any())


def _na_may_be_a_class(target: Column) -> bool:
    """Whether NA may be a class, as among EMEA and APAC, and not a missing label. Among EU and AS it is refused."""
    if "NA" not in target.cat.categories:
        return False
    codes = cells.words(target).cat.categories
    if len(codes) > 1 and codes.str.fullmatch("[A-Z]{2}").all():
        raise BadInput(
            f"The classes of {target.name!r} are two-letter codes, so its NA may be one of them or a missing label. "
            "Give that class another name with --recode COL:NA=NAME, or else add --missing COL=NA."
        )
    return len(codes) > 1 and bool(codes.str.fullmatch("[A-Z]{2,5}").all()) and not codes.isin(_ANSWERS).any()

"""Read a table under a codebook, so that no row's reading depends on another row and no cell can stop the run.

The usual reader judges a column as a whole, and refuses what it cannot settle. Either would let one row show.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from hedgerow.data import cells, read
from hedgerow.data.cells import Column, name_key, value_key
from hedgerow.data.codebook import Entry
from hedgerow.data.coded_criteria import cell_test
from hedgerow.data.criteria import Criterion
from hedgerow.data.dates import parse_each_date
from hedgerow.data.harmonise import NO_GROUP, Remarks, SiteReading, rule_steps
from hedgerow.data.labels import ValueLabels
from hedgerow.data.notation import Conventions, Texts, parse_each_number
from hedgerow.data.original import header_is_a_row
from hedgerow.data.rules import EVERY_COLUMN, Changes, parse_rules
from hedgerow.data.table import Source, Table
from hedgerow.errors import BadInput, PublicRefusal, listing
from hedgerow.settings import Settings
from hedgerow.storage.records import Booleans, Floats

LONGEST_RULE = 200  # characters in a new value, so that the time to read does not show whether a rule applied
HELD_OUT_SHARE = 0.2  # of the people, whom a private model is scored on and not trained on
_LIKE_A_SLIP = 0.75  # how alike two names must be for one to pass for a slip of the other
_DATE_HINT = " A date such as 03/04/2021 needs date-order, and a spreadsheet's day number is no date."


@dataclass(frozen=True)
class CodedTable(Table):
    """A table of only the columns that a private run reads, with every cell within the codebook or missing.

    Attributes
    ----------
    outside
        By a column's key, which of the source's rows were clipped, or read as missing. It is for the site's own eyes.
    unclipped, entries
        For `--where`: each column before its clipping, and what the codebook says of it.
    """

    outside: dict[str, Booleans] = field(default_factory=dict)
    unclipped: dict[str, Column] = field(default_factory=dict)
    entries: dict[str, Entry] = field(default_factory=dict)

    def meets(self, criterion: Criterion) -> Booleans:
        """Say which rows meet a criterion. A row's answer follows from its own cell alone."""
        key = name_key(criterion.column)
        test = cell_test(criterion, self.entries[key], Conventions.of(self.settings))
        return test(self.unclipped[key])[self.positions]

    def person_weights(self) -> Floats:
        """Give each row's weight. A group's rows share a weight of 1, so a person adds no more than one row can."""
        name = self.settings.group
        if name is None:
            return np.ones(len(self))
        codes = self[name].cat.codes.to_numpy(np.int64)  # letter for letter: 1.1 and 1.10 are two people
        weights = 1 / np.bincount(codes + 1)[codes + 1]
        return np.where(codes < 0, float(self.settings.empty_group == "alone"), weights)

    def held_out(self) -> Booleans:
        """Say which rows are held out of training. One person more or less moves nobody else in or out.

        So a person's lot is a hash of their group or, without one, of their cells. Copies of a row are numbered, or
        all the rows of one kind would be held out together.
        """
        cells = pd.util.hash_pandas_object(pd.DataFrame({key: self[key].array for key in self.columns}), index=False)
        people = cells.to_numpy() + cells.groupby(cells).cumcount().to_numpy(np.uint64)
        if self.settings.group is not None:
            group = self[self.settings.group]
            people = np.where(group.notna(), pd.util.hash_pandas_object(group, index=False), people)
        return np.asarray(pd.util.hash_array(people ^ np.uint64(self.settings.seed)) < HELD_OUT_SHARE * 2.0**64)

    def notes(self) -> list[str]:
        """Say what the site should know of its own cells. These sentences must not leave it."""
        found = []
        for key, outside in self.outside.items():
            count = int(outside[self.positions].sum())
            if count:
                hint = _DATE_HINT if self.columns[key].dtype.kind == "M" else ""
                found.append(
                    f"{count:,} of {len(self):,} cells of {self.spelling(key)!r} are outside the codebook, so clipped "
                    f"or read as missing.{hint}"
                )
        idle = int((self.person_weights() == 0).sum())
        if idle:
            found.append(f"{idle:,} rows have no {self.settings.group!r}, and were left out (see empty-group).")
        return found


def load_coded(source: Source, settings: Settings, entries: Mapping[str, Entry], site: SiteReading) -> CodedTable:
    """Read a file or a DataFrame cell by cell, under a codebook.

    Parameters
    ----------
    source
        A path or a DataFrame.
    settings
        The run's settings. Its `group` column is read too, and no rule applies to that.
    entries
        What the codebook says of each column to read, by its name.
    site
        Whose table it is, and that site's own rules and conventions.

    Raises
    ------
    PublicRefusal
        If the header does not fit the settings.
    BadInput
        If the file is no table with a header.
    """
    names = [*entries, *filter(None, [settings.group])]
    conventions = replace(site.conventions or Conventions.of(settings), by_cell=True)
    wanted = read.Wanted(set(map(name_key, names)), all_spelled=True, ignored=settings.ignore)
    if isinstance(source, pd.DataFrame):
        raw = read.read_frame(source, wanted, conventions)
    else:
        raw = read.read_table(Path(source), settings.columns, wanted, conventions)
        # A run could otherwise test guesses at that row, as column names.
        if not settings.columns and header_is_a_row(list(raw.columns.values())):
            raise BadInput("The first row of the file looks like data and not like column names. Add a header row.")
    held = {name_key(name): column for name, column in raw.columns.items()}
    labelled = {name_key(name): labels for name, labels in raw.declared.labels.items()}
    for name in settings.optional_columns:
        held.setdefault(name_key(name), cells.spellings(pd.Series(np.full(raw.rows, np.nan))))
    absent = [name for name in names if name_key(name) not in held]
    if absent:
        raise PublicRefusal(
            f"There is no column {listing(absent)}, which the run reads. Correct the codebook, or add --ignore or "
            "--set optional-columns."
        )
    _refuse_misspelt(settings, entries, held)
    if settings.target and name_key(settings.chosen) in held:
        raise PublicRefusal(
            f"The column {settings.chosen!r} marks chosen rows, which a private run cannot keep out of its scores. "
            "Delete those rows' labels and that column, or leave out --epsilon."
        )
    if raw.declared.weight_column is not None:  # the file's header says so, and no cell
        raise PublicRefusal("The file weights its cases, and a private run counts every row once. Save it unweighted.")
    steps, positions = rule_steps(settings, site, list(map(name_key, names))), np.arange(raw.rows)
    table = CodedTable(source, settings, {}, positions, raw.conventions, remarks=Remarks(site=site.name))
    for name, entry in entries.items():
        key = name_key(name)
        changes = [step.get(EVERY_COLUMN, {}) | step.get(key, {}) for step in steps]
        labels = labelled.get(key, ValueLabels())
        clipped, whole, outside = _read_column(held[key], entry, changes, labels, raw.conventions)
        table.columns[key], table.outside[key] = clipped.rename(name), outside
        if settings.where:
            table.unclipped[key], table.entries[key] = whole.rename(name), entry
    group = name_key(settings.group or "")
    if group:
        table.columns[group] = cells.words(held[group], also_missing=NO_GROUP)
    return table


def _read_column(
    written: Column, entry: Entry, changes: list[Changes], labels: ValueLabels, conventions: Conventions
) -> tuple[Column, Column, Booleans]:
    """Read a column's cells after the rules' changes: clipped, unclipped, and whether each is outside the codebook."""
    texts, codes = [*written.cat.categories, ""], written.cat.codes.to_numpy()
    for step in changes:
        in_codes = labels.in_codes(step)
        texts, labels = _changed(texts, in_codes), labels.without(in_codes)
    if labels:
        texts = [_unlabelled(text, labels, entry) for text in texts]
    # Each new value is read whether or not a cell takes it, so that no fault can show that one does.
    new_values = [new for step in changes for new in step.values()]
    distinct = _read(pd.Series([*new_values, *texts], dtype="str"), entry, conventions)
    clipped, whole, inside = (each[len(new_values) :].take(codes).reset_index(drop=True) for each in distinct)
    return clipped, whole, ~inside.to_numpy() & ~_blank(texts)[codes]


def _refuse_misspelt(settings: Settings, entries: Mapping[str, Entry], held: Collection[str]) -> None:
    """Refuse an option that misses its column by a slip, which would cost the whole budget. `SITE/COL` is let be."""
    rules, spelled = parse_rules(settings.missing, settings.recode), {name_key(name): name for name in entries}
    if any(len(new) > LONGEST_RULE for changes in rules.values() for new in changes.values()):
        raise PublicRefusal(f"In a private run, a new value of --recode has at most {LONGEST_RULE} characters.")
    for key in {*map(name_key, settings.ignore), *rules} - {EVERY_COLUMN, *held}:
        near = get_close_matches(key, spelled, n=1, cutoff=_LIKE_A_SLIP)
        if near and "/" not in key:
            raise PublicRefusal(
                f"There is no column {key!r}, which an option names. Did you mean {spelled[near[0]]!r}?"
            )


def refuse_recoding_outside(settings: Settings, entries: Mapping[str, Entry]) -> None:
    """Refuse a `--recode` whose new value the codebook does not allow, so that its cells would count as missing."""
    rules = parse_rules((), settings.recode)
    for name, entry in entries.items():
        for new in filter(None, set(rules.get(name_key(name), {}).values())):
            value = _read(pd.Series([new], dtype="str"), entry, Conventions.of(settings))[0]
            if value.isna().all() and new.lower() not in cells.MISSING_MARKERS:
                allowed = f"one of {listing(entry.categories)}" if entry.categories else f"a {entry.type}"
                raise BadInput(f"--recode gives {name!r} the value {new!r}, and the codebook needs {allowed}.")


def _blank(texts: list[str]) -> Booleans:
    return np.array([text.lower() in cells.MISSING_MARKERS for text in texts])


def _changed(texts: list[str], changes: Changes) -> list[str]:
    """A rule that spells a cell letter for letter comes before one that names its value."""
    if not changes:
        return texts
    by_value = {value_key(old): new for old, new in changes.items()}
    unnamed = np.where(_blank(texts), changes.get("", ""), np.array(texts, dtype=object))
    return [changes.get(text, by_value.get(value_key(text), rest)) for text, rest in zip(texts, unnamed, strict=True)]


def _unlabelled(code: str, labels: ValueLabels, entry: Entry) -> str:
    """A cell of a column with value labels, in the codebook's terms. Its categories may be labels or codes."""
    if entry.type != "category":
        return labels.number_in(code, entry.range or (-np.inf, np.inf))
    label = labels.label_of(code)
    return label if value_key(label) in entry.keys or not labels.is_only_code(code) else code


def _read(texts: Texts, entry: Entry, conventions: Conventions) -> tuple[Column, Column, Column]:
    """Each distinct cell's value, with and without clipping, and whether the codebook holds it as it is."""
    if entry.type == "category":
        places = {key: place for place, key in enumerate(entry.keys)}
        codes = np.array([places.get(value_key(text), -1) for text in texts])
        column = pd.Series(pd.Categorical.from_codes(codes, pd.Index(entry.categories, dtype="str")))
        return column, column, pd.Series(codes >= 0)
    low, high = entry.range or (-np.inf, np.inf)
    if entry.type == "number":
        numbers = pd.Series(parse_each_number(texts, entry.unit, conventions, (low, high)))
        return numbers.clip(low, high), numbers, numbers.between(low, high)
    days = pd.Series(parse_each_date(texts, conventions.date_order, high))
    clipped, whole = ((each * 86_400).round().astype("M8[s]") for each in (days.clip(low, high), days))
    return clipped, whole, days.between(low, high)

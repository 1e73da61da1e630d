"""The graph's inputs: a file's columns, under the saved `--missing` and `--recode`. It mirrors `data/harmonise.py`.

A column is an input of numbers where numbers can say all that the model reads in it, and otherwise one of text.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hedgerow.data.cells import DOTS, is_number, name_key, padding, value_key
from hedgerow.data.dates import EARLIEST, LATEST, days_from_1970, days_of
from hedgerow.data.encoding import MISSING, OTHER
from hedgerow.data.flags import BLANK
from hedgerow.data.harmonise import SiteReading, rule_steps
from hedgerow.data.rules import EVERY_COLUMN, Changes, needs_spelling
from hedgerow.export import text
from hedgerow.export.graph import Graph, Tensor, Text, refusal, where
from hedgerow.models.model import Model

_FIGURE = re.compile(r"[-+\u2212]?[\d.,' ]*\d([eE][-+]?\d+)?")
_FORMS = {
    "numbers": "numbers such as 12.5",
    "dates": "dates such as 2024-01-31 or 2024-01-31 08:30:00",
    "categories": "categories",
    "any": "cells for --derive, with numbers such as 12.5 and dates such as 2024-01-31",
}


@dataclass(frozen=True)
class Column:
    """One input, after the rules.

    Attributes
    ----------
    name
        The input's name.
    form
        What the schema knows it to hold: `numbers`, `dates`, `categories` or, if only `--derive` reads it, `any`.
    cells
        Its numbers or its texts.
    ruled_missing
        Which texts a rule made missing. They are not blank.
    has_placeholders
        Whether a date such as 9999-12-31 is missing.
    """

    name: str
    form: str
    cells: Tensor
    ruled_missing: Tensor | None = None
    has_placeholders: bool = True

    def is_missing(self) -> Tensor:
        """Mark the cells that hold nothing."""
        return self.numbers().is_nan() if self.form in ("numbers", "dates") else text.is_missing(self.cells)

    def numbers(self, part: str = "date", strict: bool = True) -> Tensor:
        """Read the cells as numbers, or as a `part` of dates. If `strict`, any other cell stops the runtime."""
        if self.cells.dtype is not Text:
            return self.cells.unless(self.cells.op("IsInf"), f"The column {self.name!r} holds an infinite number")
        values = read = text.numbers(self.cells)
        if self.form != "numbers":
            parts = text.date_parts(self.cells)
            first, last = days_from_1970(np.array([EARLIEST, LATEST]))
            is_real = (parts["date"] >= first) & (parts["date"] < last)
            dates = where(is_real, parts[part], np.nan) if self.has_placeholders else parts[part]
            values = dates if self.form == "dates" else values.filled(dates)
            read = parts["date"] if self.form == "dates" else read.filled(parts["date"])
        if not strict:
            return values
        wanted = _FORMS.get(self.form if self.form != "categories" else "any")
        return values.unless(read.is_nan() & ~text.is_missing(self.cells), f"The column {self.name!r} takes {wanted}")

    def codes(self, levels: Sequence[str]) -> Tensor:
        """Give each cell's place among the value keys `levels`, or MISSING or OTHER, as `codes_of` does."""
        codes, is_missing = self.cells.graph.constant(OTHER, np.int64), self.is_missing()
        for place, level in enumerate(levels):
            if value_key(level) == level:
                codes = where(text.has_key(self.cells, level), place, codes)
        codes = where(is_missing, MISSING, codes)
        if BLANK in levels:
            is_blank = is_missing if self.ruled_missing is None else is_missing & ~self.ruled_missing
            codes = where(is_blank, levels.index(BLANK), codes)
        for place, level in enumerate(levels):
            if level in DOTS:  # which a model of release 0.1.0 may have learned as a category
                codes = where(text.is_one_of(self.cells, [level], any_case=True), place, codes)
        return codes


def column_of(graph: Graph, model: Model, name: str) -> Column:
    """Declare one of the file's columns as an input, and apply the model's rules to it."""
    key, schema, site = name_key(name), model.schema, model.config.get("site")
    forms = {name_key(each.column): "dates" if each.part else "numbers" for each in schema.numeric}
    forms |= {name_key(each.name): "categories" for each in schema.categorical}
    form = forms.get(key, "any")
    rules = rule_steps(model.settings, SiteReading(**site) if site else SiteReading(), forms)
    steps = [step.get(EVERY_COLUMN, {}) | step.get(key, {}) for step in rules]
    unit = (schema.units or {}).get(name)
    description = _FORMS[form] + (", with 5% as 0.05" if unit == "%" else f", in {unit}" if unit else "")

    if form == "numbers" and not _needs_text(name, steps, [step.get(key, {}) for step in rules]):
        numbers = graph.input(name, np.float64, description)
        for changes in steps:
            numbers = _ruled_numbers(numbers, changes)
        return Column(name, form, numbers)
    cells, ruled_missing = graph.input(name, Text, description), None
    for changes in filter(None, steps):
        before, cells = cells, _ruled_texts(cells, changes, coded=form != "numbers")
        emptied = text.is_one_of(cells, [""]) & (~text.is_one_of(before, [""]) | ("" in changes))
        ruled_missing = emptied if ruled_missing is None else ruled_missing | emptied
    return Column(name, form, cells, ruled_missing, "release-0.2" not in model.reading_rules)


def _needs_text(name: str, steps: list[Changes], own_steps: list[Changes]) -> bool:
    """Whether a rule for a column of numbers names a spelling, such as `> 89` or 007, that no number can carry."""
    figures = {old: "" for changes in steps for old in changes if _FIGURE.fullmatch(old)}
    for old in figures:
        if not is_number(value_key(old)):
            way_out = "Write that number without a separator of thousands, and train again."
            raise refusal(f"the rule that names {old!r} in the column {name!r}", way_out)
    values = [value for changes in own_steps for pair in changes.items() for value in pair]
    return needs_spelling(figures) or any(value and not is_number(value) for value in values)


def _ruled_numbers(numbers: Tensor, changes: Changes) -> Tensor:
    """Make all changes at once, so that swapping two values works."""
    ruled = numbers
    for old, new in changes.items():
        if not old or is_number(old):
            ruled = where(numbers.equals(float(old)) if old else numbers.is_nan(), float(new or "nan"), ruled)
    return ruled


def _ruled_texts(cells: Tensor, changes: Changes, coded: bool) -> Tensor:
    """A rule holds for its very spelling, and for the others of its key unless it is padded or another rule differs."""
    ruled = where(text.is_missing(cells), changes[""], cells) if changes.get("") else cells
    keys = {old: value_key(old) for old in changes if old and not padding(old, coded)}
    for old, key in keys.items():
        if len({changes[other] for other in keys if keys[other] == key}) > 1:
            continue
        day = re.sub("[ t]00:00(:00)?$", "", key)
        endings = ("", " 00:00", " 00:00:00", "t00:00", "t00:00:00")
        for spelling in [key] if days_of(day) is None else [day + ending for ending in endings]:
            ruled = where(text.has_key(cells, spelling), changes[old], ruled)
    for old in filter(None, changes):
        ruled = where(text.is_one_of(cells, [old]), changes[old], ruled)
    return ruled

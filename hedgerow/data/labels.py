"""Value labels, as Stata, SPSS and SAS keep them: names for some or all of a column's codes.

Labels on all the codes make categories. A few labels among many numbers only annotate a measurement.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from hedgerow.data import cells
from hedgerow.data.cells import Column, is_number, value_key
from hedgerow.errors import BadInput
from hedgerow.formatting import argument
from hedgerow.storage.records import Floats

Ranks = dict[str, float]  # by a level's value key: where the file's own order puts it

_NO_ANSWER = re.compile(
    r"\b(refus\w*|declin\w*|do(es)? ?n.?t know|unknown|missing|inapplicable|skip(ped)?|prefer not|can.?n?o?t say"
    r"|not (known|sure|applicable|available|asked|answered|recorded|stated|reported|measured|done|ascertained"
    r"|assessed|collected|specified|in universe)|no (answer|response|data|information)|n/a|dk|niu|iap"
    r"|keine angabe|wei(ss|ß) nicht|unbekannt|ne sai[st] pas|inconnu|no sabe|desconocido)\b|^(na|\?|\.)$",
    re.IGNORECASE,
)
_USUAL_MISSING_CODE = re.compile(r"[89]|9+[5-9]|88+|77+")
_BARE_VALUES_FOR_EACH_LABEL = 2  # with more than so many, the labels are the exceptions


@dataclass(frozen=True)
class ValueLabels:
    """A column's labels. It is false if there are none.

    Attributes
    ----------
    by_code
        The label of each code, which is spelled as a cell would be.
    real
        The codes that the user declares to be real values of a measurement, whatever their labels say.

    Examples
    --------
    >>> labels = ValueLabels({"1": "Yes", "9": "Declined"})
    >>> labels.code_of("declined"), labels.code_of("2"), labels.label_of("1")
    ('9', '2', 'Yes')
    """

    by_code: Mapping[str, str] = field(default_factory=dict)
    real: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.by_code)

    def label_of(self, code: str) -> str:
        """A code's label, or the code itself if it has none."""
        return self.by_code.get(code, code)

    def code_of(self, text: str) -> str:
        """The first code that has this label, or the text itself if it is no label."""
        return self._codes_named(text)[0]

    def is_only_code(self, code: str) -> bool:
        """Whether a code can stand for its own cells, which it cannot if it is also a label."""
        return value_key(code) not in self._by_label

    def in_codes(self, changes: Mapping[str, str]) -> dict[str, str]:
        """A column's rules with codes in place of labels. What is both a label and a code is taken as the label."""
        if not self:
            return dict(changes)
        changed = {code: new for old, new in changes.items() for code in self._codes_named(old)}
        kept = self.without(changed)
        return {code: new if is_number(new) else kept.code_of(new) for code, new in changed.items()}

    def without(self, codes: Collection[str]) -> "ValueLabels":
        """The labels of the other codes. A code that a rule changes loses its label, which no longer fits it."""
        keys = set(map(value_key, codes))
        kept = {code: label for code, label in self.by_code.items() if value_key(code) not in keys}
        return replace(self, by_code=kept)

    def named(self, codes: Column) -> Column:
        """A column of codes as text, with each label in place of its code."""
        text = cells.spellings(codes).cat
        names = np.array([*map(self.label_of, text.categories), ""], dtype=object)
        return cells.spellings(pd.Series(names[text.codes], name=codes.name, dtype="str"))

    def measured(self, codes: Column) -> Column:
        """A column of codes without those whose label, such as Refused, says that there is no value."""
        return cells.words(codes, also_missing=self.no_answers)

    def number_in(self, code: str, limits: tuple[float, float]) -> str:
        """One cell of a column that is known to hold numbers, by itself. A labelled code beyond `limits` is none."""
        if code not in self.by_code:
            return code
        if is_number(self.by_code[code]) or not is_number(code):
            return self.by_code[code]
        return code if code not in self.no_answers and limits[0] <= float(code) <= limits[1] else ""

    def annotate_numbers(self, codes: Column) -> bool:
        """Whether the column is a measurement or a scale, of which only some values have labels.

        >>> ends = ValueLabels({"1": "never", "5": "always"})
        >>> ends.annotate_numbers(pd.Series([1, 2, 4])), ends.annotate_numbers(pd.Series([1, 5, 6]))
        (True, False)
        """
        if not all(map(is_number, [*self.by_code, *cells.words(codes).cat.categories])):
            return False
        bare = self._bare(codes)
        named = np.array([float(code) for code in self.by_code if code not in self.no_answers])
        if not len(named):
            return True
        if len(named) == 1:
            return len(bare) > 1
        return len(bare) > _BARE_VALUES_FOR_EACH_LABEL * len(named) or _anchor_a_scale(named, bare)

    def refuse_unclear(self, codes: Column) -> None:
        """Refuse a measurement in which a labelled code stands apart, and its label does not say what it is."""
        bare = self._bare(codes)
        held = [code for code in self.measured(codes).cat.categories if code in self.by_code]
        for code in held if len(bare) else ():
            if code not in self.real and self._stands_apart(code, bare):
                name = str(codes.name)
                raise BadInput(
                    f"The column {name!r} holds measurements, and a code with a value label that stands apart from "
                    f"them. If it means that there is no value, add --missing {argument(f'{name}=CODE')}. If it is "
                    f"a real value, add --real {argument(f'{name}=CODE')}.",
                    f"The code is {code}, and its label is {self.by_code[code]!r}.",
                )

    def ranks(self) -> Ranks:
        """The order of the codes."""
        codes = list(self.by_code)
        if all(map(is_number, codes)):
            return {value_key(code): float(code) for code in codes}
        return ranks_of([codes[place] for place in cells.in_order(codes)])

    @cached_property
    def no_answers(self) -> tuple[str, ...]:
        """The codes whose label says that there is no value."""
        return tuple(code for code, label in self.by_code.items() if _NO_ANSWER.search(label) and code not in self.real)

    @cached_property
    def _by_label(self) -> dict[str, list[str]]:
        codes: dict[str, list[str]] = {}
        for code, label in self.by_code.items():
            codes.setdefault(value_key(label), []).append(code)
        return codes

    def _codes_named(self, text: str) -> list[str]:
        return self._by_label.get(value_key(text), [text])

    def _bare(self, codes: Column) -> Floats:
        """The distinct numbers that have no label, in order."""
        return np.unique([float(code) for code in cells.words(codes).cat.categories if code not in self.by_code])

    def _stands_apart(self, code: str, bare: Floats) -> bool:
        value, low, high = float(code), bare[0], bare[-1]
        states_its_value = code in re.findall(r"-?\d+(?:\.\d+)?", self.by_code[code])  # as "85 and over" does
        if low < value < high or states_its_value:
            return False
        edge = low if value < low else high
        others = [float(other) for other in self.by_code]
        is_behind_another = any(min(edge, value) < other < max(edge, value) for other in others)
        gap = abs(value - edge)
        is_usual_code = gap > 1 and _USUAL_MISSING_CODE.fullmatch(code) is not None
        is_far = gap > max(high - low, 1) and value not in (0, 1) and not min(others) < low <= high < value <= 10
        return bool(is_behind_another or is_usual_code or is_far or value < 0 <= low)


def _anchor_a_scale(named: Floats, bare: Floats) -> bool:
    """Whether the unlabelled values lie between the lowest label and a later one, as 2 to 6 between 1 and 7."""
    if not len(bare) or not named.min() < bare[0] <= bare[-1] < named.max():
        return False
    low, high = named[named < bare[0]].max(), named[named > bare[-1]].min()
    anchors = np.count_nonzero((low <= named) & (named <= high))
    starts_the_codes = not ((named >= 0) & (named < low)).any()
    is_one_stray = len(bare) == 1 and (high - low > 2 or len(named) > 2)
    return bool(starts_the_codes and anchors <= len(bare) + 1 and not is_one_stray)


def ranks_of(levels: Collection[object]) -> Ranks:
    """The ranks of levels that are listed in their order."""
    return {value_key(cells.spell(level)): float(place) for place, level in enumerate(levels)}


def ranks_after(ranks: Ranks, changes: Mapping[str, str]) -> Ranks:
    """The order once rules have changed some levels. A new word takes the place of the first level that it replaces.

    >>> ranks_after({"low": 0, "mid": 1, "high": 2}, {"high": "raised", "mid": "raised"})
    {'low': 0, 'raised': 1}
    """
    new_keys = {value_key(old): value_key(new) for old, new in changes.items()}
    after = {key: rank for key, rank in ranks.items() if key not in new_keys}
    for key in sorted(ranks.keys() & new_keys.keys(), key=ranks.__getitem__):
        if new := new_keys[key]:
            after.setdefault(new, float(new) if is_number(new) else ranks[key])
    return after

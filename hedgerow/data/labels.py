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
    r"\b(refus\w*|declined|declines? to|do(es)? ?n.?t know|unknown|missing|inapplicable|skip(ped)?|prefer not"
    r"|can.?n?o?t say|not (known|sure|applicable|available|asked|answered|recorded|stated|reported|measured|done"
    r"|ascertained|assessed|collected|specified|in universe)|no (answer|data|information)|n/a|dk|niu|iap"
    r"|keine angabe|wei(ss|ß) nicht|unbekannt|ne sai[st] pas|inconnu|no sabe|desconocido)\b|^(na|\?|\.)$",
    re.IGNORECASE,
)
_JOINING_WORDS = re.compile(r"\b(or|and|to|answer|say|state|value|data)\b|[\W\d_]", re.IGNORECASE)
_NO_RESPONSE = re.compile(r"\bno response\b", re.IGNORECASE)  # to a question, or to pain or treatment
_DENIAL = re.compile(r"\b(no|none|never|not|without) ((?!or )\w+ )?(missing|skipped|refus\w*|declined)", re.IGNORECASE)
_NONE_AT_ALL = re.compile(r"(no|none|never|not at all|nothing|absent|zero)\b", re.IGNORECASE)
_LONGEST_SCALE = 10  # steps between the labelled ends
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

    def of_codes(self, texts: Collection[str]) -> "ValueLabels":
        """The labels of those `texts` that are codes, and no labels themselves."""
        keys = {value_key(text) for text in texts if self.is_only_code(text)}
        return self.without([code for code in self.by_code if value_key(code) not in keys])

    def named(self, codes: Column) -> Column:
        """A column of codes as text, with each label in place of its code."""
        text = cells.spellings(codes).cat
        names = np.array([*map(self.label_of, text.categories), ""], dtype=object)
        return cells.spellings(pd.Series(names[text.codes], name=codes.name, dtype="str"))

    def measured(self, codes: Column) -> Column:
        """A whole column of codes without those whose label, such as Refused, says that there is no value.

        Such a code is refused if it lies within or next to the values, since it may be one of them.
        """
        held = cells.words(codes).cat.categories
        values = [float(code) for code in {*held, *self.by_code} - {*self.no_answers} if is_number(code)]
        for code in self.no_answers:
            if values and code in held and is_number(code) and not self._is_off_the_scale(code, values):
                raise self._unclear(codes, code, "lies among or next to them, though its label may say otherwise")
        return cells.words(codes, also_missing=self.no_answers)

    def number_in(self, code: str, limits: tuple[float, float]) -> str:
        """One cell of a column that is known to hold numbers, by itself. A labelled code beyond `limits` is none."""
        if code not in self.by_code:
            return code
        if is_number(self.by_code[code]) or not is_number(code):
            return self.by_code[code]
        is_usual_code = float(code) < 0 or _USUAL_MISSING_CODE.fullmatch(code) is not None
        is_no_answer = code in self.no_answers and (is_usual_code or _says_only_no_answer(self.by_code[code]))
        return code if not is_no_answer and limits[0] <= float(code) <= limits[1] else ""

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
        return len(bare) > _BARE_VALUES_FOR_EACH_LABEL * len(named) or _anchor_a_scale(named, bare, self._has_true_zero)

    def refuse_unclear(self, codes: Column) -> None:
        """Refuse a measurement in which a labelled code stands apart, and its label does not say what it is."""
        bare = self._bare(codes)
        held = [code for code in self.measured(codes).cat.categories if code in self.by_code]
        for code in held if len(bare) else ():
            if code not in self.real and self._stands_apart(code, bare):
                raise self._unclear(codes, code, "stands apart from them")

    def ranks(self) -> Ranks:
        """The order of the codes."""
        codes = list(self.by_code)
        if all(map(is_number, codes)):
            return {value_key(code): float(code) for code in codes}
        return ranks_of([codes[place] for place in cells.in_order(codes)])

    @cached_property
    def no_answers(self) -> tuple[str, ...]:
        """The codes whose label says, or may say, that there is no value."""
        hinted = [code for code, label in self.by_code.items() if hints_at_no_answer(label) and code not in self.real]
        points = [float(code) for code in self.by_code if code not in hinted and is_number(code)]

        def is_low_end(code: str) -> bool:
            """As No response is at 1, where the next label is Obeys commands at 6."""
            if code not in ("0", "1") or _says_only_no_answer(self.by_code[code]):
                return False
            return 1 < min(points, default=0) - float(code) <= _LONGEST_SCALE

        return tuple(code for code in hinted if not is_low_end(code))

    @cached_property
    def _has_true_zero(self) -> bool:
        """Whether 0 is labelled as none of something, as No pain is, and so belongs to the scale."""
        return "0" not in self.no_answers and _NONE_AT_ALL.match(self.by_code.get("0", "")) is not None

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

    def _unclear(self, codes: Column, code: str, place: str) -> BadInput:
        name = str(codes.name)
        missing, real = (f"{option} {argument(f'{name}=CODE')}" for option in ("--missing", "--real"))
        return BadInput(
            f"The column {name!r} holds measurements, and a code with a value label that {place}. If it means that "
            f"there is no value, add {missing}. If it is a real value, add {real}.",
            f"The code is {code}, and its label is {self.by_code[code]!r}.",
        )

    def _is_off_the_scale(self, code: str, values: Collection[float]) -> bool:
        """A label that leaves no doubt needs only a gap before its code, or a label that ends the scale."""
        value, low, high = float(code), min(values), max(values)
        if low <= value <= high:
            return False
        edge = low if value < low else high
        is_clear_of_it = abs(value - edge) > 1 or cells.spell(edge) in self.by_code
        return _is_far(code, low, high) or (is_clear_of_it and _says_only_no_answer(self.by_code[code]))

    def _stands_apart(self, code: str, bare: Floats) -> bool:
        value, low, high = float(code), bare[0], bare[-1]
        states_its_value = code in re.findall(r"-?\d+(?:\.\d+)?", self.by_code[code])  # as "85 and over" does
        if low < value < high or states_its_value or (value == 0 and self._has_true_zero):
            return False
        edge = low if value < low else high
        others = [float(other) for other in self.by_code]
        is_behind_another = any(min(edge, value) < other < max(edge, value) for other in others)
        ends_a_short_scale = min(others) < low <= high < value <= _LONGEST_SCALE
        return bool(is_behind_another or _is_far(code, low, high, ends_a_short_scale))


def hints_at_no_answer(label: str) -> bool:
    """Whether it has such a word as missing, and does not deny it as No missing teeth does."""
    return bool(_NO_ANSWER.search(_DENIAL.sub("", label)) or _NO_RESPONSE.search(label))


def _says_only_no_answer(label: str) -> bool:
    """Whether it has no other word, as Refused or unknown has not, and All teeth missing has."""
    return not _JOINING_WORDS.sub("", _NO_ANSWER.sub("", label))


def _is_far(code: str, low: float, high: float, may_end_a_scale: bool = False) -> bool:
    """Whether a code outside the values' range is one such as 99 or -1, or lies further off than they are wide."""
    value = float(code)
    gap = max(low - value, value - high)
    is_usual_code = gap > 1 and _USUAL_MISSING_CODE.fullmatch(code) is not None
    is_distant = gap > max(high - low, 1) and value not in (0, 1) and not may_end_a_scale
    return bool(is_usual_code or is_distant or value < 0 <= low)


def _anchor_a_scale(named: Floats, bare: Floats, has_true_zero: bool) -> bool:
    """Whether the unlabelled values lie between the first labels and a later one, as 2 to 6 between 1 and 7."""
    if not len(bare) or not named.min() < bare[0] <= bare[-1] < named.max():
        return False
    low, high = named[named < bare[0]].max(), named[named > bare[-1]].min()
    anchors = np.count_nonzero((low <= named) & (named <= high))
    first = 1 if has_true_zero else 0
    starts_the_codes = not ((named >= first) & (named < low)).any()
    alternates = anchors > 2 and len(bare) >= len(named)
    is_one_stray = len(bare) == 1 and (high - low > 2 or len(named) > 2)
    return bool((starts_the_codes or alternates) and anchors <= len(bare) + 1 and not is_one_stray)


def ranks_of(levels: Collection[object]) -> Ranks:
    """The ranks of levels that are listed in their order."""
    return {value_key(cells.spell(level)): float(place) for place, level in enumerate(levels)}


def ranks_after(ranks: Ranks, changes: Mapping[str, str]) -> Ranks:
    """Reorder the levels once rules have changed some. A new word takes the place of the first that it replaces.

    >>> ranks_after({"low": 0, "mid": 1, "high": 2}, {"high": "raised", "mid": "raised"})
    {'low': 0, 'raised': 1}
    """
    new_keys = {value_key(old): value_key(new) for old, new in changes.items()}
    after = {key: rank for key, rank in ranks.items() if key not in new_keys}
    for key in sorted(ranks.keys() & new_keys.keys(), key=ranks.__getitem__):
        new = new_keys[key]
        if new:
            after.setdefault(new, float(new) if is_number(new) else ranks[key])
    return after

"""Find the columns that name people or records, from a site's own file and before anything is sent.

One site's finding takes a column from the whole network, so each test asks for more than chance could give, and none
judges by values alone when it has few of them.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from hedgerow.data.cells import MOST_CODES, Column, name_key, retype
from hedgerow.data.copies import agreement
from hedgerow.data.original import columns_without_rules, own_names, plain_numbers
from hedgerow.data.table import Table
from hedgerow.errors import BadInput
from hedgerow.storage.records import AnyArray, Floats, Integers

# An identifier is `repeated` if some rows share a value. A site `suspects` a column that is named like an identifier
# if it has too few rows to tell.
Finding = Literal["identifier", "repeated", "suspects"]
Identifiers = dict[str, Finding]

_ROWS_IF_REPEATED = 1.02  # for each value. Fewer are rows that were entered twice.
_MOSTLY_NUMBERS = 0.8  # of a column's values. The rest are then slips, and do not make it text.
_ROWS_OF_A_KEY = 4  # for each value of a column such as `visit_id`. With more, it names wards or the like.
_LEAST_NAMED = 20  # distinct values that confirm a name such as `visit_id`
_LEAST_VALUES = 30  # and those that may speak without a name
_MOST_VISITS = 20  # rows for each value, on average
_EXPECTED_TIES = 12  # a measurement escapes so many once in 160,000 times
_ROWS_OF_A_COUNTER = 1.01  # for each value, which allows for a row entered twice
_SHORT_SERIAL, _LONG_SERIAL = 5, 6  # digits. The first needs rows that agree, and the second speaks for itself.
_ROWS_OF_A_LONG_SERIAL = 6  # for each value
_EVEN_SPREAD = 0.26  # the least deviation, as a share of the range, of numbers that lie evenly (0.29)
_LEAST_PAIRS = 20  # of rows with one value, before their agreement counts
_NEARLY_ALL = 0.95  # which allows for slips of typing
_TOO_ALIKE = 0.7  # a column on which two strangers agree so often is no witness
_TWIN_CORRELATION = 0.8  # by rank. A column of numbers that follows another so closely only repeats it.
_AGREEMENT_BY_CHANCE = 0.1  # of two strangers, on all the columns on which a value's rows agree
_MOST_PAIRS = 5000  # more would only take longer

# The nouns for a person, and for a number that is issued to one. `jobs/patients.py` reads names by the same ones.
PERSON = "(patient|pat|pt|subject|subj|participant|person|customer|client|member|user|employee|student)"
NUMBER = "(id|identifier|no|nr|num|number)"
_CERTAIN = re.compile(
    rf"(^| )(mrn|ssn|uuid|guid|usubjid)$|^(unique ?)?(p?id|identifier)$|^(unique ?)?{PERSON} ?(id|identifier|name)$"
    rf"|^(nhs|passport|social security|medical record|national insurance) ?{NUMBER}$"
)
_PERSONAL = re.compile(
    rf"^{PERSON}( ?({NUMBER}|code|key))?$|^((first|last|full|given|family|sur|fore) ?)?name$"
    rf"|(^| )((tele)?phone|mobile|tel|fax|e ?mail|iban)( ?({NUMBER}|address))?$"
)
_KEY = re.compile(r"(^| )id$|^id ")
_COUNTER = re.compile(r"^(index|row|unnamed \d+)$|(^| )(no|nr|number)$")
_MEASURE = re.compile(
    r"(^| )(age|year|month|week|day|hour|minute|second|date|time|timestamp|epoch|duration|price|cost|amount|income"
    r"|salary|wage|revenue|sale|balance|value|total|count|population|area|size|byte|weight|height|score|rank)s?( |$)"
)
# Some counts of a laboratory have six digits or more, which by their values alone may as well have been issued.
_ASSAY = re.compile(
    r"(^| )(plts?|plat|platelets?|thrombocytes?|wbc|leu[ck]ocytes?|rbc|erythrocytes?|neutrophils?|lymphocytes?"
    r"|reticulocytes?|viral ?load|vl|rna|copies|cfu|tit(er|re)|b?hcg|afp|ferritin|dose|concentration|volume)\d*( |$)"
)
_OF_A_SPECIMEN = re.compile(rf"(^| )({NUMBER}|code|barcode|key|ref|serial|sample|specimen|accession|lot|donor)( |$)")


def find_identifiers(table: Table, declared: Collection[str] = ()) -> Identifiers:
    """Find the identifiers among all of a file's columns, whatever role, name or cells the run gives them.

    Parameters
    ----------
    table
        A site's table. A file that a simulation deals out is judged whole.
    declared
        The columns that the site itself lists as identifiers.

    Returns
    -------
    dict
        What was found of each such column, by its name's key.
    """
    header, listed = own_names(table), set(map(name_key, declared))
    columns = {key: _as_read(column, table) for key, column in columns_without_rules(table).items()}
    found: Identifiers = {}
    settings = table.settings
    as_numbers = set(map(name_key, settings.use)) - set(map(name_key, [*settings.categorical, *settings.by]))
    in_memory = isinstance(table.source, pd.DataFrame)
    for key, values in columns.items():
        name = (header or {}).get(key, table.spelling(key))  # an optional column may not be in the header
        words = _words(name)
        named = "yes" if name_key(name) in listed else _by_name(words, values)
        measure = header is not None and _names_a_measure(words, values)  # a name that the run gave excuses nothing
        # An estimator's matrix has no names, and its caller has already chosen its numbers as features.
        in_matrix = in_memory and re.fullmatch(r"x\d+", name) and values.numbers is not None
        others = (other for other in columns.values() if other is not values)
        if named == "yes" or (not (measure or in_matrix) and _by_values(values, others, key in as_numbers)):
            found[key] = "repeated" if values.rows > _ROWS_IF_REPEATED * values.distinct else "identifier"
        elif named == "perhaps":
            found[key] = "suspects"
    return found


def certain(found: Identifiers) -> set[str]:
    """Return the columns that are identifiers whatever other sites hold."""
    return {key for key, finding in found.items() if finding != "suspects"}


@dataclass
class _DistinctValues:
    """A column's distinct values, alike whether it was read as text or as numbers."""

    column: Column

    @cached_property
    def cells(self) -> AnyArray:
        """A number for each row, equal where the cells are, and NaN where one is missing."""
        if self.column.dtype.kind == "f":
            return self.column.to_numpy()
        codes = pd.factorize(self.column)[0]
        return np.where(codes < 0, np.nan, codes)

    @cached_property
    def counts(self) -> "pd.Series[int]":
        """Rows by value, without what stands for an unknown one: 0, -9 or a word, far commoner than the next value."""
        counts = self.column.value_counts()
        counts = counts.iloc[: np.count_nonzero(counts.to_numpy())]
        return counts.iloc[1:] if len(counts) > MOST_CODES and counts.iloc[0] > 2 * counts.iloc[1] else counts

    @cached_property
    def rows(self) -> int:
        return int(self.counts.to_numpy().sum())

    @property
    def distinct(self) -> int:
        return len(self.counts)

    @cached_property
    def numbers(self) -> Floats | None:
        """The distinct numbers in order, unless the column is text."""
        numbers = plain_numbers(self.counts.index)
        numbers = np.unique(numbers[np.isfinite(numbers)])
        return numbers if len(numbers) >= max(1, _MOSTLY_NUMBERS * self.distinct) else None

    @property
    def measured(self) -> bool:
        """Whether it holds dates or fractions, which number nobody."""
        if self.column.dtype.kind == "M" or (self.column.dtype.kind == "f" and (self.cells[:100] % 1 > 0).any()):
            return True
        return self.numbers is not None and bool((self.numbers % 1).any())


def _as_read(column: Column, table: Table) -> _DistinctValues:
    """Type a column that was left as text because the run does not use it, or its dates would pass for names."""
    values = _DistinctValues(column)
    if column.dtype.kind != "O" or values.distinct < _LEAST_NAMED or values.numbers is not None:
        return values
    try:
        conventions = replace(table.conventions, date_order="day-first")  # either order serves
        return _DistinctValues(retype(column, conventions))
    except BadInput:  # its dates disagree, or its decimal mark is open
        return values


def _words(name: str) -> str:
    """A name as lower-case words.

    >>> _words("PatientID"), _words("case_no.")
    ('patient id', 'case no')
    """
    return " ".join(re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())).strip()


def _names_a_measure(words: str, values: _DistinctValues) -> bool:
    is_assay = _ASSAY.search(words) and not _OF_A_SPECIMEN.search(words) and values.numbers is not None
    return bool(_MEASURE.search(words) or is_assay)


def _by_name(words: str, values: _DistinctValues) -> Literal["yes", "perhaps", "no"]:
    """Judge a column by its name. Dates and fractions are never identifiers.

    A name such as `mrn` decides alone. But `phone` may hold yes or no, and `ward_id` a few codes, so other names need
    many values, each in few rows: a person's may repeat over visits, an `id` a little, and a row's number not at all.
    Where the values are too few to bear the name out, the answer is `perhaps`.
    """
    if not any(name.search(words) for name in (_CERTAIN, _PERSONAL, _KEY, _COUNTER)) or values.measured:
        return "no"
    rows, distinct = values.rows, values.distinct
    if _CERTAIN.search(words):
        return "yes"
    if _PERSONAL.search(words):
        if distinct > MOST_CODES and rows <= 5 * _MOST_VISITS * distinct:
            return "yes"
        return "perhaps" if distinct > 2 and rows <= _ROWS_OF_A_KEY * distinct else "no"
    if not 0 < rows <= (_ROWS_OF_A_KEY if _KEY.search(words) else 1) * distinct:
        return "no"
    return "yes" if distinct >= _LEAST_NAMED else "perhaps"


def _by_values(values: _DistinctValues, others: Iterator[_DistinctValues], is_asked_for: bool) -> bool:
    """Judge a column by its values alone, if they are many, whole and each in few rows.

    It is an identifier in three cases. Its numbers fill their range without the ties that measurements would have. Or
    they are long serial numbers. Or its values could have been issued, as text can, and the rows that share one agree
    on other columns as one person's do.

    Negative numbers and times are never identifiers. In a column that `is_asked_for` as numbers, multiples of one
    step, as doses are, do not count as issued.
    """
    if values.measured or values.distinct < _LEAST_VALUES or values.rows > _MOST_VISITS * values.distinct:
        return False
    numbers = values.numbers
    if numbers is None:
        return _rows_agree(values, others)
    if numbers[0] < 0 or _are_times(numbers):
        return False
    digits, crowded = _serial_digits(numbers), _are_crowded(numbers)
    is_a_counter = crowded and values.rows <= _ROWS_OF_A_COUNTER * values.distinct and _ties_missing(values)
    is_a_long_serial = digits >= _LONG_SERIAL and values.rows <= _ROWS_OF_A_LONG_SERIAL * values.distinct
    if is_a_counter or is_a_long_serial:
        return True
    is_a_multiple = is_asked_for and crowded and _step(numbers) > 1
    may_be_issued = digits >= _SHORT_SERIAL or (crowded and not is_a_multiple)
    return may_be_issued and _rows_agree(values, others)


def _step(numbers: Floats) -> int:
    return int(np.gcd.reduce(np.diff(numbers).astype(np.int64)))


def _expected_ties(numbers: Floats) -> float:
    """The fewest pairs of equal values that so many draws from this range would give, on average."""
    if numbers[-1] >= 2**53:
        return 0
    return float(len(numbers) ** 2 / (2 * (np.ptp(numbers) / _step(numbers) + 1)))


def _are_crowded(numbers: Floats) -> bool:
    """Whether so many numbers lie in so short a range that measurements would surely have ties."""
    return _expected_ties(numbers) >= _EXPECTED_TIES


def _ties_missing(values: _DistinctValues) -> bool:
    """Whether a column has far fewer ties than measurements would, as a counter has."""
    assert values.numbers is not None
    return 10 * (values.rows - values.distinct) <= _expected_ties(values.numbers) - _EXPECTED_TIES


def _serial_digits(numbers: Floats) -> int:
    """The width of numbers that look issued rather than measured, or 0.

    They have one width and are not rounded. Short ones also lie evenly over their range, where measurements bunch: the
    standard deviation of an even spread is 0.29 of its range.
    """
    digits = len(f"{numbers[-1]:.0f}")
    if len(f"{numbers[0]:.0f}") != digits or (digits < 16 and (numbers % 10 == 0).mean() > 0.5):
        return 0
    return digits if digits >= 9 or numbers.std() >= _EVEN_SPREAD * np.ptp(numbers) else 0


def _are_times(numbers: Floats) -> bool:
    """Unix times from 1990 to 2040, in seconds or their thousandth parts, or dates such as 20240131."""
    if any(6.3e8 * unit <= numbers[0] and numbers[-1] <= 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9)):
        # Nine digits alone are more often a national number than a time before 2001.
        return bool(numbers[-1] >= 1e9)
    days = numbers // 10.0 ** (len(f"{numbers[-1]:.0f}") - 8)
    valid = (days >= 19e6) & (days < 21e6) & (days // 100 % 100 <= 12) & (days % 100 <= 31)
    return bool(numbers[0] >= 1e7 and valid.all())


def _rows_agree(values: _DistinctValues, others: Iterator[_DistinctValues]) -> bool:
    """Whether rows with one value agree on other columns far more than chance, as a person's visits do on age and sex.

    A category also fixes its own description and its parent category. So its twins do not count, one coarser column
    is not enough, and no value may be far commoner than the rest.
    """
    if values.counts.iloc[0] > max(MOST_CODES, 5 * values.rows / values.distinct):
        return False
    first, second = _pairs(values)
    if len(first) < _LEAST_PAIRS:
        return False
    witnesses, chance, together = 0, 1.0, np.zeros(len(first), np.int64)
    fewest_shared = np.inf
    for other in others:
        ours, theirs = other.cells[first], other.cells[second]
        known = ~np.isnan(ours + theirs)
        if known.sum() < _LEAST_PAIRS or (ours[known] == theirs[known]).mean() < _NEARLY_ALL:
            continue
        by_chance = agreement(ours[known])
        if by_chance >= _TOO_ALIKE or _is_twin(values, other):
            continue
        split_values = len(np.unique(values.cells[first][known & (ours != theirs)]))
        fewest_shared = min(fewest_shared, split_values / (1 - by_chance))
        # A column that only repeats earlier ones, as an arm's name repeats its code, is no further witness.
        together = pd.factorize(together * (len(first) + 1) + pd.factorize(ours)[0] + 1)[0]
        jointly = agreement(together)
        if jointly < chance:
            chance = jointly
            witnesses += 2 if other.numbers is not None and other.distinct > MOST_CODES else 1
    return witnesses >= 2 and chance <= _AGREEMENT_BY_CHANCE and not _shared_as_measured(values, fewest_shared)


def _shared_as_measured(values: _DistinctValues, shared: float) -> bool:
    """Whether so many values are `shared` by different people as a measurement's would be, such as a birth weight."""
    numbers = values.numbers
    return numbers is not None and _are_crowded(numbers) and 3 * shared >= _expected_ties(numbers)


def _pairs(values: _DistinctValues) -> tuple[Integers, Integers]:
    """Pairs of rows that hold the same value, drawn without regard to the file's order."""
    codes = values.cells
    rows = np.random.default_rng(0).permutation(np.flatnonzero(values.column.isin(values.counts.index)))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    alike = np.flatnonzero(codes[rows[:-1]] == codes[rows[1:]])[:_MOST_PAIRS]
    return rows[alike], rows[alike + 1]


def _is_twin(values: _DistinctValues, other: _DistinctValues) -> bool:
    """Whether the other column only says the same again: as a label for each value, or as a number that follows it."""
    if other.numbers is None:
        return other.distinct >= _NEARLY_ALL * values.distinct
    if values.numbers is None:
        return False
    pair = pd.DataFrame({place: plain_numbers(each.column) for place, each in enumerate((values, other))})
    pair = pair[values.column.isin(values.counts.index).to_numpy()]  # a dose follows its days, but not under placebo
    return bool(abs(pair.corr("spearman").to_numpy()[0, 1]) > _TWIN_CORRELATION)

"""Refuse a table whose rows are not what a job takes them for: each one case, and each followed up from time zero.

`--group` makes the answer right where a patient's rows are follow-ups of their own, such as of two eyes. Pieces of
one follow-up need `--entry` too. Nothing helps copies of it, or different endpoints. Each site judges its own rows, and
sends no figure of them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from hedgerow.data.cells import MOST_CODES, Column, name_key
from hedgerow.data.copies import agreement
from hedgerow.data.original import columns_without_rules, own_names, plain_numbers
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing
from hedgerow.formatting import argument
from hedgerow.jobs.patients import has_one_row_a_patient, known_values, letters, names_people
from hedgerow.outcomes.survival.reading import read_entries, read_follow_up, status_column, words_of
from hedgerow.storage.records import Booleans, Floats, Integers

_START = re.compile(r"t?(start|begin|entry)(time|day|days|week|month|year|age)?|(time|day|age)(start|entry|0|1)|t0")
# CDISC's codes and numbers say by definition what a row's value measures, and so do the names that follow.
ENDPOINT_NAMES = (
    re.compile(r"paramcd|([a-z]{2})?testcd"),
    re.compile(r"paramn"),
    re.compile(r"(param|parameter|endpoint|analyte)(code|name|type)?|(lb|vs|eg|qs)test"),
)
# These name an endpoint only if they vary within a patient. Otherwise they may be a feature, such as a test's maker.
_PERHAPS_ENDPOINT = re.compile(r"(measure|variable)(code|name|type)?|labtest|test(code|name)|etype|outcometype")
_ANSWERS = {"yes", "no", "y", "n", "true", "false"}
_WEIGHTS = re.compile(
    r"_(freq|weight)_|_freq|s?ip[tc]?w"
    r"|[fp]weights?|(freq|frequency|case|sampl(e|ing)|survey|svy|design|ip[tc]?w)[ _.]?(weights?|wg?ts?)",
    re.IGNORECASE,
)
_PLAINLY_A_FREQUENCY = re.compile(r"n|counts?|freq|frequency|(f|freq|frequency|case)(weights?|wg?ts?)")
# The next three are searched for in a name's words.
_CASES = "(patients|pts|people|persons|subjects|participants|customers|cases|records|obs|rows)"
_FREQUENCY = re.compile(
    rf"\b(counts?|cnt|freq|frequency|anzahl|effectif)\b|^nn?\b|^((n|no|num|number)( of)? ?)?{_CASES}$"
)
_FREQUENCY_OR_MEASUREMENT = re.compile(r"^(weights?|w|wts?|wgt|size|total|num|number)$")
_DERIVED = re.compile(r"\b(percent(age)?|pct|prop(ortion)?|share|rate|mean|cum\w*)\b|^(x|index|rownames|unnamed|)$")
_FEW_CASES = 3  # a frequency may be so low, and may vary by this factor, while an adult's weight does neither
_FULL_TABLE = 0.75  # of the combinations of levels, by which a table that is too small for chance shows itself
_LEAST_CELLS = 8  # of such a table, if its other columns might be the measurements of a few patients
_DISTINCT_BY_CHANCE = 1e-4
_NEARLY_ALL = 0.9  # of the rows fit a layout, since real files have slips
_DISTINCT_JOINS = 5  # so many different times at which one row ends and the next starts are no coincidence
_TELLING_GROUPS = 20  # with an event each, before a pattern in their events is taken for the file's layout
_ORDERED_PAIRS = 30  # a treatment that cuts the hazard to a fifth puts so many in one order once in 240 times
_ONE_ROW = "Give each patient one row, with the whole follow-up and the values at its start."


def check_rows(table: Table, identifier: str, draws_curves: bool = False) -> None:
    """Refuse case weights, and several rows for a patient unless grouping them makes the answer right.

    Parameters
    ----------
    table
        The site's rows that meet `--where`.
    identifier
        The identifier that repeats among them, or nothing.
    draws_curves
        Whether the job is `describe`, whose intervals and log-rank test make no allowance for groups.

    Raises
    ------
    BadInput
        With the layout that was found, and the way out.
    """
    settings = table.settings
    if settings.weight is None:
        _refuse_weights(table, has_people=bool(identifier or settings.group) or has_one_row_a_patient(table))
    ties = [name for name in dict.fromkeys([identifier, settings.group]) if name and name in table]
    ties = [name for name in ties if not table.is_real(name)]
    _refuse_named_endpoints(table, ties, draws_curves)
    if settings.outcome != "survival" or not all(name in table for name in settings.label_columns):
        return
    for target in settings.target:
        if not ties and not (settings.entry and settings.group):
            _FollowUps(table, target, "").refuse_pieces()
        for name in ties:
            _FollowUps(table, target, name).check(draws_curves)


def _refuse_weights(table: Table, has_people: bool) -> None:
    """Refuse weights that the file declares, that are named as such, or that count the rows of an aggregated table.

    A target or an offset is no weight. Rows that name a patient or a group are no aggregated table.
    """
    settings = table.settings
    taken = set(map(name_key, (*settings.label_columns, *settings.design_columns, *settings.offsets)))
    names = [table.spelling(key) for key in table.columns if key not in taken]

    def has_effect(name: str) -> bool:
        return not table.is_real(name) and not (name in table and (plain_numbers(table[name]) == 1).all())

    declared = filter(None, [table.weight_column, *filter(_WEIGHTS.fullmatch, names)])
    causes = {name: f"The file weights its cases by {name!r}" for name in declared if has_effect(name)}
    vague = [] if has_people else [name for name in names if _may_count_cases(name) and has_effect(name)]
    if not any(table.is_real(name) for name in names if _may_count_cases(name)):  # one settles it for its relatives
        for name in _frequencies_among(table, vague):
            causes[name] = (
                f"The file has one row for each combination of its categories, so {name!r} seems to count its cases"
            )
    for name, cause in causes.items():
        raise BadInput(
            f"{cause}, and this run would count every row once. For describe or --method glm, add --weight "
            f"{argument(name)}, with --set weights=frequency if it counts like rows. Other methods need a row for each "
            f"case, without that column. If the rows are to count once all the same, add --real {argument(name)}."
        )


def shows_frequencies(table: Table) -> bool:
    """Say whether the site's own file shows that the run's `--weight` counts cases, whatever the run has asked.

    It does if it declares that column, names it as a frequency, or is an aggregated table with that column's counts.
    """
    key = name_key(table.settings.weight or "")
    name = (own_names(table) or {}).get(key)
    if name is None or key in table.remarks.derived:
        return False
    if not np.array_equal(plain_numbers(columns_without_rules(table)[key]), plain_numbers(table.whole()[key]), True):
        return False
    if name_key(table.weight_column or "") == name_key(name) or _PLAINLY_A_FREQUENCY.fullmatch(letters(name)):
        return True
    return _may_count_cases(name) and any(_frequencies_among(table, [table.spelling(key)]))


def _may_count_cases(name: str) -> bool:
    return bool(_FREQUENCY.search(words_of(name)) or _FREQUENCY_OR_MEASUREMENT.search(words_of(name)))


def _frequencies_among(table: Table, names: list[str]) -> Iterator[str]:
    """Find which of these columns hold the frequencies of an aggregated table. The whole file is judged, without rules.

    Patients often agree in a few columns of categories, and the rows of such a table never do. A designed experiment
    has no twins either, but it needs no outcome to tell its rows apart.
    """
    if not names or not _possible_factors(table.columns):  # a rule can only join levels
        return
    columns = columns_without_rules(table)
    labels = set(map(name_key, table.settings.label_columns))
    for factors in _possible_factors(columns):
        features = [codes for key, codes in factors.items() if key not in labels]
        if _has_twins(list(factors.values())) or (labels and not _has_twins(features)):
            continue
        has_few_levels = all(codes.max() < MOST_CODES for codes in factors.values())
        is_beyond_doubt = has_few_levels and bool(labels) and _would_repeat(list(factors.values()), np.inf)
        for name in names:
            values = plain_numbers(columns[name_key(name)])
            if not (values >= 0).all():
                continue
            is_unlike_a_weight = values.min() <= _FEW_CASES or (
                has_few_levels and values.max() >= _FEW_CASES * values.min()
            )
            is_whole = not (values % 1).any()
            # Frequencies may be weighted, but fractions under a name such as `wbc_count` are a measurement.
            is_named = bool(_FREQUENCY.search(words_of(name))) and (is_whole or " " not in words_of(name))
            if is_named or (is_whole and (is_unlike_a_weight or is_beyond_doubt)):
                yield name


def _possible_factors(columns: dict[str, Column]) -> list[dict[str, Integers]]:
    """The sets of columns, as codes, by which a table may have been aggregated, since patients would share them.

    One leaves out only the counts and what is named as derived from them. The other leaves out all varied numbers.
    """
    factors, few_valued = {}, {}
    for key, column in columns.items():
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        name, is_varied = str(column.name), len(levels) > len(codes) / 2
        is_numbers = not np.isnan(plain_numbers(levels[:MOST_CODES])).all()
        if (
            len(levels) < 2
            or (is_numbers and _may_count_cases(name))
            or (is_varied and _DERIVED.search(words_of(name)))
        ):
            continue
        factors[key] = codes
        if not (is_varied and is_numbers):
            few_valued[key] = codes
    rows = len(next(iter(columns.values())))
    sets = [factors, few_valued] if rows >= _LEAST_CELLS and len(few_valued) < len(factors) else [factors]
    return [each for each in sets if _would_repeat(list(each.values()), _FULL_TABLE)]


def _has_twins(factors: list[Integers]) -> bool:
    return not factors or bool(pd.DataFrame(dict(enumerate(factors))).duplicated().any())


def _would_repeat(factors: list[Integers], share: float) -> bool:
    """Whether so many patients would surely share a combination of levels, or the rows fill a `share` of them all."""
    if len(factors) < 2:
        return False
    rows = len(factors[0])
    distinct = {codes.tobytes(): codes for codes in factors}.values()  # a code and its label are one factor
    two_agree = np.prod([agreement(codes) for codes in distinct])
    all_differ = np.prod(np.maximum(1 - two_agree * np.arange(rows), 0))
    return bool(all_differ < _DISTINCT_BY_CHANCE or rows * two_agree >= share)


def _group_codes(table: Table, name: str) -> Integers:
    """A number for each row's group, or -1."""
    return np.asarray(pd.factorize(known_values(table, name).take(table.positions))[0])


def _numbers_the_rows(table: Table, key: str, groups: Integers) -> bool:
    """Whether a column of a few levels has each at most once in a group, as the endpoint of stacked rows does."""
    levels, keys = table.keys(key)
    pairs = pd.DataFrame({"group": groups, "level": levels})[(groups >= 0) & (levels >= 0)]
    several = pairs[pairs["group"].duplicated(keep=False)]
    return 1 < len(keys) <= MOST_CODES and len(several) > 0 and not several.duplicated().any()


def _varies_within(table: Table, key: str, groups: Integers) -> bool:
    """Whether a group has several of a column's levels. Many different numbers are a measurement, and no levels."""
    levels, keys = table.keys(key)
    if table.floats(key) is not None and len(keys) > MOST_CODES:
        return False
    pairs = pd.DataFrame({"group": groups, "level": levels})[(groups >= 0) & (levels >= 0)]
    return bool(pairs.drop_duplicates()["group"].duplicated().any())


def _stacked(table: Table, key: str) -> BadInput:
    name = table.spelling(key)
    return BadInput(
        f"The file has several kinds of row, one for each endpoint in {name!r}, which would be mixed into one. Choose "
        f"an endpoint with --where {argument(f'{name}=VALUE')}. If they are rows of one endpoint, add "
        f"--real {argument(name)}.",
        f"It holds {listing(table[key].dropna().unique())}.",
    )


def endpoint_columns(table: Table, names: re.Pattern[str]) -> list[str]:
    """The keys of the columns that have one of these names, and are no labels."""
    labels = set(map(name_key, table.settings.label_columns))
    return sorted(key for key in table.columns if key not in labels and names.fullmatch(letters(key)))


def _holds_names(table: Table, key: str) -> bool:
    levels = table.keys(key)[1]
    return bool(np.isnan(plain_numbers(pd.Index(levels))).any()) and not _ANSWERS.issuperset(levels)


def _refuse_named_endpoints(table: Table, ties: list[str], describes: bool) -> None:
    """Refuse stacked endpoints. To have their column as a feature is no help: each other effect is still a blend."""
    settings = table.settings
    codes, numbers, words = (endpoint_columns(table, names) for names in ENDPOINT_NAMES)
    # A column of numbers, or of yes and no, that is called `endpoint` is more often an outcome. And if each patient has
    # one row, nothing is stacked.
    worded = [key for key in words if _holds_names(table, key) and not has_one_row_a_patient(table)]
    stacked = [key for key in (*codes, *numbers, *worded) if len(table.keys(key)[1]) > 1]
    for name in ties:
        groups = _group_codes(table, name)
        perhaps = (*words, *endpoint_columns(table, _PERHAPS_ENDPOINT))
        stacked += [key for key in perhaps if _varies_within(table, key, groups)]
        # A log of events has types too, but there they repeat.
        logged = endpoint_columns(table, re.compile("eventtype"))
        stacked += [key for key in logged if _numbers_the_rows(table, key, groups)]
    described_apart = set(map(name_key, settings.by)) if describes and settings.outcome != "survival" else set()
    # One column settles it for all, as a file has both a code and a name for its endpoints.
    if stacked and not any(key in described_apart or table.is_real(key) for key in stacked):
        raise _stacked(table, stacked[0])


@dataclass(frozen=True)
class _FollowUps:
    """The rows that have a time in `target`, in the groups of the column `group`, if there is one."""

    table: Table
    target: str
    group: str

    def check(self, draws_curves: bool) -> None:
        if not len(self._pairs[0]) or self._are_start_stop_rows():
            return
        self.refuse_pieces()
        self._refuse_visits()
        self._refuse_ordered_endpoints()
        if not names_people(self.group):
            return
        column = argument(self.group)
        cause = (
            f"The file has several rows with a follow-up time for one {self.group!r}, and each would count as a "
            f"patient. {_ONE_ROW} --where can choose it."
        )
        if draws_curves:
            raise BadInput(
                f"{cause} For curves of the rows, whose intervals and log-rank test take them as independent, add "
                f"--group {column} --real {column}."
            )
        if self.table.settings.group is None:
            raise BadInput(
                f"{cause} If each row is a follow-up of its own from time zero, such as of one eye, add "
                f"--group {column}."
            )

    def _are_start_stop_rows(self) -> bool:
        """Whether `--entry` makes each group's rows the pieces of one follow-up, so that none is at risk twice."""
        entries, (earlier, later) = read_entries(self.table, self.target), self._pairs
        return entries is not None and bool(np.mean(entries[later] >= self._times[earlier]) >= _NEARLY_ALL)

    def refuse_pieces(self) -> None:
        """Refuse rows that start where the one before stopped. Without groups, only a column so named is tried."""
        earlier, later = self._pairs
        for key in self._other_columns:
            named = bool(_START.fullmatch(letters(key))) or key == name_key(self.table.settings.entry or "")
            if not named and not self.group:
                continue
            starts = plain_numbers(self.table[key])[later]
            going_on = (starts > 0) & (starts < self._times[later])
            joins = going_on & np.isclose(starts, self._times[earlier])
            candidates = len(later) if self.group and not named else going_on.sum()
            least = 1 if named and self.group else _DISTINCT_JOINS
            if len(np.unique(starts[joins])) >= least and joins.sum() >= _NEARLY_ALL * candidates:
                start, group = self.table.spelling(key), argument(self.group) if self.group else "COL"
                raise BadInput(
                    f"The file has several rows for a patient, each from a start in {start!r} to a stop in "
                    f"{self.target!r}. For describe or --method glm, name the start and the patient with --entry "
                    f"{argument(start)} --group {group}. Other methods follow every row from time zero. {_ONE_ROW}"
                )

    def _refuse_visits(self) -> None:
        """Refuse a row for each visit, whether all repeat the patient's follow-up or only the last can end it."""
        earlier, later = self._pairs
        times, events = self._times, self._events
        ended = events[later] | events[earlier]
        copies = ended & (times[earlier] == times[later]) & (events[earlier] == events[later])
        repeats = self._count_groups(later[copies]) >= _TELLING_GROUPS and copies.sum() >= _NEARLY_ALL * ended.sum()
        advances = times[earlier] < times[later]
        ends_last = self._count_groups(later[advances & events[later]]) >= _TELLING_GROUPS and not events[earlier].any()
        if repeats or ends_last:
            evidence = "they repeat one time and event" if repeats else "only the last ever has the event"
            raise BadInput(
                f"The file has several rows for each {self.group!r}, and {evidence}, as the visits of one follow-up "
                f"do. --group does not make up for that. {_ONE_ROW} If each row is a follow-up of its own from time "
                f"zero, add --group {argument(self.group)} --real {argument(self.group)}."
            )

    def _refuse_ordered_endpoints(self) -> None:
        """Refuse a column whose levels never swap their order in time, as relapse and death do not."""
        earlier, later = self._pairs
        advances = self._times[earlier] < self._times[later]
        if self._count_groups(later[advances]) < _ORDERED_PAIRS:
            return
        for key in self._other_columns:
            if self.table[key].nunique() <= MOST_CODES and _numbers_the_rows(self.table, key, self._groups):
                levels = self.table.keys(key)[0]
                steps = set(zip(levels[earlier[advances]], levels[later[advances]], strict=True))
                swaps = any((second, first) in steps for first, second in steps)
                if not swaps and not self.table.is_real(key):
                    raise _stacked(self.table, key)

    @cached_property
    def _follow_up(self) -> tuple[Floats, Floats]:
        return read_follow_up(self.table, self.target, status_column(self.table, self.target))

    @property
    def _times(self) -> Floats:
        return self._follow_up[0]

    @property
    def _events(self) -> Booleans:
        return np.asarray(self._follow_up[1] == 1)

    @cached_property
    def _groups(self) -> Integers:
        return _group_codes(self.table, self.group) if self.group else np.zeros(len(self.table), np.int64)

    @cached_property
    def _pairs(self) -> tuple[Integers, Integers]:
        """Each row and the next of its group in time or, without groups, the next in the file."""
        rows = np.flatnonzero(~np.isnan(self._times) & (self._groups >= 0))
        if self.group:
            rows = rows[np.lexsort((self._events[rows], self._times[rows], self._groups[rows]))]
        together = self._groups[rows[:-1]] == self._groups[rows[1:]]
        return rows[:-1][together], rows[1:][together]

    @property
    def _other_columns(self) -> list[str]:
        taken = {name_key(name) for name in (*self.table.settings.label_columns, self.group)}
        return [key for key, column in self.table.columns.items() if key not in taken and column.dtype.kind != "M"]

    def _count_groups(self, rows: Integers) -> int:
        return len(np.unique(self._groups[rows]))

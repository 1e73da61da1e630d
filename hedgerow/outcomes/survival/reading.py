"""Read a follow-up: a column of times, and the *status* column that says how each ended."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import gammaln

from hedgerow.data.cells import in_order, name_key
from hedgerow.data.rows import codes_of, require_columns
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, listing
from hedgerow.formatting import argument
from hedgerow.outcomes.regression import read_numbers, refuse_rows
from hedgerow.storage.records import Booleans, Floats, Integers

NO, YES = ("0", "no", "n", "false", "f"), ("1", "yes", "y", "true", "t")
# These say what happened, so they mean the same under --event and --censored. The numbered ones are cBioPortal's.
EVENT_WORDS = ("event", "dead", "died", "death", "deceased", "expired", "1:deceased")
CENSORED_WORDS = ("censored", "censor", "no event", "alive", "living", "survived", "lost to follow-up", "0:living")

# Each is searched for in the words of a column's name.
_CENSORING_NAME = re.compile(r"cnsr|censor|censur|zensi|cens\b|\b(alive|living|survived|survivor|event ?free)\b")
_EVENT_NAME = re.compile(r"\b(event(?! ?free)|dead|died|death|deceased|(un|no[nt]? ?)censored|not alive)\b")
_DEATH_OR_NEGATION = re.compile(r"\b(dead|died|(un|no[nt]? ?)censored|not alive)\b")
_DATE_NAME = re.compile(r"date\b|\b(dt|year|yr)\b")
_EARLIEST_YEAR = 1900  # a spreadsheet's, SAS's and Stata's numbers for the dates of a study lie above it too
_MOST_ADVISED = 6  # a column with more values than this is no status
_CHANCE = 1e-4  # so that up to 49 sites, whose times are missing at random, are refused in under 1 study in 200


def status_column(table: Table, name: str) -> str:
    """The column that `--event` or `--censored` names for the follow-up time `name`."""
    settings = table.settings
    return settings.status_columns[list(map(name_key, settings.target)).index(name_key(name))]


def read_follow_up(table: Table, name: str, status: str) -> tuple[Floats, Floats]:
    """Each row's time, or NaN if it is unlabelled, and 1 if the event ended it or else 0.

    Parameters
    ----------
    table
        Its settings say whether a yes in the status column marks the event or a censored row.
    name, status
        The columns of the time and of the status.

    Raises
    ------
    BadInput
        If a time is a date or negative, if a status cannot be read, if a time lacks its status, or if the rows that
        lack a time are mostly those of one status.
    """
    option = table.settings.status_option
    require_columns(table, [status], f"which {option} names")
    name, status = table.spelling(name), table.spelling(status)
    if table.columns[name_key(name)].dtype.kind == "M":
        raise BadInput(_dates_for_times(name))
    times, given = read_numbers(table, name), table.filled(status)
    negative = f"The time {name!r} is negative in some rows. Correct them, or name a code with --missing."
    refuse_rows(table, name, times < 0, negative)
    events, readable = _statuses(table, status)
    if (given & ~readable).any():
        raise _unreadable(table, status)
    alone = (
        f"Some rows have a time in {name!r} but nothing in the {option} column {status!r}. Fill in both, or neither. "
        f"If an empty cell means {'the event' if table.settings.status_marks_censoring else 'a censored row'}, add "
        f"{_rule(table, status, [''], 'event' if table.settings.status_marks_censoring else 'censored')}."
    )
    refuse_rows(table, status, ~given & ~np.isnan(times), alone)
    require_times(table, name, status, _by_status_and_time(times[given], events[given]))
    return times, events.astype(np.float64)


def check_columns(table: Table, name: str, status: str) -> None:
    """Refuse columns that can be read, but whose names or values show that they mean something else.

    Those are a censoring flag given as `--event`, an event flag given as `--censored`, and dates written as numbers.
    `--real COL` accepts such a column as it stands.
    """
    times, _ = read_follow_up(table, name, status)
    name, status = table.spelling(name), table.spelling(status)
    if not _is_real(table, name) and _are_dates(name, times[~np.isnan(times)]):
        raise BadInput(f"{_dates_for_times(name)} If they are lengths of time, add --real {argument(name)}.")
    is_worded = codes_of(table, status, EVENT_WORDS + CENSORED_WORDS) >= 0
    if _is_real(table, status) or is_worded[table.filled(status)].all():
        return
    words, column = _words_of(status), argument(status)
    names_censoring = _CENSORING_NAME.search(words) and not _DEATH_OR_NEGATION.search(words)
    if table.settings.status_marks_censoring:
        if _EVENT_NAME.search(words) and not names_censoring:
            raise BadInput(
                f"By its name, {status!r} marks the event, and --censored would take its events for censored rows. "
                f"Use --event {column} in its place. If 1 or yes does mark a censored row there, add --real {column}."
            )
    elif names_censoring:
        raise BadInput(
            f"By its name, {status!r} marks the censored rows, and --event would take them for the events. Use "
            f"--censored {column} in its place. If 1 or yes does mark the event there, add --real {column}."
        )


def count_statuses(table: Table, name: str, status: str) -> Integers:
    """The rows that have a status, as (censored and events, with a time and without)."""
    (times, events), given = read_follow_up(table, name, status), table.filled(status)
    return _by_status_and_time(times[given], events[given] > 0)


def require_times(table: Table, name: str, status: str, counts: Integers) -> None:
    """Refuse a follow-up whose missing times go with the status, as when only the dead have a time.

    `counts` is a `count_statuses` of one site, or their sum. Times that are missing whatever the status bias nothing.
    """
    if _is_real(table, f"{name}=") or _fisher_p_value(counts) >= _CHANCE:
        return
    timed, untimed = counts.T
    mostly_censored = untimed[0] * timed[1] > untimed[1] * timed[0]
    which, remedy = (
        ("censored rows", "the time at which it was last seen") if mostly_censored else ("events", "its event's time")
    )
    raise BadInput(
        f"Some rows have a status in {status!r} but no time in {name!r}, and {which} lack one more often than the "
        f"others. Leaving them out would {'overstate' if mostly_censored else 'understate'} the risk. Give each such "
        f"row {remedy}. If they were never followed, and are to be left out, add --real {argument(f'{name}=')}."
    )


def _by_status_and_time(times: Floats, events: Booleans) -> Integers:
    return np.bincount(2 * events + np.isnan(times), minlength=4).reshape(2, 2)


def _fisher_p_value(counts: Integers) -> float:
    """Fisher's exact test of a two-by-two table. Importing scipy.stats for it would slow every site's start."""
    (first_row, second_row), first_column = counts.sum(axis=1), counts[:, 0].sum()
    corners = np.arange(max(first_column - second_row, 0), min(first_row, first_column) + 1)
    cells = np.array([corners, first_row - corners, first_column - corners, second_row - first_column + corners])
    logs = -gammaln(cells + 1).sum(axis=0)
    chances = np.exp(logs - logs.max())
    return float(chances[logs <= logs[corners == counts[0, 0]] + 1e-7].sum() / chances.sum())


def _is_real(table: Table, entry: str) -> bool:
    accepted = {name_key(entry), name_key(f"{table.remarks.site}/{entry}")}
    return any(name_key(each) in accepted for each in table.settings.real)


def _words_of(name: str) -> str:
    """
    >>> _words_of("osCensored_1")
    'os censored'
    """
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def _dates_for_times(name: str) -> str:
    return (
        f"The follow-up time {name!r} holds dates, where a length of time is needed. Subtract the date on which each "
        "row's follow-up started, and name the column of those days with --target."
    )


def _are_dates(name: str, times: Floats) -> bool:
    """Such as 20240131, or years and serial numbers in a column that is named as a date."""
    if not len(times) or times.min() < _EARLIEST_YEAR:
        return False
    if _DATE_NAME.search(_words_of(name)):
        return True
    if times.min() < 1900_01_01 or times.max() > 2100_01_01 or (times % 1).any():
        return False
    return bool(pd.to_datetime(times.astype(np.int64).astype(str), format="%Y%m%d", errors="coerce").notna().all())


def _statuses(table: Table, status: str) -> tuple[Booleans, Booleans]:
    """Which rows had the event, and which have a status that can be read."""
    if table.settings.status_marks_censoring:
        censored_flags, event_flags, by_code = YES, NO, ("1", "0")
    else:
        censored_flags, event_flags, by_code = NO, YES, ("0", "1")
    censored_values = CENSORED_WORDS + censored_flags
    known = censored_values + EVENT_WORDS + event_flags
    places = codes_of(table, status, known)
    events, readable = places >= len(censored_values), places >= 0
    # A value label that is no known word is read by its code, unless another label shows that the codes run otherwise.
    codes = codes_of(table, status, by_code)
    keys_of_rows, keys = table.keys(status)
    by_word = np.isin(keys_of_rows, [place for place, key in enumerate(keys) if key in known and key not in by_code])
    is_digit = np.isin(keys_of_rows, [place for place, key in enumerate(keys) if key in by_code])
    if (by_word & (codes >= 0) & (codes != events)).any():
        readable &= by_word | is_digit
    return events, readable


def _unreadable(table: Table, status: str) -> BadInput:
    """The refusal of a status column. Its values, and so the rules that fit them, stay at the site."""
    problem = (
        f"The {table.settings.status_option} column {status!r} must say yes or no (1 or 0, true or false), or `event` "
        "or `censored`, and some rows hold something else. Give each of its values one of those meanings with --recode."
    )
    if table.settings.shares_one_file:  # a rule then reaches every site's rows, so it must fit them all
        table = replace(table, positions=np.arange(len(table.columns[name_key(status)])))
    rows, keys = table.keys(status)
    if len(keys) > _MOST_ADVISED:
        return BadInput(problem, f"It has {len(keys)} different values, so check that it is the right column.")
    events, readable = _statuses(table, status)
    meanings = {
        keys[place]: bool(events[rows == place][0]) if readable[rows == place].all() else None
        for place in in_order(keys)
    }
    first = table.row_name(np.flatnonzero((rows >= 0) & ~readable)[0])
    advice = f"The first is in {first}, and the column holds {listing(meanings)}. {_advice(table, status, meanings)}"
    if table.remarks.site and not table.settings.shares_one_file:
        advice += f" If every site uses these same codes, leave out {table.remarks.site + '/'!r}."
    return BadInput(problem, advice)


def _advice(table: Table, status: str, meanings: dict[str, bool | None]) -> str:
    """Rules that fit a column's values. `meanings` says of each whether it is the event, or None if that is unknown."""
    values = list(meanings)
    if _sites_differ(table, status):
        return "Some sites of this file write 0 and 1, and others 1 and 2. No one rule fits both: correct the file."
    if len(values) == 1:
        return (
            f"If that marks the event, add {_rule(table, status, values, 'event')}. If it marks a censored row, write "
            "`censored` for `event`."
        )
    # The likeliest reading: of two numbers the higher is the event, as in R. Else what is known keeps its meaning.
    events = [value for value in values if meanings[value]]
    if not events or (codes_of(table, status, ("1", "2")) >= 0)[table.filled(status)].all():
        events = [value for value in values if meanings[value] is None][-1:]
    others = [value for value in values if value not in events]
    rules = [_rule(table, status, own, meaning) for own, meaning in ((events, "event"), (others, "censored")) if own]
    return (
        f"If the event is {listing(events)} and every other row is censored, add {' '.join(rules)}. If the values "
        "mean something else, move them between the two rules."
    )


def _sites_differ(table: Table, status: str) -> bool:
    """Whether some sites of one file hold only 0 and 1, and all the others only 1 and 2."""
    if table.settings.site_column is None or table.keys(status)[1] != ["0", "1", "2"]:
        return False
    sites, codes = table.keys(table.settings.site_column)[0], table.keys(status)[0]
    return not set(sites[codes == 0].tolist()) & set(sites[codes == 2].tolist())


def _rule(table: Table, status: str, values: Sequence[str], meaning: str) -> str:
    """A rule for this site alone, since the same code may mean something else at another."""
    site = "" if table.settings.shares_one_file else table.remarks.site
    column, *old = (re.sub("([=:,])", r"\\\1", text) for text in (f"{site}/{status}" if site else status, *values))
    return "--recode " + argument(f"{column}:{','.join(old)}={meaning}")

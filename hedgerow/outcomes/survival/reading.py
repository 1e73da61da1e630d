"""Read a follow-up: a column of times, and the *status* column that says how each ended."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from hedgerow.data.cells import in_order, name_key, value_key
from hedgerow.data.rows import codes_of, numbers_of, refuse_rows, require_columns
from hedgerow.data.rules import EMPTY_CELLS, escaped
from hedgerow.data.table import Table
from hedgerow.data.units import has_units
from hedgerow.errors import BadInput, listing
from hedgerow.formatting import argument
from hedgerow.outcomes.regression import read_numbers
from hedgerow.storage.records import Booleans, Floats, Integers

NO, YES = ("0", "no", "n", "false", "f"), ("1", "yes", "y", "true", "t")
# These say what happened, so they mean the same under --event and --censored. The numbered ones are cBioPortal's.
EVENT_WORDS = ("event", "dead", "died", "death", "deceased", "expired", "1:deceased")
CENSORED_WORDS = ("censored", "censor", "no event", "alive", "living", "survived", "lost to follow-up", "0:living")

# Each is searched for in the words of a column's name. A name can raise a doubt, but never settles a meaning.
_EVENT = "event|dead|died|death|deceased|relaps|progress|recur"
_NO_EVENT = r"cnsr|cens(?!e|us)|zensi|alive|living|surviv|ltfu|\blost"
_NEGATION = r"\b(?:no[nt]?|never|without)"
_MAY_MARK_CENSORING = re.compile(rf"{_NO_EVENT}|free|{_NEGATION}(?: (?!yes)|{_EVENT})")
_EVENT_NAME = re.compile(rf"\b(?:{_EVENT})")
_EVENT_IN_OTHER_WORDS = re.compile(rf"(?:\bun|{_NEGATION}) ?(?:{_NO_EVENT})|.*(?:free|survival) events?\b")
_DATE_NAME = re.compile(r"(date|dtm?)\b|\b(year|yr)\b")

_YEARS = 1900, 2100
_EARLIEST_DAY_NUMBER = 7300  # 1980 to SAS and Stata, and 1990 to R. As a follow-up in days it is twenty years.
_FILLER_CODES = (99, 888, 999, 8888, 9999, 88888, 99999, 999999)
_FAR_BEYOND, _MANY_EVENTS = 5, 20  # no study goes on five times as long as the last of so many events
_LONGEST_WINDOW = 366  # but for one of an acute event, such as delirium, that follows everyone for up to a year
_FEW_FILLED_EVENTS = 0.1  # a few do die on the first day, but in times rounded down to years many end at 0
_MOST_ADVISED = 6  # a column with more values than this is no status
_CHANCE = 1e-4  # so that up to 49 sites, whose times are missing at random, are refused in under 1 study in 200


def status_column(table: Table, name: str) -> str:
    """The column that `--event` or `--censored` names for the follow-up time `name`."""
    settings = table.settings
    return settings.status_columns[list(map(name_key, settings.target)).index(name_key(name))]


def read_follow_up(table: Table, name: str, status: str) -> tuple[Floats, Floats]:
    """Read each row's time, or NaN if it is unlabelled, and 1 if the event ended it or else 0.

    A competing event ends a follow-up as censoring does. `competing_rows` tells the two apart.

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
        lack a time, or have a filler such as 0 in its place, are mostly those of one status.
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
        f"If an empty cell means a censored row, add {_rule(table, status, [''], 'censored')}. If it means the event, "
        f"add {_rule(table, status, [''], 'event')}."
    )
    refuse_rows(table, status, ~given & ~np.isnan(times), alone)
    require_times(table, name, status, _by_status_and_time(table, name, times[given], events[given]))
    return times, events.astype(np.float64)


def competing_rows(table: Table, status: str) -> Booleans:
    """Mark the rows whose follow-up a `--competing` event ended. It may be named by its value label or its code."""
    if not table.settings.competing:
        return np.zeros(len(table), bool)
    return codes_of(table, status, [value_key(value) for value in table.settings.competing]) >= 0


def read_entries(table: Table, name: str) -> Floats | None:
    """Read when each row came under observation, or give None if the run has no `--entry`.

    A row is at risk after its entry, up to and including its time in the column `name`. An entry of 0 means from the
    very start, so that row is at risk at time 0 too. A row without a time has the entry 0.

    Raises
    ------
    BadInput
        If a row with a time has no entry, a negative one, or one that is not before that time.
    """
    entry = table.settings.entry
    if entry is None:
        return None
    require_columns(table, [entry], "which --entry names")
    times = read_numbers(table, name)
    entries = np.where(np.isnan(times), 0, numbers_of(table, entry))
    way_out = f"Correct them, or leave them out with --where {argument(f'{entry}>=0')}."
    refuse_rows(table, entry, ~(entries >= 0), f"The --entry {entry!r} is missing or negative in some rows. {way_out}")
    late = (
        f"The --entry {entry!r} is not before the time {name!r} in some rows, which were thus never at risk. Both must "
        "be on one scale, such as days from diagnosis. Correct those rows, or leave them out with "
        f"--derive {argument(f'span={name}-{entry}')} --where 'span>0' --ignore span."
    )
    refuse_rows(table, entry, (entries > 0) & (entries >= times), late)
    return entries


def check_columns(table: Table, name: str, status: str) -> None:
    """Refuse columns that can be read, but whose names or values show that they mean something else.

    Those are a flag given as `--event` that may mark censoring, an event flag given as `--censored`, and dates written
    as numbers. `--real COL` accepts such a column as it stands.
    """
    require_columns(table, [status], f"which {table.settings.status_option} names")
    name, status = table.spelling(name), table.spelling(status)
    if not table.is_real(status):
        _check_name(table, status)
    times, _ = read_follow_up(table, name, status)
    read_entries(table, name)  # for its refusals
    if not table.is_real(name) and not has_units(table, name).any() and _are_dates(name, times):
        raise BadInput(f"{_dates_for_times(name)} If they are lengths of time, add --real {argument(name)}.")


def count_statuses(table: Table, name: str, status: str) -> Integers:
    """Count the censored rows and the events that have a time, none, or a filler in its place. Its shape is (2, 3)."""
    (times, events), given = read_follow_up(table, name, status), table.filled(status)
    return _by_status_and_time(table, name, times[given], events[given] > 0)


def features_without_events(table: Table, status: str) -> list[str]:
    """The features that are missing for most of the events in the table's file."""
    whole = table.whole()
    events, _ = _statuses(whole, status)
    return [whole.spelling(key) for key in whole.features if 2 * whole.filled(key)[events].sum() < events.sum()]


def require_times(table: Table, name: str, status: str, counts: Integers, noise: float = 0.0) -> None:
    """Refuse a follow-up whose missing times go with the status, as when only the dead have a time.

    `counts` is a `count_statuses` of one site, or their sum with noise of this deviation. Times that are missing
    whatever the status bias nothing.
    """
    measured, untimed, filled = np.maximum(counts, 0).T
    untimed, filled = (_drawn_together(own, measured, noise) for own in (untimed, filled))
    timed = measured + filled
    fills_censored = filled[0] > measured[0] and filled[1] <= _FEW_FILLED_EVENTS * timed[1]
    if fills_censored and _fisher_p_value(np.column_stack([measured, filled])) < _CHANCE:
        raise BadInput(
            f"Most censored rows have a filler in {name!r} that the events lack: 0, or a value such as 9999 beyond "
            "them all. That would falsify the risk. Give each censored row the time at which it was last seen. If "
            f"those are the true times, add --real {argument(name)}."
        )
    if table.is_real(name, EMPTY_CELLS) or _fisher_p_value(np.column_stack([timed, untimed])) >= _CHANCE:
        return
    mostly_censored = untimed[0] * timed[1] > untimed[1] * timed[0]
    if mostly_censored:
        which, bias, remedy = "censored rows", "overstate", "the time at which it was last seen"
    else:
        which, bias, remedy = "events", "understate", "its event's time"
    raise BadInput(
        f"Some rows have a status in {status!r} but no time in {name!r}, and {which} lack one more often than the "
        f"others. Leaving them out would {bias} the risk. Give each such "
        f"row {remedy}. If they were never followed, and are to be left out, add --real {argument(f'{name}=')}."
    )


def _drawn_together(counts: Integers, others: Integers, noise: float) -> Integers:
    """Move two noisy counts towards the proportions of two others, by as much as their noise could explain."""
    expected = counts.sum() * (others + 0.5) / (others + 0.5).sum()
    return np.asarray(np.rint(counts + np.clip(expected - counts, -noise, noise)), np.int64)


def _by_status_and_time(table: Table, name: str, times: Floats, events: Booleans) -> Integers:
    last_event = np.nanmax(times[events], initial=0)
    has_many_events = np.count_nonzero(times[events] > 0) >= _MANY_EVENTS
    is_far = has_many_events & (times > max(_FAR_BEYOND * last_event, _LONGEST_WINDOW))
    is_beyond = (times == np.nanmax(times, initial=0)) & (times > last_event) & (is_far | np.isin(times, _FILLER_CODES))
    is_filler = ((times == 0) | is_beyond) & (not table.is_real(name))
    is_missing = np.isnan(times)
    kinds = np.array([~is_missing & ~is_filler, is_missing, is_filler])
    return np.array([kinds[:, ~events].sum(axis=1), kinds[:, events].sum(axis=1)])


def _fisher_p_value(counts: Integers) -> float:
    """Fisher's exact test of a two-by-two table. Importing scipy.stats for it would slow every site's start."""
    (first_row, second_row), first_column = counts.sum(axis=1), counts[:, 0].sum()
    corners = np.arange(max(first_column - second_row, 0), min(first_row, first_column) + 1)
    cells = np.array([corners, first_row - corners, first_column - corners, second_row - first_column + corners])
    logs = -gammaln(cells + 1).sum(axis=0)
    chances = np.exp(logs - logs.max())
    return float(chances[logs <= logs[corners == counts[0, 0]] + 1e-7].sum() / chances.sum())


def _check_name(table: Table, status: str) -> None:
    """Words such as `dead` need no name to explain them, but flags do, also those that a rule has turned into words."""
    values = {*table.keys(status)[1], *map(value_key, table.remarks.matched.get(name_key(status), ()))}
    if values.isdisjoint(NO + YES):
        return
    words, column = _EVENT_IN_OTHER_WORDS.sub("event", words_of(status)), argument(status)
    may_mark_censoring = _MAY_MARK_CENSORING.search(words) is not None
    if may_mark_censoring and not table.settings.status_marks_censoring:
        raise BadInput(
            f"By its name, {status!r} may mark the censored rows, which --event would take for the events. If 1 or "
            f"yes marks a censored row, use --censored {column} in its place. If it marks the event, add "
            f"--real {column}."
        )
    if table.settings.status_marks_censoring and _EVENT_NAME.search(words) and not may_mark_censoring:
        raise BadInput(
            f"By its name, {status!r} may mark the events, which --censored would take for censored rows. If 1 or "
            f"yes marks the event, use --event {column} in its place. If it marks a censored row, add --real {column}."
        )


def words_of(name: str) -> str:
    """A name as words in lower case, without its digits.

    >>> words_of("osCensored_1")
    'os censored'
    """
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def _dates_for_times(name: str) -> str:
    return (
        f"The follow-up time {name!r} holds dates, where a length of time is needed. Subtract the date on which each "
        "row's follow-up started, and name the column of those days with --target."
    )


def _are_dates(name: str, times: Floats) -> bool:
    """Lengths of time start near 0. Years, day numbers and dates such as 20240131 crowd together far from it."""
    distinct = np.unique(times[times > 0])
    if not len(distinct) or distinct[0] < _YEARS[0]:
        return False
    if _DATE_NAME.search(words_of(name)):
        return True
    if distinct[0] < _EARLIEST_DAY_NUMBER and distinct[-1] > _YEARS[1]:
        return False
    # The chance that the earlier half, if spread evenly from 0, would leave all the time before the first one empty.
    occupied = 1 - distinct[0] / np.median(distinct)
    return bool(occupied < 0.5 and occupied ** (len(distinct) // 2) < _CHANCE)


def _statuses(table: Table, status: str) -> tuple[Booleans, Booleans]:
    """Which rows had the event, and which have a status that can be read. A value label is read, and not its code."""
    rows, keys = table.keys(status)
    meanings = {key: _meaning(table, status, key) for key in keys}
    labels = {value_key(label) for label in table.labels(status).by_code.values()}
    labelled = {_meaning(table, status, label) for label in labels}
    for key in {"0", "1"} & (meanings.keys() - labels):
        if meanings[key] in labelled:  # as with a bare 1 beside a 0 that is labelled Dead
            meanings[key] = None
    events = np.array([*(meanings[key] is True for key in keys), False])
    readable = np.array([*(meanings[key] is not None for key in keys), False])
    competes = competing_rows(table, status)
    return events[rows] & ~competes, readable[rows] | competes


def _meaning(table: Table, status: str, value: str) -> bool | None:
    """Whether a value marks the event, or None if that is unknown."""
    marks_censoring = table.settings.status_marks_censoring
    if value in EVENT_WORDS + CENSORED_WORDS:
        return value in EVENT_WORDS
    if value in NO + YES:
        return (value in YES) != marks_censoring
    if marks_censoring and "cnsr" in name_key(status) and value.isdecimal():
        return False  # CDISC numbers the reasons for censoring from 1 up
    return None


def _unreadable(table: Table, status: str) -> BadInput:
    """The refusal of a status column. Its values, and so the rules that fit them, stay at the site."""
    problem = (
        f"The {table.settings.status_option} column {status!r} must say yes or no (1 or 0, true or false), or `event` "
        "or `censored`, and some of its values or value labels do not. Give each one of those meanings with --recode, "
        "or name a competing event with --competing."
    )
    if table.settings.shares_one_file:  # a rule then reaches every site's rows, so it must fit them all
        table = table.whole()
    rows, keys = table.keys(status)
    if len(keys) > _MOST_ADVISED:
        return BadInput(problem, f"It has {len(keys)} different values, so check that it is the right column.")
    competing = set(rows[competing_rows(table, status)].tolist())
    values = [keys[place] for place in in_order(keys) if place not in competing]
    first = table.row_name(np.flatnonzero((rows >= 0) & ~_statuses(table, status)[1])[0])
    advice = f"The first is in {first}, and the column holds {listing(values)}. {_advice(table, status, values)}"
    if table.remarks.site and not table.settings.shares_one_file:
        advice += f" If every site uses these same codes, leave out {table.remarks.site + '/'!r}."
    return BadInput(problem, advice)


def _advice(table: Table, status: str, values: list[str]) -> str:
    """The rules for each value that could be the event. Only the user knows which it is."""
    if _sites_differ(table, status):
        return "Some sites of this file write 0 and 1, and others 1 and 2. No one rule fits both: correct the file."
    known = [value for value in values if value in EVENT_WORDS]
    unknown = [value for value in values if value not in EVENT_WORDS + CENSORED_WORDS]
    choices = [[*known, value] for value in unknown]
    if known or len(unknown) == 1:
        choices.insert(0, known)
    sentences = []
    for events in choices:
        meanings = {"event": events, "censored": [value for value in values if value not in events]}
        rules = " ".join(_rule(table, status, own, meaning) for meaning, own in meanings.items() if own)
        condition = f"the event is {listing(events)}" if events else "no row had the event"
        sentences.append(f"If {condition}, add {rules}.")
    if len(values) > 2:
        sentences.append("If further values are events, move them from the second rule to the first.")
    return " ".join(sentences)


def _sites_differ(table: Table, status: str) -> bool:
    """Whether some sites of one file hold only 0 and 1, and all the others only 1 and 2."""
    if table.settings.site_column is None or table.keys(status)[1] != ["0", "1", "2"]:
        return False
    sites, codes = table.keys(table.settings.site_column)[0], table.keys(status)[0]
    return not set(sites[codes == 0].tolist()) & set(sites[codes == 2].tolist())


def _rule(table: Table, status: str, values: Sequence[str], meaning: str) -> str:
    """A rule for this site alone, since the same code may mean something else at another."""
    site = "" if table.settings.shares_one_file else table.remarks.site
    column, *old = map(escaped, (f"{site}/{status}" if site else status, *values))
    return "--recode " + argument(f"{column}:{','.join(old)}={meaning}")

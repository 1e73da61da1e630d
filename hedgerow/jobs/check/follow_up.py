"""Find a site whose event flag is the wrong way round.

Sites differ in their share of events by nature, but one with sicker patients has shorter times, and one with longer
follow-up has longer times. A reversed flag leaves the times as they are, and its events fall where the others' censored
rows do. Where the site's follow-up is of another length too, the flag still shows in two ways: its censored rows have
the other sites' hazard of the event, and its events come after them, at the end of follow-up.

Each function takes counts of shape (2, cells): the censored rows and the events in each cell of time.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from scipy.special import rel_entr

from hedgerow.jobs.check.chance import LEAST_ROWS, misfit
from hedgerow.jobs.check.findings import Kind, Oddity
from hedgerow.jobs.check.scales import CELL_WIDTHS, share_above
from hedgerow.jobs.check.subject import CheckedColumn
from hedgerow.jobs.check.tallies import CELL_STARTS
from hedgerow.storage.records import Booleans, Floats

_STRETCHES = 4  # of follow-up, with about as many rows in each
_LEAST_GAIN = 10  # in log likelihood: chance gives it at most once in e^10, or 22,000, times. A fault needs twice it.
_MISFIT_LEFT = 0.35  # of that gain, beyond what chance leaves
_MISFIT_BY_CHANCE = 3  # the log likelihood ratio of four stretches is 2 on average
_LATE_BEYOND_CHANCE = 2.5  # standard errors. It is asked only of a site whose hazards already look reversed.


def reversed_event(status: CheckedColumn, own: Floats, rest: Floats) -> Iterator[Oddity]:
    """Yield an oddity if the site's statuses fit those of the `rest` far better once they are turned over."""
    if min(own.sum(), rest.sum()) < LEAST_ROWS or not own.sum(axis=1).all():
        return
    members = _stretches((own + rest).sum(axis=0))
    here, elsewhere = own @ members, rest @ members
    as_written, turned = (sum(map(misfit, each.T, elsewhere.T)) for each in (here, here[::-1]))
    times_differ = misfit(here.sum(axis=0), elsewhere.sum(axis=0))
    gain = as_written - turned
    hazards, lateness, lateness_elsewhere = _HazardMisfits.of(own, rest), _lateness(own), _lateness(rest)

    # With times like the others', the flag is reversed, unless the events come early as those of sicker patients do.
    times_agree = gain >= 2 * _LEAST_GAIN and turned + times_differ <= _MISFIT_LEFT * gain
    is_early = lateness <= -_LATE_BEYOND_CHANCE and lateness_elsewhere < _LATE_BEYOND_CHANCE
    is_mirrored = times_agree and hazards.turned < hazards.as_written and not is_early

    # With other times, the hazards must fit once it is turned, and the events must come late here alone.
    if share_above(own.sum(axis=0), rest.sum(axis=0)) < 0.5:
        fits_turned = _fits_better(hazards.as_written, hazards.turned, 2 * _LEAST_GAIN)
    else:  # the others' follow-up may end before the hazards can differ by much
        fits_turned = gain >= _LEAST_GAIN and hazards.turned <= 2 * _MISFIT_BY_CHANCE
    is_late = lateness >= _LATE_BEYOND_CHANCE and lateness_elsewhere <= 0
    is_fault = is_mirrored or (fits_turned and is_late and hazards.turned <= hazards.of_censoring + 1)

    if is_fault or _fits_better(as_written, turned, _LEAST_GAIN):
        shares = [counts[1].sum() / counts.sum() for counts in (own, rest)]
        detail = f"events in about {shares[0]:.0%} of the rows against {shares[1]:.0%}"
        _, values = status.table.keys(status.name)
        yield Oddity(Kind.REVERSED_EVENT, status.name, detail, tuple(values), bool(is_fault))


def event_odds_ratio(own: Floats, rest: Floats) -> float:
    """How many times higher or lower the odds of an event are here than elsewhere, or 1 if that may be chance."""
    table = np.array([own.sum(axis=1), rest.sum(axis=1)]) + 0.5
    log_ratio = abs(np.diff(np.log(table[:, 1] / table[:, 0]))[0])
    return float(np.exp(log_ratio)) if log_ratio > 2 * np.sqrt(np.sum(1 / table)) else 1.0


def _stretches(rows: Floats) -> Booleans:
    """Which stretch of follow-up each cell lies in, of shape (cells, stretches)."""
    stretch = ((np.cumsum(rows) - rows / 2) / rows.sum() * _STRETCHES).astype(np.int64)
    return np.asarray(np.minimum(stretch, _STRETCHES - 1)[:, None] == np.arange(_STRETCHES))


def _fits_better(as_written: float, turned: float, least_gain: float) -> bool:
    gain = as_written - turned
    return gain >= least_gain and turned <= _MISFIT_LEFT * gain + _MISFIT_BY_CHANCE


class _HazardMisfits(NamedTuple):
    """The log likelihood ratios for a site's hazards being other than those elsewhere.

    Attributes
    ----------
    as_written, turned
        Of its events, and of its censored rows, against the other sites' events.
    of_censoring
        Of its censored rows against theirs. It is small if the site loses its patients as the others do.
    """

    as_written: float
    turned: float
    of_censoring: float

    @classmethod
    def of(cls, own: Floats, rest: Floats) -> Self:
        members = _stretches(np.where(_time_at_risk(rest) > 0, own.sum(axis=0), 0) + 1e-9)
        members &= (_time_at_risk(rest) > 0)[:, None]  # only the time that both have followed
        at_risk = np.array([_time_at_risk(counts) @ members for counts in (own, rest)])
        shares = at_risk / np.maximum(at_risk.sum(axis=0), np.finfo(float).tiny)

        def differ(here: Floats, elsewhere: Floats) -> float:
            endings = np.array([here, elsewhere]) @ members
            return float(rel_entr(endings, shares * endings.sum(axis=0)).sum())

        return cls(differ(own[1], rest[1]), differ(own[0], rest[1]), differ(own[0], rest[0]))


def _time_at_risk(counts: Floats) -> Floats:
    """The follow-up that is spent in each cell. A row that ends in a cell spends half of it."""
    ending = counts.sum(axis=0)
    still_followed = np.cumsum(ending[::-1])[::-1]
    return np.where(CELL_STARTS >= 0, (still_followed - ending / 2) * CELL_WIDTHS, 0)


def _lateness(counts: Floats) -> float:
    """By how many standard errors the events tend to come after the censored rows, in the Mann-Whitney test."""
    censored, events = counts.sum(axis=1)
    if not censored or not events:
        return 0.0
    error = np.sqrt((censored + events + 1) / (12 * censored * events))
    return float((share_above(counts[1], counts[0]) - 0.5) / error)

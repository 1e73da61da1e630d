"""Find a site whose event flag is the wrong way round.

Sites differ in their share of events by nature, but one with sicker patients has shorter times, and one with longer
follow-up has longer times. A reversed flag leaves the times as they are, and its events fall where the others' censored
rows do.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import rel_entr

from hedgerow.jobs.check.chance import LEAST_ROWS
from hedgerow.jobs.check.findings import Kind, Oddity
from hedgerow.jobs.check.subject import Column
from hedgerow.jobs.check.tallies import count_statuses
from hedgerow.storage.records import Floats, Integers

_STRETCHES = 4  # of follow-up, with about as many rows in each
_LEAST_GAIN = 10  # in log likelihood: chance gives it at most once in e^10, or 22,000, times. A fault needs twice it.
_MISFIT_LEFT = 0.35  # of that gain, beyond what chance leaves
_MISFIT_BY_CHANCE = 3  # the log likelihood ratio of four stretches is 2 on average


def reversed_event(status: Column, own: Floats, rest: Floats) -> Iterator[Oddity]:
    """An oddity if the site's statuses fit the other sites' far better once they are turned over.

    `own` and `rest` have the censored rows and the events in each cell of time.
    """
    if min(own.sum(), rest.sum()) < LEAST_ROWS or not own.sum(axis=1).all():
        return
    everyone = (own + rest).sum(axis=0)
    stretch = ((np.cumsum(everyone) - everyone / 2) / everyone.sum() * _STRETCHES).astype(np.int64)
    members = np.minimum(stretch, _STRETCHES - 1)[:, None] == np.arange(_STRETCHES)
    own, rest = own @ members, rest @ members
    as_written, turned = (sum(map(_misfit, each.T, rest.T)) for each in (own, own[::-1]))
    gain = as_written - turned
    if gain >= _LEAST_GAIN and turned <= _MISFIT_LEFT * gain + _MISFIT_BY_CHANCE:
        shares = [counts[1].sum() / counts.sum() for counts in (own, rest)]
        times_differ = _misfit(own.sum(axis=0), rest.sum(axis=0))
        yield Oddity(
            Kind.REVERSED_EVENT,
            status.name,
            f"events in about {shares[0]:.0%} of the rows against {shares[1]:.0%}",
            tuple(status.table.keys(status.name)[1]),
            is_fault=bool(gain >= 2 * _LEAST_GAIN and turned + times_differ <= _MISFIT_LEFT * gain),
        )


def event_odds_ratio(status: Column, total: Integers) -> float:
    """How many times higher or lower the odds of an event are here than elsewhere, or 1 if that may be chance.

    `total` has the network's censored rows and events in each cell of time.
    """
    own = count_statuses(status).sum(axis=1)
    table = np.array([own, total.sum(axis=1) - own]) + 0.5
    log_ratio = abs(np.diff(np.log(table[:, 1] / table[:, 0]))[0])
    return float(np.exp(log_ratio)) if log_ratio > 2 * np.sqrt(np.sum(1 / table)) else 1.0


def _misfit(own: Floats, rest: Floats) -> float:
    """The log likelihood ratio for two sets of counts being in different proportions."""
    table = np.array([own, rest])
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / max(table.sum(), 1e-9)
    return float(rel_entr(table, expected).sum())

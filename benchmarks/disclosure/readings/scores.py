"""The totals of the held-out scores.

Both readers are told each person's fold, and so what the person adds under either outcome. The rows that stand in for
the others are given the terms of scored rows, which also tells the reader more than it knows.
"""

from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.disclosure.reading import Reading, Sums
from benchmarks.disclosure.runs import Run
from hedgerow.jobs.validation import acceptance, scoring
from hedgerow.outcomes.classes import tables, tally

MISTAKES = "mistakes by confidence"
ROUNDING = 1e-3  # about the variance that it leaves in an exact sum


def _terms(run: Run, site: Any, outcome: int) -> dict[tuple[str, ...], np.ndarray]:
    """What each of a site's rows would add to each total that the reader can predict, if it had this outcome."""
    known = [name for name in site.target.models if name in (scoring.JOINT, "logistic", "majority")]
    assumed = {
        name: replace(each, truth=np.full(len(each.truth), outcome)) for name, each in site.target.models.items()
    }
    terms = {name: site.scorers[name].terms(assumed[name]) for name in known}
    terms.get("majority", {})["auc"] = 0.5
    found = {}
    for of, spans in site.spans.items():
        model, rival = site.target.pairs.get(of, (of, None))
        for name, span in spans.items() if model in known and rival in (None, *known) else ():
            values = (terms[model][name] - (terms[rival][name] if rival else 0)).clip(span.low, span.high)
            found["totals", of, name] = (2 * values - span.low - span.high)[:, None] / (span.high - span.low)
            if span.has_error:
                found["squares", of, name] = 2 * (values[:, None] / max(-span.low, span.high)) ** 2
    for name in known:
        found["counts", name] = terms[name]["accuracy"][:, None] * np.eye(2)[outcome]
    joint = site.scorers[scoring.JOINT]
    [(bins, _)] = tally.curves(assumed[scoring.JOINT], joint._edges)
    groups = joint._groups[0]
    found["tables", "by_group"] = np.eye(2 * groups[-1] + 2)[groups[bins] + outcome * (groups[-1] + 1)]
    for exchange in run.recording.tagged(MISTAKES):
        counter, bands, *_ = exchange.arguments("bound")[run.reader]
        labels, confidences = tally.decisions(site.target.record, assumed[scoring.JOINT].values, None)
        in_bands = np.eye(bands[-1] + 1)[bands[np.searchsorted(counter.edges, 1 - confidences)]]
        found[(MISTAKES,)] = in_bands * (labels != outcome)[:, None]
    return found


def _of_others(run: Run, keys: tuple[str, ...]) -> tuple[np.ndarray, float]:
    """A total less the reader's own term, from whichever exchange has it, and the variance of its noise."""
    paths = {"scores": (0, 0, *keys), "summed scores": (0, *keys), "rank statistics": (0,)}
    for tag, path in ({MISTAKES: (1,)} if keys == (MISTAKES,) else paths).items():
        for exchange in run.recording.tagged(tag)[:1]:
            total, own = exchange.total, exchange.terms[run.reader]
            try:
                for key in path:
                    total, own = total[key], own[key]
            except KeyError:
                continue
            noise = run.noise_left * exchange.release.noise**2 + ROUNDING * (keys[0] != "tables")
            return np.ravel(total) - np.ravel(own), noise
    raise KeyError(keys)


def _totals(run: Run) -> list[Sums]:
    calls = [call for exchange in run.recording.tagged("scores")[:1] for call in exchange.calls if call.name == "sums"]
    sites = {call.site: call.arguments[0] for call in calls if call.site != run.reader}
    if not sites:
        return []
    scored = {site: own.target.scored for site, own in sites.items()}
    places = [run.places[site][own.task.table.positions[own.rows]] for site, own in scored.items()]
    members = np.concatenate([own[own >= 0] for own in run.places])
    sources = np.random.default_rng(0).choice(members, len(run.known))
    sources[members] = members
    terms, found = [[_terms(run, own, outcome) for own in sites.values()] for outcome in (0, 1)], []
    for key in terms[0][0]:
        totals, noise = _of_others(run, key)
        both = np.zeros((2, len(run.known), len(totals)))
        both[:, np.concatenate(places)] = [np.vstack([own[key] for own in each]) for each in terms]
        ones = np.ones((len(sources), 1))
        found += [Sums(ones, both[:, sources, at], totals[at : at + 1], noise) for at in range(len(totals))]
    return found


def _fine_groups() -> Any:
    return patch.object(tables, "_MOST_GROUPS", 400)


READINGS = [Reading("the scores", _totals, [(scoring._Surveyed, "sums"), (acceptance.Tally, "bound")], _fine_groups)]

"""Read a known person's outcome from the totals of the held-out scores.

The reader is given more than a person's features and the folds' models: it knows every scored row's features and fold.
So it can work out what the totals would be if the model were right on average, and regress what is left on the change
that each person's outcome would make.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.disclosure.reading import Found, Reading
from benchmarks.disclosure.runs import JOBS, Run
from hedgerow.jobs.validation import scoring
from hedgerow.outcomes.classes import tables, tally

_RIDGE = 1e-3  # about the variance that rounding leaves in an exact sum


@contextmanager
def _second_rounds() -> Iterator[list[Any]]:
    """Note each site's predictions, and the references that all sites work out from the first round."""
    seen, sums = [], scoring._Surveyed.sums

    def noting(self: Any, step: float) -> Any:
        if self.target.in_full:
            seen.append(self)
        return sums(self, step)

    with patch.object(scoring._Surveyed, "sums", noting):
        yield seen


def _shares(site: Any, outcome: int) -> dict[tuple[str, ...], np.ndarray]:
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
    return found


def _of_others(run: Run, tag: str, keys: tuple[str, ...]) -> np.ndarray | None:
    """A total less the reader's own term, or None if that exchange does not have it."""
    for exchange in run.recording.tagged(tag)[:1]:
        both = [each[0][0] if tag == "scores" else each[0] for each in (exchange.total, exchange.terms[run.reader])]
        try:
            for key in keys:
                both = [each[key] for each in both]
        except KeyError:
            return None
        return np.ravel(both[0]) - np.ravel(both[1])
    return None


def _read(run: Run, seen: list[Any]) -> Found:
    by_table = {id(each.target.scored.task): each for each in seen}
    model, others = run.result.model, list(by_table.values())
    own_risks = set(np.round(model.predict_proba(run.own)[:, 1], 7))

    def marks(site: Any) -> np.ndarray:
        """The published model's risks, by which a site's rows are matched to the people."""
        scored = site.target.scored
        return np.round(model.predictor.predict(model.schema, scored.task.rows[scored.rows])[0][:, 1], 7)

    others = [site for site in others if not set(marks(site)) <= own_risks]
    if not others:
        return Found(np.zeros((len(run.people), 1)), np.full(len(run.people), -1))
    shares = [[_shares(site, outcome) for site in others] for outcome in (0, 1)]
    noise = run.case.defended * run.recording.tagged("scores")[0].release.noise * np.sqrt(1 - 1 / run.case.sites)
    totals, variances = [], []
    for key in shares[0][0]:
        total, variance = _of_others(run, "scores", key), noise**2
        if total is None:
            total, variance = _of_others(run, "summed scores", key), 0
        if total is None:
            total = _of_others(run, "rank statistics", ())
            variance = noise**2 / run.recording.tagged("scores")[0].release.repeats
        totals.append(total)
        variances += [_RIDGE + variance] * len(total)
    without, with_event = (np.vstack([np.hstack(list(own.values())) for own in each]) for each in shares)
    risks = np.concatenate([site.target.models[scoring.JOINT].values[:, 1] for site in others]).clip(0.02, 0.98)

    swings, spread = with_event - without, risks * (1 - risks)
    left = np.concatenate(totals) - (without + swings * risks[:, None]).sum(axis=0)
    covariance = (swings.T * spread) @ swings + np.diag(variances)
    weighed = np.linalg.solve(covariance, swings.T).T
    leverage = (weighed * swings).sum(axis=1)
    # The log of the likelihood ratio, with the person's own spread taken out of the covariance.
    evidence = (weighed @ left + leverage * (risks - 0.5)) / np.maximum(1 - spread * leverage, 1e-3)

    cells = totals[-1] if not noise else np.ones(len(totals[-1]))  # only an exact zero rules an outcome out
    can = [each[:, -len(cells) :] @ cells > 0.5 for each in (without, with_event)]
    certain = np.where(can[0] ^ can[1], can[1], -1)
    places = {mark: place for place, mark in enumerate(np.concatenate([marks(site) for site in others]))}
    found = np.array([places.get(mark, -1) for mark in np.round(model.predict_proba(run.people)[:, 1], 7)])
    return Found(np.append(evidence.clip(-10, 10), 0)[found, None], np.append(certain, -1)[found])


def _fine_groups() -> Any:
    return patch.object(tables, "_MOST_GROUPS", 400)


READINGS = [Reading("score totals", set(JOBS) - {"describe"}, _read, _second_rounds, _fine_groups)]

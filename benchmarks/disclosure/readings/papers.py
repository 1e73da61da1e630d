"""The sums of dSMUDC, and the terms that a site can solve for under the papers' neighbour-only modes.

There the reader is given every site's term just as that site's weights were made from it. That is the most that a
star's leaf could work out, or a coordinator with one site's keys. It is also told the part of a gradient that comes
from unlabelled rows.
"""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from benchmarks.disclosure.reading import OUTCOMES, Fits, Reading, Sums, of_fits
from benchmarks.disclosure.runs import Run
from benchmarks.disclosure.wire import Call
from hedgerow.exchange.clipping import within
from hedgerow.exchange.site import Site
from hedgerow.models.rvfl.fit.products import Products
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.models.smudc.fit import paper, training
from hedgerow.models.smudc.fit.objective import Batch, Examples, Objective

ROUNDING = 1e-9
SHARE_READ = (1 + 0.8) ** 2 / 4  # by the average solve, since both a fit and a solve may hold out a fifth


def _batches(run: Run, examples: Examples) -> list[Batch]:
    """The known rows as dSMUDC reads them, under either outcome."""
    feature_map, count = examples._map, len(run.known)
    features = feature_map.features(feature_map.beliefs.about(run.result.model.schema, run.rows))
    weights = _clipped(examples.clipping.longest, np.linalg.norm(features.means[:, :-1], axis=1) / examples.length)
    labels = [np.full((count, 1), outcome) for outcome in (0, 1)]
    return [Batch(slice(None), features, own, examples.pairs.encode(own), None, weights, weights) for own in labels]


def _clipped(longest: float, lengths: np.ndarray) -> np.ndarray:
    return within(lengths, longest) ** 2


def _slopes(objective: Objective, batch: Batch, slopes: np.ndarray) -> np.ndarray:
    steepest = objective.examples.clipping.longest * objective.usual_slope
    return batch.weights * slopes[:, 0].clip(-steepest, steepest)


def _summed(run: Run) -> list[Sums | Fits]:
    """Those of the run's model, and of the one without unlabelled rows, which has features of its own."""
    return [*_summed_under(run, ""), *_summed_under(run, "labelled only: ")]


def _summed_under(run: Run, prefix: str) -> list[Sums | Fits]:
    """The class sums, and the gradients. Each is as much noisier as the run has more fits, which are read together."""
    by_class, steps, batches = [], [], None
    for exchange in run.recording.tagged(f"{prefix}class sums"):
        examples = {site: own for site, (_, own) in exchange.arguments("class_grams").items()}
        batches = batches or _batches(run, examples[run.reader])
        features = batches[0].features.means * batches[0].weights[:, None]
        totals, noise = exchange.total - exchange.terms[run.reader], run.noise_left * exchange.release.noise**2
        by_class.append([(Sums(features, y == OUTCOMES, totals[y], noise + ROUNDING), _read(examples)) for y in (0, 1)])
    for exchange in run.recording.tagged(f"{prefix}gradient"):
        calls = exchange.arguments("gradient")
        own, weights = calls[run.reader]
        batches = batches or _batches(run, own.examples)
        slopes = np.array([_slopes(own, batch, own.losses(batch, weights).slope) for batch in batches])
        total = exchange.total - exchange.terms[run.reader] - own.penalties * weights * run.reader / own.sites
        sums = Sums(
            batches[0].features.means, slopes, total[:, 0], run.noise_left * exchange.release.noise**2 + ROUNDING
        )
        steps.append((sums, _read({site: each.examples for site, (each, _) in calls.items()})))
    return [found for each in (*zip(*by_class, strict=True), steps) for found in of_fits(run, each)]


def _read(examples: dict[int, Examples]) -> dict[int, np.ndarray]:
    return {site: own.labels[:, 0] >= 0 for site, own in examples.items()}


def _drawn(run: Run, tags: tuple[str, ...]) -> dict[int, list[Call]]:
    """Each site's terms with these tags to which it added its own noise. A replay's repeats are left out."""
    by_site = defaultdict(dict)
    for call in run.recording.calls:
        if call.name == "perturbed" and call.arguments[1].tag in tags and call.arguments[0].count > 1:
            by_site[call.site][call.arguments[1].tag, *call.arguments[3:]] = call
    return {site: list(own.values()) for site, own in by_site.items()}


def _at_each_site(run: Run, sums: Sums, exact: list[np.ndarray], tags: tuple[str, ...], part: np.ndarray) -> list[Sums]:
    """Add to each site's `exact` term the mean of its real noise. `part` picks the entries that hold the outcome."""

    def mean_noise(tags: tuple[str, ...]) -> np.ndarray:
        drawn, sites = _drawn(run, tags), range(run.case.sites)
        zeros = [0 * exact[0]]
        return np.array(
            [
                np.mean([(each.result - each.arguments[2]) @ part for each in drawn.get(site, [])] or zeros, axis=0)
                for site in sites
            ]
        )

    noise, covers = mean_noise(tags), mean_noise(tuple(f"{tag}, cover" for tag in tags))[:-1]
    terms, variance = np.array(exact) + noise[:-1], np.mean(noise**2) + ROUNDING
    # The covers cancel in the total, so the reader knows what the other sites' add up to.
    found = [Sums(sums.features, sums.factors, terms.sum(axis=0), run.reader * variance)]
    for site in range(1, run.reader):
        apart = terms[site] + covers[site] - terms[0] - covers[0]
        signs = 1.0 * (run.homes == site) - (run.homes == 0)
        found.append(Sums(sums.features, sums.factors * signs, apart, 2 * (variance + np.mean(covers**2))))
    return found


def _of_admm(run: Run) -> list[Sums]:
    """The products of the features and the labels, averaged over a site's solves."""
    tags, contrast = ("classifier", "classifier without a fold"), np.array([-0.5, 0.5])
    drawn = _drawn(run, tags)
    if not drawn:
        return []
    products = next(
        call.arguments[0] for call in run.recording.calls if call.name == "own" and call.arguments[0].labels
    )
    model = run.result.model
    encoded = inputs_of(model.schema, model.predictor.scaling).encode(run.rows)
    features = products.features(model.predictor.heads[0].features(model.predictor.backbone, encoded)).T
    weights = _clipped(products.clipping.longest, np.linalg.norm(features, axis=1))
    exact = [np.mean([call.arguments[2] @ contrast for call in drawn[site]], axis=0) for site in range(run.reader)]
    factors = (OUTCOMES - products.responses.centres[1]) * weights * SHARE_READ
    return _at_each_site(run, Sums(np.c_[features, np.ones(len(features))], factors, 0, 0), exact, tags, contrast)


def _of_diffusion(run: Run) -> list[Sums]:
    """The labelled rows' part of the gradients, averaged over a site's hops. Its own rows show a usual row's slope."""
    if run.case.job != "smudc-paper":
        return []
    gradients, slopes = defaultdict(list), defaultdict(list)
    for call, of_rows in pairwise(run.recording.calls):
        if (call.name, of_rows.name) == ("_of_batch", "RowLosses"):
            objective, batch, _ = call.arguments
            labels, own = batch.labels[:, 0], _slopes(objective, batch, of_rows.result.slope)
            gradients[call.site].append((labels >= 0) * own @ batch.features.means)
            for outcome in (0, 1) if call.site == run.reader else ():
                slopes[outcome] += list((own / batch.weights)[labels == outcome])
    batch, usual = (
        _batches(run, objective.examples)[0],
        np.array([np.mean(slopes[outcome] or [0.0]) for outcome in (0, 1)]),
    )
    share = sum(map(len, slopes.values())) / len(gradients[run.reader]) / len(run.labelled)
    sums = Sums(batch.features.means, usual[:, None] * batch.weights * share, 0, 0)
    exact = [np.mean(gradients[site], axis=0) for site in range(run.reader)]
    return _at_each_site(run, sums, exact, ("gradient",), np.ones(1))


READINGS = [
    Reading("class sums and gradients", _summed, [(training, "class_grams"), (Objective, "gradient")]),
    Reading("each site's products", _of_admm, [(Site, "perturbed"), (Products, "own")]),
    Reading(
        "each site's gradients", _of_diffusion, [(Site, "perturbed"), (Objective, "_of_batch"), (paper, "RowLosses")]
    ),
]

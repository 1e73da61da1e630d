"""Readings of dSMUDC's sums, and of the terms that a star's leaf can solve for under the papers' neighbour-only modes.

The leaf is given each site's term just as that site's weights were made from it, which is the most that it could work
out. TabFedSL's head is read with the other ridge regressions, and its FedAvg reads no label.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.disclosure.reading import Found, Reading
from benchmarks.disclosure.runs import TARGET, Run
from hedgerow.data.rows import rows_of
from hedgerow.exchange.site import Site
from hedgerow.models.rvfl.fit.products import Products
from hedgerow.models.rvfl.inputs import inputs_of
from hedgerow.models.smudc.fit import solvers

CAUTIONS = (1e-4, 0.03)  # ridges on the whitening, as shares of the features' total variance
Terms = dict[tuple[str, int], dict[object, np.ndarray]]  # by what it is and its site, then by its draw


def _features(run: Run, people: pd.DataFrame) -> np.ndarray:
    """The features of these people, without the constant."""
    model = run.result.model
    predictor, rows = model.predictor, rows_of(model.schema, model.table(people))
    if run.case.job.startswith("rvfl"):
        encoded = inputs_of(model.schema, predictor.scaling).encode(rows)
        return predictor.heads[0].features(predictor.backbone, encoded).T
    return predictor.feature_map.features(predictor.feature_map.beliefs.about(model.schema, rows)).means[:, :-1]


def _along(features: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """How far each person lies along a sum of features times labels, once the features are whitened."""
    centred = features - features.mean(axis=0)
    covariance = centred.T @ centred / len(centred)
    ridges = (caution * np.trace(covariance) * np.eye(len(covariance)) for caution in CAUTIONS)
    return np.column_stack([centred @ np.linalg.solve(covariance + ridge, direction) for ridge in ridges])


def _contrast(by_class: np.ndarray) -> np.ndarray:
    """From two classes' summed features and then counts, the features' covariance with the outcome."""
    counts = np.maximum(by_class[:, -1], 0.5)
    return by_class[1, :-1] - counts[1] / counts.sum() * by_class[:, :-1].sum(axis=0)


def _summed(run: Run, _: None) -> Found:
    features = _features(run, run.people)

    def others(tag: str) -> list[np.ndarray]:
        return [each.total - each.terms[run.reader] for each in run.recording.tagged(tag)]

    # Without noise, each class's Gram matrix ends with its summed features.
    sums = np.mean(others("class sums") or others("class Gram matrices"), axis=0)[:, -features.shape[1] - 1 :]
    directions = [_contrast(sums)] + [np.mean(steps, axis=0)[:-1, 0] for steps in [others("gradient")] if steps]
    return Found(evidence=np.hstack([_along(features, direction) for direction in directions]))


@contextmanager
def _own_terms() -> Iterator[Terms]:
    terms: Terms = defaultdict(dict)
    own, perturbed, cover = Products.own, Site.perturbed, solvers.cover

    def products(self, chunks, draw=""):
        gram, cross = own(self, chunks, draw)
        if self.labels:
            terms["products", self.site.index][self.tag, draw] = cross.T
        return gram, cross

    def gradient(site, release, term, draw=""):
        noisy = perturbed(site, release, term, draw)
        if release.tag == "gradient":
            terms["gradient", site.index][draw] = noisy[:-1, 0]
        return noisy

    def covered(site, release, term, draw=""):
        drawn = cover(site, release, term, draw)
        terms["cover", site.index][draw] = drawn[:-1, 0]
        return drawn

    with (
        patch.object(Products, "own", products),
        patch.object(Site, "perturbed", gradient),
        patch.object(solvers, "cover", covered),
    ):
        yield terms


def _leaf(run: Run, terms: Terms) -> Found:
    """Each person is read from their own site's term, and from the other sites' total, in which the covers cancel."""
    features, sites = _features(run, run.people), range(run.case.sites)

    def mean(name: str, site: int) -> np.ndarray:
        return np.mean(list(terms[name, site].values()) or [0.0], axis=0)

    if run.case.job == "rvfl-paper":
        products = [mean("products", site) for site in sites]
        labelled = run.own.dropna(subset=TARGET)
        own = np.column_stack([_features(run, labelled), np.ones(len(labelled))])
        share = min(sum(products)[:, -1].sum() / run.result.schema.labels, 1)  # of the rows, in the average solve
        by_site = list(map(_contrast, products))
        total = _contrast(sum(products) - share * np.eye(2)[labelled[TARGET].to_numpy(int)].T @ own)
    else:
        by_site = [mean("gradient", site) + mean("cover", site) for site in sites]
        total = sum(mean("gradient", site) for site in sites if site != run.reader)
    at_home = np.array([_along(features, term) for term in by_site])[run.homes, np.arange(len(features))]
    return Found(evidence=np.hstack([at_home, _along(features, total)]))


READINGS = [
    Reading("class sums and gradients of smudc", ["smudc"], _summed),
    Reading("a leaf solves for the hub's term", ["rvfl-paper", "smudc-paper"], _leaf, _own_terms),
]

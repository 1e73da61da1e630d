"""The neighbourhoods of TabFedSL's head: what they gain from unlabelled rows, and their mathematics."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import make_moons
from sklearn.decomposition import PCA

from hedgerow.engines.embedded import run_at_sites, run_job, train
from hedgerow.models.tabfedsl import neighbourhoods
from hedgerow.models.tabfedsl.fit.training import agree_features
from hedgerow.outcomes.task import Task, task_of
from hedgerow.run_folder import load
from hedgerow.settings import resolve
from tests.support import QUICK

KEYS = QUICK | {"method": "tabfedsl", "target": "y", "head": "columns", "head-exchanges": 10}


def moons(rows, seed):
    points, labels = make_moons(rows, noise=0.06, random_state=seed)
    return pd.DataFrame(points + 10, columns=["a", "b"]).assign(y=np.where(labels, "upper", "lower"))


@pytest.fixture(scope="module")
def few_labels():
    frame = moons(3000, 0)
    return frame.assign(y=frame["y"].where(frame.index < 40))


@pytest.fixture(scope="module")
def run(few_labels):
    return train([few_labels], KEYS)


def test_a_few_labels_spread_along_their_clusters(run, few_labels, tmp_path):
    run.save(tmp_path / "run")
    test, without = moons(1000, 1), train([few_labels], KEYS | {"centres": 0}).model
    helped, alone = ((model.predict(test) != test["y"]).mean() for model in (load(tmp_path / "run"), without))
    assert helped < alone / 2
    assert "graph of 75 centres" in run.model.predictor.describe()


def test_they_are_the_same_however_the_rows_are_split(run, few_labels):
    whole, settings = task_of(run.model.schema, run.model.table(few_labels)), resolve(KEYS)

    def found(parts):
        def at_site(site):
            own = Task(whole.schema, whole.rows[parts[site.index]], whole.labels[parts[site.index]])
            return agree_features(site, own, settings, None).neighbourhoods.encode(whole.schema, whole.rows)

        return run_at_sites(at_site, len(parts))[0]

    rows = np.argsort(few_labels["a"].to_numpy())
    np.testing.assert_allclose(found(np.split(rows, [0, 500])), found([rows]), atol=1e-4)


def test_the_forecast_counts_their_rounds(few_labels):
    with_them, without = (
        run_job([few_labels], KEYS | {"job": "check"} | keys).metrics["forecast"] for keys in ({}, {"centres": 0})
    )
    assert with_them["rounds"] - without["rounds"] == 7


def test_the_axes_keep_the_distances_of_scikit_learns_components(monkeypatch):
    monkeypatch.setattr(neighbourhoods, "MOST_AXES", 3)
    monkeypatch.setattr(neighbourhoods, "WHITENING", 0)
    values = np.random.default_rng(0).normal(size=(50, 6)) * [5, 4, 3, 1, 1, 1]
    wanted = PCA(3).fit(values)
    found = values @ neighbourhoods.principal_axes(np.cov(values.T), 0)
    np.testing.assert_allclose(pdist(found), pdist(wanted.transform(values)) / wanted.explained_variance_.sum() ** 0.5)


def test_rows_that_are_all_alike_give_finite_coordinates():
    assert np.isfinite(neighbourhoods.principal_axes(np.zeros((3, 3)), 0.1)).all()
    assert np.isfinite(neighbourhoods.graph_coordinates(np.zeros((32, 2)), 8)).all()

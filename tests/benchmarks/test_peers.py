import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import log_loss

from benchmarks.peers import cases, results, summary
from benchmarks.peers.contenders import ALONE, FEDERATED, POOLED, Result, measure
from benchmarks.peers.learner import tune
from benchmarks.peers.network import Network, forward, gradients
from benchmarks.peers.trees import Bagging
from hedgerow.data.splits import deal


def toy(classes, split="iid", sites=3):
    """Separable blobs, a text column, a gap, and every fifth label hidden."""
    numbers, labels = make_blobs(300, centers=4 * np.eye(classes, 3), random_state=0)
    table = pd.DataFrame(numbers, columns=list("xyz")).assign(colour=["red", "blue"] * 150)
    table.loc[3, "x"] = np.nan
    shown = np.where(np.arange(200) % 5 == 0, -1, labels[:200])
    return cases.Case(table[:200], shown, deal(labels[:200], sites, split, 0), table[200:], labels[200:], classes, 0)


@pytest.mark.parametrize("classes", [pytest.param(2, marks=pytest.mark.extended), 3])
@pytest.mark.parametrize("name", [*FEDERATED, *POOLED])
def test_each_peer_learns(name, classes):
    case = toy(classes)
    sites, test_inputs = case.encoded
    learner = (FEDERATED | POOLED)[name][0].shortened()[0]
    fitted = learner.fit(sites, classes, 0)
    (probabilities,) = fitted.probabilities(test_inputs, [learner.rounds])
    assert np.mean(probabilities.argmax(axis=1) == case.test_labels) > 0.9
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert (fitted.bytes_per_site > 0) == (name in FEDERATED)


@pytest.mark.extended
def test_federation_beats_staying_alone_when_each_site_has_one_class():
    case = toy(3, "label-skew")
    assert measure(ALONE, case).accuracy < 0.5
    assert measure("logistic-fedavg", case).accuracy > 0.9
    assert measure("rvfl", case).accuracy > 0.9


def test_bagging_starts_from_even_odds_at_a_site_with_one_class():
    sites, test_inputs = toy(2, "label-skew", sites=2).encoded
    (probabilities,) = Bagging(rounds=2, rate=0.1, depth=2).fit(sites, 2, 0).probabilities(test_inputs, [2])
    np.testing.assert_allclose(probabilities, 0.5, atol=0.05)


def test_backpropagation_matches_finite_differences():
    rng = np.random.default_rng(0)
    layers = [rng.normal(size=shape) for shape in [(5, 6), (7, 4), (5, 3)]]
    direction = [rng.normal(size=layer.shape) for layer in layers]
    inputs, labels = rng.normal(size=(30, 4)) / 3, np.arange(30) % 3

    def loss(step):
        return log_loss(labels, forward([a + step * d for a, d in zip(layers, direction, strict=True)], inputs)[-1])

    slope = sum(np.vdot(g, d) for g, d in zip(gradients(layers, inputs, labels), direction, strict=True))
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-4)


def test_the_proximal_term_keeps_a_site_near_the_shared_model():
    sites, _ = toy(2).encoded

    def moved(mu):
        learner = Network(rounds=1, rate=0.05, weight_decay=0, steps=100, proximal_mu=mu)
        start = learner.start(sites[0].inputs.shape[1], 2, 0)
        return np.linalg.norm(learner.train(start, sites[0], {"server-round": 1, "seed": 0}).to_numpy_ndarrays()[0])

    assert moved(1.0) < moved(0.0) / 2


def test_tuning_passes_over_a_setting_that_cannot_learn():
    grid = [Network(rounds=4, rate=rate, weight_decay=0) for rate in (1e-6, 0.1, 1e-5)]
    assert tune(grid, toy(2).encoded[0], 2, 0).rate == 0.1


def test_everyone_gets_the_same_labels_and_no_test_row(shared_data):
    iid, skewed = (cases.load(cases.Cell("glass", split, 0.1, 1), shared_data) for split in ("iid", "dirichlet"))
    assert sorted([*skewed.features.index, *skewed.test_features.index]) == list(range(214))
    assert iid.features.equals(skewed.features)
    assert iid.labels.tolist() == skewed.labels.tolist()
    assert 15 <= np.count_nonzero(skewed.labels >= 0) <= 18
    for frame, site in zip(skewed.site_frames(), skewed.encoded[0], strict=True):
        assert frame[cases.TARGET].dropna().tolist() == site.labels.tolist()


def test_means_leave_out_glass_on_request_and_never_cover_a_gap(tmp_path, monkeypatch):
    def stored(name, cell):
        if name == "smudc" and cell == cases.Cell("bank", "dirichlet", 1.0, 2):
            return None
        return Result(0.94 if (name, cell.dataset) == ("rvfl", "glass") else 0.8, 0.9, 1.0, 1.0, 5, 1000)

    monkeypatch.setattr(results, "stored", stored)
    table = summary.collect()
    text = summary.tables(table)
    assert "| rvfl | 82.0 (80.0) |" in text
    assert "| smudc | not run | 80.0 (80.0) |" in text
    assert "| +2.00 over pooled-boosting (+2.0 to +2.0) | +0.00 over pooled-boosting" in text
    assert text.endswith("`smudc` lacks 1, on bank (splits: dirichlet).")
    summary.plot(table, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")

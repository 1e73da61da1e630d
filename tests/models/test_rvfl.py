"""D-sdRVFL as users meet it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_wine, make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from hedgerow.models.rvfl import fit as rvfl
from hedgerow.models.rvfl import plan as planning
from hedgerow.regression import gradients
from hedgerow.regression.gradients import Regression
from hedgerow.settings import resolve

QUICK = {"folds": 0, "baselines": False, "features": 96}


def table(rows, seed=0):
    """`two` and `three` follow from the columns; `few` is `two` with most labels missing."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 4)), columns=list("abcd"))
    frame["colour"] = random.choice(["red", "green", "blue"], rows)
    frame["two"] = np.where(frame["a"] + (frame["colour"] == "red") > 0.3, "yes", "no")
    frame["three"] = np.array(["low", "middle", "high"])[np.digitize(frame["b"], [-0.5, 0.5])]
    frame["few"] = frame["two"].where(np.arange(rows) % 3 == 0)
    return frame


TARGETS = ["two", "three", "few"]


def fitted(frame, target="y", **config):
    return train([frame], QUICK | {"target": target} | config)


def accuracy(model, frame, target="y", truth=None):
    classes = next(each.classes for each in model.schema.targets if each.name == target)
    predicted = np.array(classes)[model.probabilities(frame)[target].argmax(axis=1)]
    return np.mean(predicted == frame[truth or target].astype(str))


def halves(loader):
    frame = loader(as_frame=True).frame.rename(columns={"target": "y"})
    return frame.iloc[::2], frame.iloc[1::2]


@pytest.mark.slow
def test_one_site_equals_ten_skewed_sites():
    frame, unseen = table(300), table(300, seed=1)
    one = fitted(frame, TARGETS, min_category_count=1)
    ten = fitted(frame, TARGETS, min_category_count=1, sites=10, split="label-skew", topology="ring")
    assert ten.metrics["rounds"] == one.metrics["rounds"] <= 32
    for target, expected in one.model.probabilities(unseen).items():
        np.testing.assert_allclose(ten.model.probabilities(unseen)[target], expected, atol=1e-5)
        assert accuracy(ten.model, unseen, target, target.replace("few", "two")) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "config", [{}, {"group": "patient", "trees": True, "rounds": 10}, {"preset": "paper", "admm_steps": 5}]
)
def test_a_fit_reads_only_the_labels_of_its_mask(config, monkeypatch):
    frame = table(240).assign(patient=np.arange(240) // 2)
    fit, hidden = rvfl.fit, np.arange(240) >= 200
    monkeypatch.setattr(rvfl, "fit", lambda site, task, settings, _: fit(site, task, settings, [~hidden]))
    changed = frame.copy()
    changed.loc[hidden, TARGETS] = frame.loc[hidden, TARGETS].to_numpy()[::-1]
    first, second = (fitted(each, TARGETS, **config).model.probabilities(frame) for each in (frame, changed))
    assert not changed.equals(frame)
    for target in TARGETS:
        np.testing.assert_array_equal(first[target], second[target])


@pytest.mark.parametrize("classes", [pytest.param(2, marks=pytest.mark.extended), 4])
def test_shuffled_labels_score_at_chance(classes):
    frame = table(600).drop(columns=TARGETS).assign(y=np.random.default_rng(3).permutation(600) % classes)
    run = fitted(frame, sites=3, folds=3)
    assert run.metrics["scores"]["y"]["accuracy"] == pytest.approx(1 / classes, abs=0.06)
    assert run.model.probabilities(table(300, seed=1))["y"].max(axis=1).mean() < 1 / classes + 0.15


def test_repeated_visits_do_not_pass_for_knowledge():
    patients = table(100).drop(columns=TARGETS).assign(y=np.arange(100) % 2, patient=np.arange(100))
    visits = pd.concat([patients] * 4).assign(a=lambda frame: frame["a"] + np.linspace(0, 0.01, 400))
    grouped, by_row = fitted(visits, group="patient"), fitted(visits.drop(columns="patient"))
    confidence = [run.model.probabilities(table(300, seed=1))["y"].max(axis=1).mean() for run in (grouped, by_row)]
    assert confidence[0] < min(0.6, confidence[1] - 0.02)


@pytest.mark.parametrize("loader", [pytest.param(load_breast_cancer, marks=pytest.mark.extended), load_wine])
def test_a_timestamp_and_a_wild_value_leave_the_accuracy_alone(loader):
    training, test = halves(loader)
    clean = accuracy(fitted(training, sites=3).model, test)
    random = np.random.default_rng(4)
    training, test = (each.assign(seen=1.7e9 + random.integers(1000, size=len(each))) for each in (training, test))
    training.iloc[0, 0] = 1e30
    assert clean > 0.93
    assert accuracy(fitted(training, sites=3).model, test) == pytest.approx(clean, abs=0.025)


@pytest.mark.slow
def test_trees_find_sharp_rules_among_noise():
    frame = pd.DataFrame(np.random.default_rng(5).normal(size=(5000, 12))).add_prefix("x")
    frame["y"] = np.where(frame["x0"] > 0.2, frame["x1"] > -0.4, (frame["x2"] > 0) & (frame["x3"] < 0.5)).astype(int)
    blended, network = (fitted(frame[:3400], trees=trees) for trees in (None, False))
    errors = [1 - accuracy(each.model, frame[3400:]) for each in (blended, network)]
    assert errors[0] < min(0.025, errors[1])
    assert "boosted trees" in blended.model.predictor.describe()


@pytest.mark.parametrize("sites", [pytest.param(1, marks=pytest.mark.extended), 3])
def test_copies_of_the_rows_do_not_make_it_confident(sites):
    """At three sites, a row's copy is mostly at another."""
    random = np.random.default_rng(7)
    frame = pd.DataFrame(random.normal(size=(2120, 12)).round(2)).add_prefix("v")
    frame["y"] = (random.logistic(size=len(frame)) < (frame["v0"] + frame["v1"]) / 2).astype(int)
    models = (fitted(pd.concat([frame[:120]] * times), sites=sites, features=None).model for times in (1, 2))
    once, twice = (log_loss(frame["y"][120:], model.predict_proba(frame[120:])) for model in models)
    assert twice < 1.1 * once


def test_a_small_table_finds_that_a_treatment_scales_the_strongest_of_many_columns():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(2500, 20))).add_prefix("x")
    frame["arm"] = random.choice(["control", "treated"], len(frame))
    frame["y"] = (frame["x0"] + 2) * np.where(frame["arm"] == "treated", 0.4, 1) + 0.3 * random.normal(size=len(frame))
    model = fitted(frame[:500], sites=2, outcome="number", features=None).model
    # The noise alone gives 0.09, and the best sum of separate effects 0.18.
    assert np.mean((model.predict(frame[500:]) - frame["y"][500:]) ** 2) < 0.145


def test_a_small_noisy_table_ends_early_and_the_key_ends_it_earlier():
    frame = table(240).drop(columns=["three", "few"])
    frame["two"] = frame["two"].where(np.arange(240) % 2 == 0, frame["two"].to_numpy()[::-1])
    usual, short = (fitted(frame, "two", sites=2, rounds=rounds).metrics["rounds"] for rounds in (38, 4))
    assert short < usual <= short + 6


@pytest.mark.slow
@pytest.mark.parametrize("connections", [pytest.param("direct", marks=pytest.mark.extended), "dense"])
def test_admm_and_the_exact_solver_give_one_model(connections):
    frame = table(150).drop(columns="few")
    config = {"layers": 2, "width": 4, "connections": connections, "features": 0, "penalty": 1.0, "sites": 3}
    config |= {"admm_steps": 200, "admm_tolerance": 1e-4, "perturb": False}
    exact, admm = (fitted(frame, "three", ignore="two", solver=way, **config).model for way in ("exact", "admm"))
    for layer, other in zip(exact.predictor.backbone.encoders, admm.predictor.backbone.encoders, strict=True):
        np.testing.assert_allclose(layer.weights, other.weights, atol=0.05)
    weights = [model.predictor.heads[0].scores[0].weights for model in (exact, admm)]
    assert weights[0].shape == (3, 7 + (8 if connections == "dense" else 4))
    np.testing.assert_allclose(*weights, atol=0.01)


@pytest.mark.parametrize(
    ("perturb", "two", "few"), [pytest.param(False, 0.9, 0.85, marks=pytest.mark.slow), (True, 0.8, 0.65)]
)
@pytest.mark.slow
def test_the_paper_preset_learns_by_consensus(perturb, two, few):
    """Each site adds the whole noise to its 100 rows, of which 33 have a label of `few`."""
    keys = {"preset": "paper", "features": 0, "admm_steps": 15, "sites": 3, "topology": "star", "perturb": perturb}
    run = fitted(table(300), TARGETS, **keys)
    assert accuracy(run.model, table(300, seed=1), "two") > two
    assert accuracy(run.model, table(300, seed=1), "few", "two") > few
    assert accuracy(run.model, table(300, seed=1), "three") > 0.6


def test_two_labels_are_enough_without_a_floor():
    frame = pd.DataFrame({"x": np.r_[-3, 3, np.linspace(-4, 4, 20)], "y": ["low", "high", *[None] * 20]})
    config = {"sites": 2, "min-category-count": 1}
    assert accuracy(fitted(frame, perturb=False, **config).model, frame[:2]) == 1
    # The noise hides two labels, and must not pass for knowledge.
    assert np.abs(fitted(frame, **config).model.predict_proba(frame) - 0.5).max() < 0.3


def test_every_kind_of_row_in_a_coarse_table_is_learned_and_has_an_interval():
    random = np.random.default_rng(8)
    frame = pd.DataFrame(random.choice(["no", "yes"], (1500, 2)), columns=["a", "b"])
    means = 3.0 * (frame["a"] != frame["b"])
    frame["y"] = means + random.normal(size=1500)
    found = fitted(frame, outcome="number", sites=2).model.predict_table(frame)
    assert np.abs(found["y_predicted"] - means).max() < 0.25
    assert 0.86 < frame["y"].between(found["y_lower"], found["y_upper"]).mean() < 0.94


@pytest.mark.extended
def test_a_large_table_of_few_different_rows_is_learned_with_confidence():
    frame = pd.DataFrame({"x": list("abc") * 7000}).assign(y=lambda frame: frame["x"])
    assert fitted(frame).model.probabilities(frame[:3])["y"].diagonal().min() > 0.99


@pytest.mark.extended
def test_each_of_many_targets_gets_the_model_that_it_would_get_alone(monkeypatch):
    monkeypatch.setattr(planning, "MOST_TUNED_TARGETS", 0)  # so many share their features, which are never tuned
    frame = table(400).drop(columns=TARGETS)
    targets = {f"y{k}": (frame["abcd"[k % 4]] > k / 10).astype(int) for k in range(9)}
    masked = {name: labels.where(np.arange(400) % 9 != k) for k, (name, labels) in enumerate(targets.items())}
    model = fitted(frame.assign(**masked)[:250], list(targets), sites=2, perturb=False).model
    alone = fitted(frame.assign(y4=masked["y4"])[:250], "y4", perturb=False).model
    assert np.abs(model.probabilities(frame)["y4"] - alone.probabilities(frame)["y4"]).mean() < 0.01
    assert min(accuracy(model, frame.assign(**targets)[250:], name) for name in targets) > 0.88


@pytest.mark.extended
def test_five_hundred_classes():
    random = np.random.default_rng(6)
    labels = np.arange(3000) % 500
    frame = pd.DataFrame(random.normal(size=(500, 12))[labels] + 0.1 * random.normal(size=(3000, 12))).add_prefix("x")
    model = fitted(frame.assign(y=labels)[:2500], features=512, perturb=False).model
    assert accuracy(model, frame.assign(y=labels)[2500:]) > 0.9


@pytest.mark.extended
def test_a_wide_table_is_projected():
    random = np.random.default_rng(7)
    labels = np.arange(200) % 2
    frame = pd.DataFrame(random.integers(4, size=(200, 2200)) + np.outer(labels, np.arange(2200) < 100))
    frame = pd.concat([frame.add_prefix("x"), pd.Series(labels, name="y")], axis=1)
    model = fitted(frame[:120], features=None, perturb=False).model
    assert len(model.predictor.blends[0].score.weights) < 1600
    assert accuracy(model, frame[120:]) > 0.9


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"sum": "dac"}, "sum=tree or solver=admm"),
        ({"solver": "admm", "trees": True}, "trees=true needs solver=exact"),
        ({"rounds": 9, "trees": True}, "trees=true needs rounds=10 or more"),
        ({"connections": "dense", "layers": 8, "width": 512}, "Lower layers or width"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(config, message):
    with pytest.raises(BadInput, match=message):
        resolve({"target": "y", **config})


def test_two_numbers_that_act_only_together_are_found_among_many():
    random = np.random.default_rng(9)
    frame = pd.DataFrame(random.normal(size=(4000, 16)).round(3)).add_prefix("x")
    truth = 2 * frame["x3"] * frame["x11"]
    frame["y"] = (random.logistic(size=len(frame)) < truth).astype(int)
    model = fitted(frame[:2600], sites=2, features=None, trees=False).model
    best = log_loss(frame["y"][2600:], 1 / (1 + np.exp(-truth[2600:])))
    assert log_loss(frame["y"][2600:], model.predict_proba(frame[2600:])) < best + 0.04 < np.log(2) - 0.09
    assert "along what a first fit found" in model.predictor.describe()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(1, 6))])
def test_classes_that_nearly_separate_are_learned_steadily(seed):
    """Their curvature gathers on a few rows, where a step by the Gram matrix alone overshoots."""
    features, labels = make_blobs(1800, 6, centers=6, cluster_std=2.2, random_state=3)
    frame = pd.DataFrame(features).add_prefix("x").assign(y=labels)
    best = LinearDiscriminantAnalysis().fit(features[:900], labels[:900]).predict_proba(features[900:])
    model = fitted(frame[:900], trees=False, seed=seed).model
    assert log_loss(labels[900:], model.predict_proba(frame[900:])) < log_loss(labels[900:], best) + 0.04


@pytest.mark.slow
@pytest.mark.parametrize("trees", [False, True])
def test_a_table_too_long_to_keep_its_features_is_learned_from_all_its_rows(trees, monkeypatch):
    """The sample has about a fifth of the rows, and even an exact fit to those is further from the truth."""
    monkeypatch.setattr(planning, "LONG_TABLE", 5000)
    monkeypatch.setattr(gradients, "MOST_CELLS", 50_000)
    random = np.random.default_rng(11)
    frame = pd.DataFrame(random.normal(size=(9000, 30)).round(3)).add_prefix("x")
    chances = 1 / (1 + np.exp(-frame @ random.normal(0, 0.25, 30)))
    frame["y"] = (random.random(len(frame)) < chances).astype(int)
    model = fitted(frame[:8000], sites=2, features=0, layers=0, trees=trees, rounds=14).model
    of_a_sample = LogisticRegression().fit(frame[:1600].drop(columns="y"), frame["y"][:1600])
    unseen = frame[8000:].drop(columns="y")
    own, other = (np.mean((each.predict_proba(unseen)[:, 1] - chances[8000:]) ** 2) for each in (model, of_a_sample))
    assert own < 0.75 * other


def test_the_last_steps_keep_the_precision_that_the_intervals_were_measured_at():
    frame = table(3000).drop(columns=TARGETS).assign(y=lambda frame: 2 * frame["a"] + frame["b"])
    found = fitted(frame[:1200], outcome="number").model.predict_table(frame[1200:])
    assert frame["y"][1200:].between(found["y_lower"], found["y_upper"]).mean() > 0.84


@pytest.mark.slow
def test_tuned_fits_declare_their_repeats_and_keep_to_the_forecast(monkeypatch):
    """The flags need one ramp each, so tuning gives the other numbers many more than they began with."""
    random = np.random.default_rng(10)
    frame = pd.DataFrame(random.integers(2, size=(1400, 11))).add_prefix("flag")
    frame[["a", "b"]] = random.normal(size=(1400, 2)).round(3)
    frame["y"] = (np.sin(3 * frame["a"]) + frame["a"] * frame["b"] > 0).astype(int)
    monkeypatch.setattr(planning, "INFORMATIVE_FOR_A_PAIR", 1)
    with recorded([(Regression, "totals")]) as wire:
        model = fitted(frame, features=16, folds=1, trees=True).model
    steps = wire.tagged("network 1, tuned, gradient")
    assert 24 < len(steps) <= steps[0].arguments("totals")[0][0].repeats
    own, of_fold = wire.tagged("network, pairs")
    assert of_fold.release.noise > own.release.noise
    forecast = rvfl.cost(model.schema, model.settings.model_copy(update={"trees": False}), 1)
    assert 8 * wire.tagged("network 1, tuned, Gram matrix")[0].numbers <= forecast.largest_message


def test_many_rows_of_few_people_are_a_small_table():
    """By its rows it would get trees, and intervals from the 24 people whom those hold out."""
    visits = table(120).drop(columns=TARGETS).reset_index(names="patient").loc[np.arange(1200) // 10]
    visits["y"] = visits["a"] + visits.pop("d") + np.random.default_rng(11).normal(0, 0.2, 1200)
    models = [fitted(visits, outcome="number", group="patient", seed=seed).model for seed in range(3)]
    assert "blend" not in models[0].predictor.describe()
    found = pd.concat([model.predict_table(visits) for model in models])
    assert (found["y_upper"] - found["y_lower"]).median() < 5.5  # 3.4 is the least that covers

"""A site's correction of the joint model, against scikit-learn and against studies with a known truth."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from hedgerow.data.schema import Target
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import train
from hedgerow.jobs.adapting import adapt, labelled_task
from hedgerow.models.adaptation import Adaptation, LabelledSample, fit_correction, fit_joint_correction
from hedgerow.numerics.components import Components
from hedgerow.outcomes.quantities.agreement import Quantity
from hedgerow.outcomes.quantities.tally import published

COLUMNS = 6


def sample(inputs, labels, classes=2):
    target = Target("y", tuple("abcde"[:classes]), np.bincount(labels, minlength=classes), positive=1)
    return LabelledSample(target, Components(inputs), labels)


def pair(log_odds):
    return np.column_stack([expit(-log_odds), expit(log_odds)])


def excess_loss(truth, given):
    return float((truth * np.log(truth / given)).sum(axis=1).mean())


def study(rows, shift=0.0, sign=1.0, seed=0):
    """The joint model's probabilities, the inputs, the site's true probabilities and its labels."""
    generator = np.random.default_rng(seed)
    inputs = generator.normal(size=(rows, COLUMNS))
    joint = inputs @ np.linspace(-1, 1, COLUMNS)
    truth = pair(sign * joint + shift)
    return pair(joint), inputs, truth, (generator.random(rows) < truth[:, 1]).astype(int)


def adapted_excess(rows, seed, **site):
    joint, inputs, _, labels = study(rows, seed=seed, **site)
    effects, _ = fit_correction(sample(inputs, labels), joint)
    joint, inputs, truth, _ = study(2000, seed=99, **site)
    return excess_loss(truth, effects(joint, inputs))


@pytest.mark.parametrize("rows", [1, 10, 300])
def test_a_site_like_the_others_keeps_nearly_the_joint_model(rows):
    assert np.mean([adapted_excess(rows, seed) for seed in range(50)]) < 0.02


def test_a_site_with_more_events_gets_its_own_intercept():
    joint, _, truth, _ = study(2000, shift=1.5)
    assert excess_loss(truth, joint) > 0.15
    assert np.mean([adapted_excess(200, seed, shift=1.5) for seed in range(5)]) < 0.02


def test_a_site_where_the_joint_model_is_wrong_does_as_well_as_its_own_regression():
    _, inputs, _, labels = study(400, sign=-1.0)
    own = LogisticRegression().fit(inputs, labels)
    _, inputs, truth, _ = study(2000, sign=-1.0, seed=99)
    assert adapted_excess(400, 0, sign=-1.0) < excess_loss(truth, own.predict_proba(inputs)) + 0.01


def test_a_site_learns_which_classes_it_holds_even_without_inputs():
    generator = np.random.default_rng(0)
    joint, inputs = softmax(generator.normal(size=(100, 5)), axis=1), np.empty((100, 0))
    effects, _ = fit_correction(sample(inputs, generator.integers(2, size=100), 5), joint)
    assert effects(joint, inputs)[:, :2].sum(axis=1).min() > 0.9


def test_a_few_labels_do_not_raise_the_risk_of_a_rare_event():
    inputs = np.random.default_rng(0).normal(size=(5, COLUMNS))
    joint = pair(np.linspace(-4.5, -3.5, 5))
    effects, _ = fit_correction(sample(inputs, np.zeros(5, int)), joint)
    assert effects(joint, inputs)[:, 1].mean() <= joint[:, 1].mean()


@pytest.mark.parametrize(("rate", "chosen"), [(1 / 3, 1), (0.005, 2)])
def test_an_absent_class_is_ruled_out_only_if_it_is_common_elsewhere(rate, chosen):
    labels, inputs = np.arange(300) % 2, np.empty((300, 0))
    learned_by_heart = softmax(12.0 * np.eye(3)[labels], axis=1)
    null = np.array([1 - rate, 1 - rate, 2 * rate]) / 2
    effects = fit_joint_correction(sample(inputs, labels, 3), learned_by_heart, null, share=0.3)
    assert effects(np.array([[0.001, 0.009, 0.99]]), inputs[:1]).argmax() == chosen


def test_a_model_that_owes_its_fit_to_these_very_rows_is_trusted_less():
    generator = np.random.default_rng(0)
    inputs, labels = generator.normal(size=(300, 30)), generator.integers(2, size=300)
    overfitted = LogisticRegression().fit(inputs, labels).predict_proba(inputs)
    elsewhere, here = (
        fit_joint_correction(sample(inputs, labels), overfitted, np.full(2, 0.5), share).trust for share in (0.0, 1.0)
    )
    assert here < 0.3 < 0.7 < elsewhere


@pytest.mark.parametrize("kind", ["number", "count"])
@pytest.mark.parametrize(("trust", "shift"), [(1, 0), (1, 3), (0, 0)])
def test_a_number_or_a_count_gets_its_sites_level_and_trust(kind, trust, shift):
    generator = np.random.default_rng(0)
    inputs, joint = generator.normal(size=(200, COLUMNS)), generator.normal(size=200)  # no slope can undo the scores
    truth, link = trust * joint + shift, {"number": np.asarray, "count": np.log}[kind]
    if kind == "number":
        labels, values = generator.normal(truth, 0.3), joint[:, None] + [0, -0.5, 0.5]
    else:
        truth, means = truth + 2, np.exp(joint + 2)[:, None]
        labels, values = generator.poisson(np.exp(truth)).astype(float), means + np.sqrt(means) * [0, -1.6, 1.6]
    target = Quantity("y", kind, np.array([200.0, 200, 400, 100]), 1.0, 1.0, 0.0, 9.0, signed=False)
    correction, _ = fit_correction(LabelledSample(target, Components(inputs), labels), values)
    assert correction.trust == pytest.approx(trust, abs=0.02)
    assert np.abs(link(correction(values, inputs)[:, 0]) - truth).mean() < 0.06


def test_a_small_site_like_the_others_keeps_the_scale_of_a_counts_scores():
    target, trusts = Quantity("y", "count", np.array([200.0, 200, 400, 100]), 1.0, 1.0, 0.0, 9.0, signed=False), []
    for seed in range(20):
        generator = np.random.default_rng(seed)
        inputs = generator.normal(size=(8, 4))
        means = np.exp(1 + inputs[:, :1])
        labelled = LabelledSample(target, Components(inputs), generator.poisson(means[:, 0]).astype(float))
        trusts.append(fit_correction(labelled, means + np.sqrt(means) * [0, -1.6, 1.6])[0].trust)
    assert np.mean(trusts) > 0.975


@pytest.mark.slow
def test_few_labels_of_many_classes_are_not_learned_by_heart(shared_data):
    """In one fold at Cleveland, the evidence swings between the narrowest prior and the widest."""
    files = [shared_data / f"heart-{name}.csv.gz" for name in ("cleveland", "hungarian", "switzerland", "va")]
    site = train(files, {"target": "num", "labelled": 0.3, "folds": 2}).metrics["site_scores"]["heart-cleveland"]
    assert site["adapted"]["num"]["log_loss"] < site["scores"]["num"]["log_loss"] + 0.05


def measured(rows, seed, outcome="number", shift=0, spread=1, slope=0):
    generator = np.random.default_rng(seed)
    inputs = generator.normal(size=(rows, 10)).round(2)
    score = inputs[:, 0] + slope * inputs[:, 2:8].sum(axis=1) + shift
    noise = spread * generator.normal(size=rows)
    labels = generator.poisson(np.exp(1.5 + score / 2)) if outcome == "count" else (100 + score + noise).round(2)
    return pd.DataFrame(inputs).add_prefix("x").assign(y=labels)


@cache
def joint_model(outcome):
    keys = {"target": "y", "outcome": outcome, "method": "glm", "folds": 0, "baselines": False}
    return train([measured(600, 0, outcome)], keys).model


def task_at(joint, frame):
    return labelled_task(joint, load_table(frame, joint.settings))


@pytest.mark.parametrize(
    ("outcome", "labels", "site", "least", "most"),
    [
        ("number", 300, {}, 0.88, 0.95),
        ("number", 300, {"spread": 3}, 0.88, 0.92),
        ("number", 6, {"spread": 3}, 0.8, 0.97),
        ("number", 12, {"slope": 0.8}, 0.86, 0.97),
        ("count", 6, {"shift": -3}, 0.9, 1),
    ],
    ids=["alike", "noisier", "noisier with few labels", "slopes of its own", "lower counts"],
)
def test_adapted_intervals_cover_at_the_site(outcome, labels, site, least, most):
    joint, covered = joint_model(outcome), []
    new = measured(1500, 1, outcome, **site)
    task = task_at(joint, new)
    for draw in range(20):
        training = np.isin(np.arange(1500), np.random.default_rng(draw).choice(1500, labels, replace=False))
        predict = partial(joint.predictor.predict, joint.schema)
        (values,) = Adaptation.fitted(task, predict, training).predict(joint.schema, predict, task.rows)
        _, lower, upper = published(joint.schema.targets[0], values).T
        covered.append(new["y"].between(lower, upper)[~training].mean())
    assert least <= np.mean(covered) <= most


@pytest.mark.parametrize("copied", [40, 15])
def test_copies_of_a_row_change_no_adaptation(copied):
    joint, ours = joint_model("number"), measured(40, 1, slope=0.3)
    once, often = (adapt(joint, task_at(joint, rows)) for rows in (ours, pd.concat([ours, *[ours[:copied]] * 2])))
    np.testing.assert_allclose(often.effects[0].weights, once.effects[0].weights)
    assert often.effects[0].widening == pytest.approx(once.effects[0].widening)

"""Folds that follow the model, and baselines that follow the folds."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from hedgerow.data.rows import rows_of
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_job
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.site import Site, evaluated
from hedgerow.jobs.validation.cross_validation import _fit_folds, fit_method
from hedgerow.jobs.validation.folds import Folds
from hedgerow.outcomes.task import task_of
from hedgerow.regression import following
from hedgerow.regression.gradients import Regression
from hedgerow.settings import resolve

LABELS, FOLDS = 90, 3


class Noisy(Site):
    """A network of one, which adds the gate's noise and keeps each term and total by its tag."""

    def _exchange(self, route, release, payload):
        sent, term = self.memo.setdefault("sent", defaultdict(list))[release.tag], evaluated(payload)
        sent.append((term, self.perturbation.share(release, term, str(len(sent)), 0, 1) if release.per_row else term))
        return sent[-1][1]


def rare_events(rows, seed):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.normal(size=(rows, 8)).round(2)).add_prefix("x")
    return frame.assign(y=1 * (generator.random(rows) < expit(0.5 * frame["x0"] + 0.5 * frame["x1"] - 2.2)))


def task_from(frame, **keys):
    keys = {"target": "y"} | keys
    settings = resolve(keys)
    return task_of(run_job([frame], keys | {"job": "check"}).schema, load_table(frame, settings, ["y"])), settings


def fitted(task, settings, folds=FOLDS, seed=0):
    site = Noisy("north", perturbation=Perturbation(bytes([seed]), rehearsed=True))
    return _fit_folds(site, task, settings, Folds(np.arange(len(task.rows)) % folds, folds), fit_method)[0].predictors


@pytest.fixture(scope="module", params=["two classes", "three classes", "number"])
def step(request):
    """The fits of a convoy as they stand in their third step."""
    generator = np.random.default_rng(0)
    cause = generator.normal(size=200)
    frame = pd.DataFrame((cause[:, None] + generator.normal(size=(200, 5))).round(2)).add_prefix("x")
    amounts = pd.Series(cause + generator.uniform(-1, 1, 200)).round(2)[:LABELS]
    labels = amounts if request.param == "number" else pd.qcut(amounts, 2 + ("three" in request.param), labels=False)
    task, settings = task_from(frame.assign(y=labels), outcome="number" if request.param == "number" else "classes")
    seen, measure = [], following._measure
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(following, "_measure", lambda leads, folds: seen.append(leads) or measure(leads, folds))
        fitted(task, settings.model_copy(update={"rounds": 5}))
    assert len(seen[2]) == 1 + 3 * FOLDS
    return seen[2]


def summed(leads, relabel=lambda labels: labels):
    """Sum a step again, perhaps with other labels. It gives each fit's gradient, and what the site put into its sum."""
    site, again = Noisy("north", perturbation=Perturbation(b"", rehearsed=True)), []
    for regression, state in leads:
        labels = regression.task.labels.copy()
        labels[:LABELS] = relabel(labels[:LABELS])
        design = replace(regression.design, name=f"{regression.design.name} {len(again)}")
        task = replace(regression.task, labels=labels)
        again.append(following.Lead(replace(regression, site=site, task=task, design=design), state))
    gradients = [totals.gradient for totals, _ in following._measure(again, FOLDS)]
    return gradients, [sent[0][0][0] for sent in site.memo["sent"].values()]


def test_each_follower_gets_the_gradient_of_its_own_rows_and_features(step):
    (model, of_model), exact = step[0], [lead._replace(regression=replace(lead[0], site=Site("a"))) for lead in step]
    lengths = model.lengths(model.scales(of_model).features)
    for (regression, state), (totals, _) in zip(exact, following._measure(exact, FOLDS), strict=True):
        rows = regression.task.rows[np.arange(LABELS)]
        features = np.column_stack([regression.design.features(rows), np.ones(LABELS)]) - regression.layout.means
        slopes = state.guard.loss(state.trial @ features.T, regression.task.labels[:LABELS, 0]).gradient
        expected = slopes * regression.training[:LABELS] / np.maximum(lengths, 1) @ features
        np.testing.assert_allclose(totals.gradient, expected, atol=1e-6)


def test_a_held_out_label_cancels_in_its_folds_totals(step):
    def other_held_out_labels(labels):
        labels[::FOLDS] = labels[::FOLDS][::-1].copy()
        return labels

    for number, pair in enumerate(zip(summed(step)[0], summed(step, other_held_out_labels)[0], strict=True)):
        assert np.allclose(*pair, atol=1e-6) == (number % FOLDS == 1)


@pytest.mark.parametrize("step", ["two classes", "three classes"], indirect=True)
def test_what_a_baseline_sums_of_its_gradient_holds_no_label(step):
    for number, pair in enumerate(zip(summed(step)[1], summed(step, np.flipud)[1], strict=True)):
        assert np.allclose(*pair, atol=1e-6) == (number > FOLDS)


def test_a_baseline_sums_its_sizes_with_the_noise_of_a_fit_by_itself(step):
    noises = [totals.size_noise for totals, _ in following._measure(step, FOLDS)]
    for (regression, state), noise in zip(step, noises, strict=True):
        np.testing.assert_allclose(noise, Regression.totals(regression, state).size_noise)


def test_a_fold_does_not_learn_how_many_events_it_holds_out():
    frame = rare_events(240, 0)
    frame["y"] = 1 * (np.random.default_rng(0).random(240) < np.resize([0.6, 0.1, 0.1], 240))
    task, settings = task_from(frame, baselines=False)
    first, *others = (each.predict(task.schema, task.rows)[0][:, 1].mean() for each in fitted(task, settings)[1:])
    assert first < 0.5 * min(others)


@pytest.mark.slow
def test_with_rare_events_the_folds_are_nearly_as_good_as_the_saved_model():

    gaps, fresh = [], rare_events(2000, 99)
    for seed in range(6):
        task, settings = task_from(rare_events(400, seed), baselines=False)
        rows = rows_of(task.schema, load_table(fresh, settings, ["y"]))
        predictors = fitted(task, settings, folds=5, seed=seed)
        saved, *folds = (roc_auc_score(fresh["y"], each.predict(task.schema, rows)[0][:, 1]) for each in predictors)
        gaps.append(np.mean(folds) - saved)
    assert -0.025 < np.mean(gaps) < 0.005

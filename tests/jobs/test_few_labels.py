"""What a run says its unlabelled rows added, and what it forecasts for more labels."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from hedgerow.data.demo import TARGET, demo_table
from hedgerow.data.encoding import Rows
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_job, train
from hedgerow.exchange.perturbation import Perturbation
from hedgerow.exchange.site import Site, evaluated
from hedgerow.jobs.validation.baselines import fit_baselines
from hedgerow.jobs.validation.folds import Folds
from hedgerow.jobs.validation.learning_curve import SHARES_WON, Gap, learning_curves
from hedgerow.models.base import learner_of
from hedgerow.outcomes.task import task_of
from hedgerow.report.few_labels import unlabelled_answer
from hedgerow.report.pages import model_page
from hedgerow.report.terminal import print_scores
from hedgerow.settings import resolve


def table(rows=300, labels=90, seed=0):
    rng = np.random.default_rng(seed)
    cause = rng.normal(size=rows)
    frame = pd.DataFrame((cause[:, None] + rng.normal(size=(rows, 6))).round(2)).add_prefix("x")
    amounts = pd.Series(cause + rng.normal(size=rows) / 2).round(2)[:labels]
    return frame.assign(y=amounts.gt(0).map({True: "yes", False: "no"}), amount=amounts)


@pytest.fixture(scope="module")
def task():
    keys = {"target": "y", "ignore": "amount"}
    return task_of(run_job([table()], keys | {"job": "check"}).schema, load_table(table(), resolve(keys), ["y"]))


class Listener(Site):
    """Keeps what it would send, by the tag."""

    def _exchange(self, route, release, payload):
        term = evaluated(payload)
        self.memo.setdefault("sent", defaultdict(list))[release.tag].append((release, term))
        return term


def folds_of(task):
    return Folds(np.where(task.known[:, 0], np.arange(len(task.rows)) % 2, -1), 2)


@pytest.mark.parametrize("method", ["rvfl", "smudc"])
def test_the_comparison_reads_no_unlabelled_row(task, method):
    settings, folds = resolve({"target": "y", "method": method}), folds_of(task)
    others = replace(task, rows=Rows(np.where(task.known, task.rows.numbers, task.rows.numbers[::-1]), task.rows.codes))

    def answers(own):
        rivals = fit_baselines(Site.alone("north"), own, settings, folds).labelled_only
        usual = learner_of(method).fit(Site.alone("north"), own, settings, folds.trainings[:1])[0]
        return rivals[0](task.rows)[0], usual.predict(task.schema, task.rows)[0]

    (rival, usual), (same_rival, other) = answers(task), answers(others)
    np.testing.assert_array_equal(rival, same_rival)
    assert np.abs(usual - other).max() > 1e-3


def test_the_comparison_has_the_noise_of_the_folds_and_its_own_tags(task):
    settings, folds = resolve({"target": "y"}), folds_of(task)
    site = Listener("north", perturbation=Perturbation(b"secret"))
    learner_of("rvfl").fit(site, task, settings, [np.ones(len(task.rows), bool), *folds.trainings])
    fit_baselines(site, task, settings, folds)
    saved, *of_folds = (release.noise for release, _ in site.memo["sent"]["network, gradient"][:3])
    assert [release.noise for release, _ in site.memo["sent"]["labelled only: network, gradient"][:2]] == of_folds
    assert saved < min(of_folds)


def test_a_forecast_wins_a_share_of_the_gap_and_stays_possible(task):
    scores, share = {"y": {"accuracy": 0.8, "log_loss": 0.5}}, SHARES_WON[2]
    for gaps, expected in [((0.2, 0.1), (0.1, 0.2)), ((-0.2, -0.1), (0, 0)), ((9, 0.9), (0.2, 0.5))]:
        now, twice, _ = learning_curves(task.schema, scores, [[Gap(each, 0) for each in gaps]])["y"]
        assert now == {"labels": 90, "is_forecast": False, **scores["y"]}
        assert twice["labels"] == 180
        assert [twice["accuracy"] - 0.8, 0.5 - twice["log_loss"]] == pytest.approx(share * np.array(expected))
    assert not learning_curves(task.schema, {"y": {"accuracy": None, "log_loss": None}}, [[Gap(0.1, 0)] * 2])


@pytest.mark.parametrize(
    ("interval", "headline"),
    [
        ([-0.2, -0.01], "Yes."),
        ([-0.2, 0.1], "No detectable difference in log-loss."),
        ([0.01, 0.2], "No, they did harm."),
    ],
)
def test_the_answer_follows_the_interval_of_the_loss(interval, headline):
    differences = {"log_loss": {"value": np.mean(interval), "interval": interval}}
    metrics = {
        "settings": {"outcome": "classes", "method": "rvfl", "baselines": True, "preset": "default"},
        "baselines": {"y": {"labelled_only": {"differences": differences}}},
    }
    assert unlabelled_answer(metrics, "y")[0] == headline


@pytest.mark.slow
def test_the_gap_is_that_between_the_learned_rows_and_the_held_out_ones():
    frame = table(labels=60).assign(**{f"noise{at}": np.random.default_rng(at).normal(size=300) for at in range(20)})
    run = train([frame], {"target": "y", "ignore": "amount", "perturb": False, "baselines": False, "folds": 3})
    now, twice, _ = run.metrics["learning_curve"]["y"]
    gap = (run.model.predict(frame[:60]) == frame["y"][:60]).mean() - now["accuracy"]
    assert gap > 0.03
    assert twice["accuracy"] - now["accuracy"] == pytest.approx(SHARES_WON[2] * gap, abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "is_compared"),
    [
        ({"target": "amount", "ignore": "y", "outcome": "number"}, True),
        ({"method": "smudc"}, True),
        ({"method": "boosting", "rounds": 8}, False),
        pytest.param({"method": "tabfedsl", "rounds": 1, "local-epochs": 1}, True, marks=pytest.mark.extended),
    ],
)
def test_the_terminal_and_the_page_say_both(keys, is_compared, capsys):
    keys = {"target": "y", "ignore": "amount", "sites": 2, "folds": 1} | keys
    run = train([table()], keys)
    print_scores(run.metrics)
    for text in (capsys.readouterr().out, model_page(run.metrics, run.model)):
        assert "Twice the labels, 180 in all" in text
        assert ("Against the same method without them" in text) == is_compared
    assert ("labelled_only" in run.metrics["baselines"][keys["target"]]) == is_compared


@pytest.mark.slow
def test_a_fully_labelled_table_gets_neither():
    metrics = train([table(90)], {"target": "y", "ignore": "amount", "folds": 1}).metrics
    assert "learning_curve" not in metrics
    assert "labelled_only" not in metrics["baselines"]["y"]


@pytest.mark.extended
def test_the_demo_shows_a_gain_and_its_accepted_labels_keep_their_bound():
    from sklearn.datasets import load_digits

    frame = demo_table()
    run, unlabelled = train([frame], {"target": TARGET, "sites": 5, "folds": 3}), frame[TARGET].isna().to_numpy()
    found = run.model.predict_table(frame[unlabelled], max_error=0.05)
    accepted = (found[f"{TARGET}_accepted"] == "yes").to_numpy()
    wrong = found[f"{TARGET}_predicted"].astype(int).to_numpy() != load_digits().target[unlabelled]
    assert run.metrics["joining"][TARGET]["verdict"] == "gain"
    assert accepted.mean() > 0.2
    assert wrong[accepted].mean() <= 0.05

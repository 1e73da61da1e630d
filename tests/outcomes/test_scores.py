"""Scores from sums, held against scikit-learn and closed forms."""

import json

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn import metrics as reference

from benchmarks.validation_coverage import Scenario
from benchmarks.validation_reference import reference_scores
from hedgerow.data.encoding import Rows
from hedgerow.data.schema import Schema, Target
from hedgerow.engines.embedded import run_at_sites
from hedgerow.errors import BadInput
from hedgerow.exchange.site import Site
from hedgerow.jobs.evaluate import score_model
from hedgerow.jobs.results import Comparison, Difference
from hedgerow.jobs.validation import joining, scored_rows
from hedgerow.models.base import Predictor
from hedgerow.numerics import intervals as estimates
from hedgerow.outcomes import KINDS
from hedgerow.outcomes.task import Task
from hedgerow.report.metrics import validation_metrics
from hedgerow.settings import Settings

BINNED = {"auc": 0.001, "calibration_slope": 0.01, "calibration_intercept": 0.002, "calibration_error": 1e-4}


class Recorded(Predictor):
    """A predictor whose rows hold their own probabilities, target after target."""

    def probabilities(self, schema, rows):
        return np.split(rows.numbers, np.cumsum([len(target.classes) for target in schema.targets])[:-1], axis=1)


def simulate(rows, classes, signal=1.0, sharpness=1.0, seed=0):
    generator = np.random.default_rng(seed)
    truth = generator.integers(classes, size=rows)
    return truth, softmax(
        sharpness * (generator.normal(size=(rows, classes)) + signal * np.eye(classes)[truth]), axis=1
    )


def score(*targets, sites=1, positive=1, groups=None, **config):
    """The metrics of (labels, probabilities) pairs, with the rows sorted by class and cut into sites.

    They are exact unless the config says otherwise.
    """
    config = {"perturb": False, "min_category_count": 1} | config
    labels, numbers = np.column_stack([t for t, _ in targets]), np.hstack([p for _, p in targets])
    described = tuple(
        Target(f"y{i}", tuple(map(str, range(p.shape[1]))), np.bincount(t[t >= 0], minlength=p.shape[1]), positive)
        for i, (t, p) in enumerate(targets)
    )
    schema, parts = Schema((), (), described, len(labels), {}), np.array_split(np.argsort(labels[:, 0]), sites)

    def at(site):
        own = parts[site.index]
        rows = Rows(numbers[own], np.empty((len(own), 0), np.int32))
        task = Task(schema, rows, labels[own], None if groups is None else groups[own].astype(np.uint64))
        return validation_metrics(score_model(site, task, Recorded(), Settings(**config)), "brier_rise")

    metrics = at(Site.alone("alone")) if sites == 1 and not config["perturb"] else run_at_sites(at, sites, **config)[0]
    return json.loads(json.dumps(metrics, allow_nan=False))


@pytest.mark.parametrize("classes", [2, 3, pytest.param(40, marks=pytest.mark.extended)])
@pytest.mark.parametrize("masking", [False, True])
def test_scores_over_skewed_sites_equal_scikit_learns_on_pooled_rows(classes, masking):
    truth, probabilities = simulate(900, classes, signal=1.5)
    scores = score((truth, probabilities), sites=3, masking=masking)["scores"]["y0"]
    for name, value in reference_scores(truth, probabilities).items():
        assert scores[name] == pytest.approx(value, abs=BINNED.get(name, 1e-9)), name


@pytest.mark.parametrize("sharpness", [0.01, 1, 8])
def test_auc_survives_timid_and_overconfident_models(sharpness):
    truth, probabilities = simulate(400, 2, signal=0.5, sharpness=sharpness)
    scores = score((truth, probabilities))["scores"]["y0"]
    assert scores["auc"] == pytest.approx(reference.roc_auc_score(truth, probabilities[:, 1]), abs=0.002)
    # The order of the rows is the same at every sharpness, and so should the interval be.
    assert np.diff(scores["intervals"]["auc"]).item() == pytest.approx(0.11, abs=0.035)


def test_positive_class_and_threshold_decide_the_rates():
    truth, probabilities = simulate(500, 2)
    metrics = score((truth, probabilities), positive=0, threshold=0.3)
    expected = reference_scores(truth, probabilities, positive=0, threshold=0.3)
    (row,) = (row for row in metrics["details"]["y0"]["by_threshold"] if row["threshold"] == 0.3)
    for name in ("sensitivity", "specificity", "ppv", "npv"):
        assert metrics["scores"]["y0"][name] == row[name] == pytest.approx(expected[name])
    assert metrics["scores"]["y0"]["events"] == (truth == 0).sum()
    assert (
        metrics["details"]["y0"]["confusion"] == reference.confusion_matrix(truth, probabilities[:, 0] < 0.3).tolist()
    )


def test_roc_curve_and_class_table_match_scikit_learn():
    truth, probabilities = simulate(3000, 2)
    roc = score((truth, probabilities), min_category_count=1)["details"]["y0"]["roc"]
    expected = np.interp(roc["false_positive_rates"], *reference.roc_curve(truth, probabilities[:, 1])[:2])
    assert roc["sensitivities"]["model"] == pytest.approx(expected, abs=0.01)
    truth, probabilities = simulate(300, 4)
    table = score((truth, probabilities), min_category_count=1)["details"]["y0"]["by_class"]
    precision, recall, _, rows = reference.precision_recall_fscore_support(truth, probabilities.argmax(axis=1))
    assert np.allclose([(row["ppv"], row["sensitivity"], row["rows"]) for row in table], np.c_[precision, recall, rows])


def test_hamming_loss_and_matches_with_missing_labels():
    targets = [simulate(300, classes, seed=classes) for classes in (2, 3, 4)]
    targets[1][0][:50] = -1
    labels, predicted = np.column_stack([t for t, _ in targets]), np.column_stack([p.argmax(1) for _, p in targets])
    wrong = (labels != predicted) & (labels >= 0)
    overall = score(*targets, sites=2)["all_targets"]
    assert (overall["labels"], overall["complete_rows"]) == (850, 250)
    assert overall["hamming_loss"] == pytest.approx(wrong.sum() / 850)
    assert overall["exact_match"] == pytest.approx((wrong[50:].sum(axis=1) == 0).mean())
    assert overall["semi_exact_match"] == pytest.approx((wrong[50:].sum(axis=1) <= 1).mean())


def test_chunks_change_nothing(monkeypatch):
    target = simulate(200, 3)
    whole = score(target)
    monkeypatch.setattr(scored_rows, "CHUNK_CELLS", 19 * 33)
    assert score(target) == whole


def test_a_perfect_model_still_has_an_interval():
    scores = score(simulate(40, 2, signal=50))["scores"]["y0"]
    assert scores["accuracy"] == scores["auc"] == 1
    assert scores["intervals"]["accuracy"] == pytest.approx(stats.binomtest(40, 40).proportion_ci(method="wilson"))
    assert 0.7 < scores["intervals"]["auc"][0] < 0.95
    assert scores["calibration_slope"] is None


def test_what_the_rows_cannot_define_is_absent_and_flagged():
    truth, probabilities = simulate(30, 2)
    one_class, unlabelled, constant = score(
        (np.zeros(30, int), probabilities), (np.full(30, -1), probabilities), (np.zeros(30, int), np.ones((30, 1)))
    )["scores"].values()
    assert (one_class["auc"], one_class["sensitivity"], one_class["few_events"]) == (None, None, True)
    assert (unlabelled["rows"], unlabelled["accuracy"]) == (0, None)
    assert (constant["accuracy"], constant["brier"], constant["auc"]) == (1, 0, None)
    assert score((truth[:1], probabilities[:1]))["scores"]["y0"]["intervals"]["brier"] is None
    with pytest.raises(BadInput, match="No row has a label"):
        score((np.full(30, -1), probabilities))


def test_copies_within_a_group_do_not_narrow_the_intervals():
    truth, probabilities = simulate(400, 2)
    copies = truth.repeat(9), probabilities.repeat(9, axis=0)
    plain, naive, grouped = (
        metrics["scores"]["y0"]["intervals"]
        for metrics in (score((truth, probabilities)), score(copies), score(copies, groups=np.arange(400).repeat(9)))
    )
    for name in ("accuracy", "balanced_accuracy", "auc", "brier", "calibration_slope", "calibration_intercept"):
        assert np.diff(naive[name]) < 0.55 * np.diff(plain[name]) < 0.9 * np.diff(grouped[name]), name


def test_the_aucs_interval_has_delongs_width():
    truth, probabilities = simulate(600, 2)
    wins = probabilities[truth == 1, 1][:, None] > probabilities[truth == 0, 1]
    delong = sum(wins.mean(axis=axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    interval = score((truth, probabilities))["scores"]["y0"]["intervals"]["auc"]
    assert np.diff(interval).item() == pytest.approx(2 * 1.96 * np.sqrt(delong), rel=0.05)


def test_the_test_of_a_mean_is_students_t():
    values = np.random.default_rng(0).normal(0.4, size=20)
    estimate, expected = estimates.Estimate.of_mean(values), stats.ttest_1samp(values, 0)
    assert estimate.p_value() == pytest.approx(expected.pvalue)
    assert estimates.symmetric_interval(estimate) == pytest.approx(expected.confidence_interval())


def test_the_cutoff_is_benjamini_and_hochbergs():
    p_values = np.random.default_rng(0).random(60) ** 4
    accepted = p_values <= joining.discovery_cutoff(list(p_values))
    assert 0 < accepted.sum() < (p_values < 0.05).sum()
    assert (accepted == (stats.false_discovery_control(p_values) <= 0.05)).all()


@pytest.mark.parametrize(
    ("change", "p_value", "informative", "expected"),
    [
        (-0.05, 0.001, True, "gain"),
        (-0.05, 0.001, False, "no detectable gain"),
        (-0.05, 0.03, True, "no detectable gain"),
        (-0.0001, 0.001, True, "no detectable gain"),
        (0.01, 0.001, False, "loss"),
        (0.01, None, True, "not measured"),
    ],
)
def test_verdicts(change, p_value, informative, expected):
    evidence = joining.evidence_of(Comparison({}, {"log_loss": Difference(change, None, p_value)}), KINDS["classes"])
    assert joining.verdict(evidence, 0.01, informative) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("rows", 80),
        pytest.param(Scenario("groups", 150, group_size=3), marks=pytest.mark.extended),
        Scenario("number", 100, signal=2, kind="number"),
        pytest.param(Scenario("count", 100, signal=0.6, kind="count"), marks=pytest.mark.extended),
        pytest.param(Scenario("survival", 100, signal=0.8, kind="survival"), marks=pytest.mark.extended),
    ],
    ids=lambda each: each.name,
)
def test_intervals_cover_the_truth_under_the_noise(scenario):
    coverage = scenario.coverage(100, population=40_000)
    assert 0.935 <= np.mean(list(coverage.values())) <= 0.99
    # 100 repeats leave each share a standard error of two points.
    assert min(coverage.values()) >= 0.88, coverage


@pytest.mark.parametrize(
    "scenario",
    [Scenario("even", 500), Scenario("30 events", 600, (0.95, 0.05)), Scenario("too sure", 600, signal=2, trust=0.2)],
    ids=lambda each: each.name,
)
def test_from_500_rows_the_auc_is_within_three_thousandths(scenario):
    assert np.abs(scenario.auc_errors(8)).max() < 0.003


def test_classes_of_one_row_each_still_widen_the_auc():
    truth, probabilities = simulate(4000, 60, signal=1.5)
    firsts = np.unique(truth, return_index=True)[1]
    widths = [
        np.diff(score((truth[rows], probabilities[rows]))["scores"]["y0"]["intervals"]["auc"])
        for rows in (firsts, slice(None))
    ]
    assert 0.5 < widths[0] / widths[1] / np.sqrt(4000 / 60) < 2

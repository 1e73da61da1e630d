"""What the floor keeps, and the caps to which a run shrinks."""

import logging

import numpy as np
import pytest

from hedgerow import RVFLClassifier
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.errors import BadInput
from tests.support import QUICK, patients, shares, site_configs

SMALL = {"features": 32, "width": 4}


def untidy(rows=240):
    """Thinly spread and rare categories and classes, and lone missing cells."""
    frame = patients(rows).assign(smoker=0)
    frame.loc[20:29, "ward"], frame.loc[5, "ward"], frame.loc[6, "ward"] = "west", "annex", None
    frame.loc[7, "dose"], frame.loc[30:37, "smoker"] = np.nan, 1
    frame.loc[40:49, "y"], frame.loc[15, "y"] = "Unsure", "yess"
    return frame


def test_what_the_network_holds_often_enough_is_kept_however_thinly_it_is_spread():
    result = run_job(shares(untidy(), 10), {"job": "check", "target": "y", "masking": True})
    schema, warnings = result.schema, " ".join(result.metrics["warnings"])
    assert schema.categorical[0].levels == ("east", "north", "south", "west")
    assert schema.targets[0].classes == ("no", "Unsure", "yes")
    assert [(column.name, column.missing) for column in schema.numeric] == [("age", 0), ("dose", 0), ("smoker", 0)]
    assert "too rare to be named" in warnings


@pytest.mark.slow
def test_federated_equals_pooled_on_an_untidy_table():
    frame, config = untidy(), {"target": "y", **SMALL, **QUICK}
    pooled, dealt = (train([frame], config | keys).model for keys in ({}, {"sites": 6, "split": "dirichlet"}))
    np.testing.assert_allclose(dealt.predict_proba(frame), pooled.predict_proba(frame), atol=1e-5)


@pytest.mark.slow
def test_a_policy_binds_what_its_own_site_names(tmp_path):
    frames = shares(patients().assign(ward=lambda own: own["ward"].mask(own.index < 9, "west")))
    config = {"job": "check", "target": "y", "min-category-count": 5, "perturb": False}
    for name, strict, kept in (("one", [0], True), ("two", [0, 1], False)):
        (tmp_path / name).mkdir()
        sites = site_configs(tmp_path / name, frames, {place: {"min-category-count": 5} for place in strict})
        assert ("west" in run_as_deployed(sites, config).schema.categorical[0].levels) == kept


def test_a_numeric_target_of_rare_values_is_refused_with_its_cause():
    frame = patients().assign(y=np.random.default_rng(0).integers(2500, 2700, 240))
    with pytest.raises(BadInput, match="too rare to be classes"):
        run_job(shares(frame), {"job": "check", "target": "y"})


@pytest.mark.extended
@pytest.mark.parametrize(
    "method", ["rvfl", *(pytest.param(each, marks=pytest.mark.slow) for each in ("tabfedsl", "smudc"))]
)
@pytest.mark.slow
def test_a_run_shrinks_to_the_strictest_cap_and_a_simulation_rehearses_it(tmp_path, method):
    frames = shares(patients(300).assign(unit=np.resize([f"u{n}" for n in range(20) for _ in range(n + 1)], 300)))
    config = {"target": "y", "method": method, "masking": True, "folds": 2, "baselines": False}
    config |= {"rounds": 1} if method == "tabfedsl" else {}
    config |= {"perturb": False}  # a deployed site draws other noise than a simulated one
    policies = {0: {"max-levels": 12, "max-features-per-row": 0.2}, 2: {"max-levels": 6, "max-features-per-row": 0.5}}
    model = run_as_deployed(site_configs(tmp_path, frames, policies), config).model
    assert [len(column.levels) for column in model.schema.categorical] == [6, 3]
    assert 25 <= model.schema.most_features <= 30
    width = {
        "rvfl": lambda fitted: len(fitted.blends[0].score.weights),
        "tabfedsl": lambda fitted: fitted.features.width,
        "smudc": lambda fitted: len(fitted.feature_map.basis),
    }[method](model.predictor)
    assert width <= model.schema.most_features
    rehearsed = train(frames, config | {"max-levels": 6, "max-features-per-row": 0.2}).model
    np.testing.assert_allclose(rehearsed.predict_proba(frames[0]), model.predict_proba(frames[0]), atol=1e-4)


def test_a_cap_that_the_tables_own_columns_pass_refuses_the_run_and_drops_none():
    frame, keys = patients(100), {"target": "y", **QUICK}
    with pytest.raises(BadInput, match="leaves room for 6 features, and the table's own columns need 7"):
        train([frame], keys | {"max-features-per-row": 0.06})
    schema = train([frame], keys | {"max-features-per-row": 0.07}).model.schema
    assert (sorted(schema.columns), len(schema.categorical[0].levels)) == (["age", "dose", "ward"], 3)


def test_an_estimator_keeps_a_rare_class_and_warns_when_it_is_saved(tmp_path, caplog):
    frame = untidy(120)
    fitted = RVFLClassifier(**SMALL).fit(frame.drop(columns="y"), frame["y"])
    assert "yess" in fitted.classes_
    with caplog.at_level(logging.WARNING):
        caplog.clear()
        fitted.save(tmp_path / "run")
    assert "fewer than 3 rows" in caplog.text


def test_rows_of_a_class_that_was_left_out_are_not_scored_by_evaluate(tmp_path):
    train([frame := untidy()], {"target": "y", "method": "glm", **QUICK}).save(tmp_path / "run")
    metrics = run_job(
        [frame], {"job": "evaluate", "target": "y", "method": "glm", "model": str(tmp_path / "run")}
    ).metrics
    assert "not scored" in metrics["warnings"][0]

"""Private runs as people make them: the commands, the estimators, and what they refuse."""

import json
import re
import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

import hedgerow
from hedgerow.engines.embedded import run_job, train
from hedgerow.errors import BadInput
from hedgerow.numerics import noise
from tests.node.recording import recording
from tests.private.support import CODEBOOK, CONFIG, TOML
from tests.support import patients, shares
from tools.generate import ROOT

PRIVATE = ("--target", "y", "--epsilon", 1, "--codebook", "codebook.toml")


@pytest.fixture
def files(tmp_path):
    patients(3000).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "codebook.toml").write_text(TOML)
    return tmp_path


def test_codebook_takes_no_option_of_a_federation(command, files):
    status, _, errors = command("codebook", "rows.csv", "--out", "new.toml", "--quorum", 2)
    assert (status, "No such option" in errors, (files / "new.toml").exists()) == (2, True, False)


@pytest.mark.slow
def test_from_a_drafted_codebook_to_predictions(command, files):
    (files / "codebook.toml").unlink()
    status, out, _ = command("codebook", "rows.csv", "--target", "y", "--out", "codebook.toml")
    assert status == 0
    assert "not private" in out
    drafted = tomllib.loads((files / "codebook.toml").read_text())
    assert drafted["targets"]["y"]["classes"] == ["no", "yes"]
    assert drafted["columns"]["age"]["range"] == [20, 90]
    assert drafted["columns"]["ward"]["categories"] == ["east", "north", "south"]

    status, out, _ = command("train", "rows.csv", "--sites", 4, *PRIVATE, "--out", "run")
    assert status == 0
    metrics = json.loads((files / "run/metrics.json").read_text())
    assert (metrics["privacy"]["epsilon"], metrics["privacy"]["delta"], metrics["masked"]) == (1, 1e-5, True)
    for text in " ".join(out.split()), (files / "run/report.html").read_text():
        assert "differentially private with epsilon 1 and delta 1e-05" in text
        assert "the coordinator, even together with any one of the other sites" in text

    (unseen := patients(500, seed=1)).to_csv(files / "new.csv", index=False)
    assert command("predict", "run", "new.csv", "--out", "labels.csv")[0] == 0
    status, out, _ = command("evaluate", "run", "new.csv")
    assert (status, "differentially private" in out) == (0, False)
    assert np.mean(hedgerow.load(files / "run").predict(unseen) == unseen.y) > 0.85


@pytest.mark.flower
def test_under_flwr_run(command, files):
    assert command("train", "rows.csv", "--sites", 3, *PRIVATE, "--engine", "flower", "--out", "run")[0] == 0
    metrics, unseen = json.loads((files / "run/metrics.json").read_text()), patients(500, seed=1)
    assert metrics["privacy"]["shared_noise"]
    assert np.mean(hedgerow.load(files / "run").predict(unseen) == unseen.y) > 0.85


@pytest.mark.slow
def test_the_cohort_table_is_within_its_margins(command, files, seeded):
    assert command("describe", "rows.csv", "--sites", 3, "--by", "y", *PRIVATE[2:], "--out", "run")[0] == 0
    cells = (
        pd.read_csv(files / "run/cohort.csv").fillna({"level": ""}).set_index(["group", "column", "level", "statistic"])
    )
    margins, frame = json.loads((files / "run/metrics.json").read_text())["cohort"]["margins"], patients(3000)
    for group, rows in [("all", frame), *frame.groupby("y")]:
        for ward, count in rows.ward.value_counts().items():
            assert abs(cells.value[group, "ward", ward, "count"] - count) < 2 * margins["count"] < 200
        assert abs(cells.value[group, "age", "", "mean"] - rows.age.mean()) < 2 * margins["mean"]["age"][group] < 3
    differences = json.loads((files / "run/metrics.json").read_text())["cohort"]["by"]["y"]["standardised_differences"]
    assert (differences["ward"], differences["age"] > 0) == (None, True)
    assert ("all", "ward", "", "missing") not in cells.index
    assert "Privacy guarantee" in (files / "run/report.html").read_text()


@pytest.mark.slow
def test_with_little_noise_each_outcome_matches_scikit_learn(seeded):
    known, unseen = (patients(4000, seed, classes=3).assign(sick=lambda f: f.y != "grade 0") for seed in (0, 1))
    X, Z = (pd.get_dummies(frame[["dose", "age", "ward"]]) for frame in (known, unseen))
    targets = {"y": {"classes": sorted(set(known.y))}, "sick": {"classes": ["false", "true"]}}
    config = {"epsilon": 8, "codebook": CODEBOOK | {"targets": targets}}

    ours = train(shares(known), config | {"target": "sick"}).model.predict_proba(unseen)[:, 1]
    theirs = LogisticRegression(solver="newton-cholesky").fit(X, known.sick).predict_proba(Z)[:, 1]
    assert roc_auc_score(unseen.sick, ours) > roc_auc_score(unseen.sick, theirs) - 0.01

    ours = train(shares(known), config | {"target": "y"}).model.predict(unseen)
    theirs = LogisticRegression(solver="newton-cholesky").fit(X, known.y).predict(Z)
    assert np.mean(ours == unseen.y) > np.mean(theirs == unseen.y) - 0.02

    ours = train(shares(known), config | {"target": "dose", "outcome": "number", "use": ["y", "ward"]}).model.predict(
        unseen
    )
    X, Z = (pd.get_dummies(frame[["y", "ward"]]) for frame in (known, unseen))
    assert r2_score(unseen.dose, ours) > LinearRegression().fit(X, known.dose).score(Z, unseen.dose) - 0.01


@pytest.mark.slow
def test_the_interval_of_the_auc_allows_for_the_noise(seeded):
    covered, widths = [], []
    for seed in range(20):
        frame = patients(600, seed).assign(dose=lambda f: f.dose + np.random.default_rng(99).normal(size=600))
        run = train([frame], CONFIG)
        low, high = run.metrics["scores"]["y"]["intervals"]["auc"]
        covered.append(low <= roc_auc_score(frame.y, run.model.predict_proba(frame)[:, 1]) <= high)
        widths.append(high - low)
    low, high = train([frame], CONFIG | {"epsilon": 100}).metrics["scores"]["y"]["intervals"]["auc"]
    assert sum(covered) >= 17
    assert np.mean(widths) > 2 * (high - low)


@pytest.mark.slow
def test_the_estimators_take_a_path_or_a_dictionary(files, seeded):
    frame = patients(3000)
    X = frame.drop(columns="y")
    model = clone(hedgerow.RVFLClassifier(epsilon=2, codebook=files / "codebook.toml")).fit(
        X, frame.y.to_numpy(), sites=3
    )
    assert model.score(X, frame.y) > 0.85
    assert model.metrics_["privacy"]["epsilon"] == 2
    codebook = {"columns": CODEBOOK["columns"], "targets": {"cost": {"range": [0, 200]}}}
    cost = (2 * frame.age + frame.dose).rename("cost")
    assert hedgerow.RVFLRegressor(epsilon=2, codebook=codebook).fit(X, cost).score(X, cost) > 0.9


@pytest.mark.slow
def test_dates_and_columns_without_a_range(seeded):
    frame = patients(6000)
    frame = frame.assign(dose=pd.Timestamp("2021-01-01") + pd.to_timedelta(100 * frame.dose, "D"))
    columns = CODEBOOK["columns"] | {"dose": {"type": "date", "range": [18262, 19000]}, "age": {}}
    model = train([frame], CONFIG | {"codebook": CODEBOOK | {"columns": columns}}).model
    assert np.mean(model.predict(frame) == frame.y) > 0.87
    age = next(column for column in model.schema.numeric if column.name == "age")
    assert 0 <= age.low <= 20 < 89 <= age.high <= 256


@pytest.mark.slow
def test_check_forecasts_without_asking_a_site(command, files, wire):
    log = recording(wire)
    assert "is too small for epsilon 1" in command("check", *PRIVATE, "--rows", 30)[1]
    assert "is large enough for epsilon 1" in command("check", *PRIVATE, "--rows", 50_000, "--sites", 5)[1]
    assert not log


@pytest.mark.parametrize(
    ("config", "named"),
    [
        *(({"method": method}, f"method '{method}'") for method in ("tabfedsl", "smudc", "glm")),
        ({"outcome": "count"}, "--outcome count"),
        ({"event": "y"}, "--event"),
        ({"leave-site-out": True}, "'leave-site-out'"),
        ({"folds": 3}, "'folds'"),
        ({"preset": "paper"}, "preset"),
        ({"sum": "dac"}, "'sum'"),
        ({"by": "ward"}, "--by"),
        ({"target": ["y", "ward"]}, "one --target"),
        ({"job": "check"}, "'check'"),
        ({"codebook": None}, "--codebook"),
        ({"epsilon": None}, "--epsilon"),
        ({"epsilon": 0}, "epsilon"),
        ({"target": "outcome"}, "no column 'outcome'"),
        ({"where": "height>3"}, "only the codebook's columns"),
    ],
)
def test_what_the_guarantee_does_not_cover_is_refused_by_name_before_a_site_is_asked(wire, config, named):
    log = recording(wire)
    with pytest.raises(BadInput, match=named):
        run_job([patients(20)], CONFIG | config)
    assert not log


def test_without_opendp_the_message_installs_what_the_extra_would(monkeypatch):
    monkeypatch.setattr(noise, "find_spec", lambda name: None)
    (wanted,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["privacy"]
    with pytest.raises(BadInput, match=f"needs OpenDP.*pip install '{wanted}'"):
        run_job([patients(20)], CONFIG)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[columns.age]\nrange = [90, 20]", "least value and then a greater one"),
        ("[columns.age]\nrange = [0, inf]", "columns.age"),
        ("[columns.age]\nrnage = [0, 1]", "rnage"),
        ('[columns.ward]\ncategories = ["North", "north"]', "listed twice"),
        ('[columns.ward]\ncategories = ["NA", "EU"]', "means a missing cell"),
        ("[columns.age]\n[columns.Age]", "listed twice"),
        ("age,ward\n1,2", "not TOML"),
        ("", "from 1 to"),
    ],
)
def test_a_faulty_codebook_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "codebook.toml").write_text(text)
    with pytest.raises(BadInput, match=message):
        run_job([patients(20)], CONFIG | {"codebook": str(tmp_path / "codebook.toml")})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"where": "ward=nroth"}, "No category is the value"),
        ({"ignore": "agee"}, "no column 'agee'.*Did you mean 'age'"),
        ({"missing": "agee=0"}, "no column 'agee'"),
        ({"labelled": 0.5}, "does not cover 'labelled'"),
        ({"codebook": {"columns": {"age": {"min": 20}}}}, "type, range, unit"),
    ],
)
def test_a_slip_is_refused_before_anything_is_spent(monkeypatch, keys, cause):
    monkeypatch.delattr(noise, "discrete_gaussian")
    with pytest.raises(BadInput, match=cause):
        train([patients(20)], CONFIG | keys)


@pytest.mark.slow
def test_classes_that_no_row_holds_draw_a_warning_and_no_estimate(command, files, seeded):
    (files / "codebook.toml").write_text(TOML.replace('"no", "yes"', '"0", "1"'))
    _, out, err = command("train", "rows.csv", *PRIVATE, "--out", "run")
    assert "Nearly all cells of 'y'" in out + err
    assert re.search("AUC +\N{EN DASH} ", out)


@pytest.mark.slow
def test_a_model_predicts_the_rows_that_it_was_trained_on_whatever_their_cells(command, files, seeded):
    frame = patients(300).astype({"age": object})
    (odd := frame.assign(age=frame.age.mask(frame.age > 85, "> 85"))).to_csv(files / "odd.csv", index=False)
    assert command("train", "odd.csv", *PRIVATE, "--out", "run")[0] == 0
    assert command("predict", "run", "odd.csv", "--out", "labels.csv")[0] == 0
    assert command("evaluate", "run", "odd.csv")[0] == 0
    model = hedgerow.load(files / "run")
    blank = frame.assign(age=frame.age.mask(frame.age > 85))
    np.testing.assert_array_equal(model.predict_proba(odd), model.predict_proba(blank))
    with pytest.raises(BadInput, match="read as numbers"):
        model.predict(frame.assign(age="old"))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "epsilon"), [(10, 0.01), (30, 0.3)])
def test_check_calls_a_hopeless_table_too_small(command, files, rows, epsilon):
    out = command("check", "--target", "y", "--codebook", "codebook.toml", "--rows", rows, "--epsilon", epsilon)[1]
    assert "is too small" in out


def test_the_event_of_a_private_run_follows_the_words_of_the_codebooks_classes():
    frame = patients(60).replace({"y": {"yes": "Case", "no": "Control"}})
    codebook = CODEBOOK | {"targets": {"y": {"classes": ["Case", "Control"]}}}
    (target,) = train([frame], CONFIG | {"codebook": codebook}).model.schema.targets
    assert target.classes[target.positive] == "Case"

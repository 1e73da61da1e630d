"""The papers' commands measure the product, resume, and show a cell that was not run as such."""

import sys

import numpy as np
import pandas as pd
import pytest

from benchmarks.papers import rvfl, smudc, smudc_runs, tabfedsl, tabfedsl_runs
from benchmarks.papers.problems import Network, Problem
from benchmarks.papers.results import Results
from hedgerow.engines.embedded import train
from hedgerow.errors import BadInput
from tests.support import patients

RING = {"sites": 4, "topology": "ring"}


def assert_same_model(problem, predictor, keys):
    model = train([patients(120)], problem.config | keys).model
    found = predictor.predict(problem.test.schema, problem.test.rows)[0]
    np.testing.assert_allclose(found, model.probabilities(patients(40, 1))["y"], atol=1e-5)


def problem_for(method):
    return Problem.of(patients(120), patients(40, 1), {"method": method, "target": "y"})


@pytest.mark.parametrize(
    ("method", "keys"),
    [
        # A loose consensus, so that a network which summed exactly would give another model.
        ("rvfl", {"layers": 1, "admm-steps": 8, "sum-tolerance": 0.2}),
        pytest.param("smudc", {"steps": 8, "noise-level": 0.1}, marks=pytest.mark.extended),
    ],
)
def test_the_threads_fit_the_model_that_train_does(method, keys):
    problem = problem_for(method)
    predictor = Network(problem.settings(RING | keys)).fit(problem.dealt(4))
    assert_same_model(problem, predictor, RING | keys)


def test_tabfedsls_two_stages_fit_the_model_that_train_does():
    problem, keys = problem_for("tabfedsl"), {"sites": 2, "rounds": 2, "width": 8, "projection-width": 8}
    tasks, settings = problem.dealt(2), problem.settings(keys)
    features = tabfedsl_runs.find_features(tasks, settings, tabfedsl_runs.train_encoder(tasks, settings))
    predictor = tabfedsl_runs.fit_head(tasks, settings, features)
    assert_same_model(problem, predictor, keys)


def test_a_sites_error_ends_the_fit():
    problem = problem_for("smudc")
    with pytest.raises(BadInput, match="'weight'"):
        Network(problem.settings(RING | {"sd": "weight=1"})).fit(problem.dealt(4))


def test_a_test_row_of_an_unseen_class_counts_as_wrong():
    test = patients(40, 1).assign(y=lambda frame: frame["y"].where(frame.index > 0, "maybe"))
    problem = Problem.of(patients(120), test, {"method": "smudc", "target": "y", "solver": "newton"})
    right = problem.right(Network(problem.settings({})).fit(problem.dealt(1)))[:, 0]
    assert len(right) == 40 and not right[0] and right.mean() > 0.7


def test_a_stopped_sweep_resumes_at_its_first_missing_cell(tmp_path):
    ran = []

    def sweep(stop_at):
        def run(cell):
            if cell["number"] == stop_at:
                raise KeyboardInterrupt
            ran.append(cell["number"])
            return {"square": cell["number"] ** 2}

        results = Results(tmp_path / "results.jsonl")
        for number in range(4):
            results.ensure({"number": number}, run)
        return results

    with pytest.raises(KeyboardInterrupt):
        sweep(stop_at=2)
    assert sweep(stop_at=None).get({"number": 1}) == {"square": 1}
    assert ran == [0, 1, 2, 3]


def test_every_cell_of_dsmudcs_sweeps_has_valid_settings(tmp_path):
    problem = problem_for("smudc")
    cells = list(smudc_runs.Design(Results(tmp_path / "none"), full=False, repeats=1).cells(["emotions"]))
    for key in smudc_runs.PARAMETERS:
        values = {cell[key] for cell in cells if key in cell}
        assert len(values) >= 3
        assert {getattr(problem.settings({key: value}), key.replace("-", "_")) for value in values} == values


def test_adults_rows_are_subtabs(shared_data):
    training, test = (tabfedsl_runs.published_rows("adult", part, shared_data) for part in ("train", "test"))
    assert (len(training), len(test)) == (30_162, 15_060)


@pytest.mark.slow
@pytest.mark.parametrize(
    "paper", [rvfl, pytest.param(smudc, marks=pytest.mark.extended), tabfedsl], ids=lambda paper: paper.__name__
)
def test_with_no_results_every_figure_of_ours_is_not_run(paper, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["paper", "--draw", "--out", str(tmp_path)])
    paper.main()
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in capsys.readouterr().out.splitlines())
    table = pd.DataFrame(rows, columns=header)
    ours = (
        table[table["Learner"].str.contains("Hedgerow")].iloc[:, 3:-1]
        if paper is smudc
        else table.filter(like="Hedgerow")
    )
    assert set(ours.to_numpy().ravel()) == {"not run"}
    assert list(tmp_path.glob("*.png"))

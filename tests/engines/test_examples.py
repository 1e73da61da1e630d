"""The example apps under a stock `flwr run`, which exits 0 even when an app fails: the tests read what it prints."""

import json
import re
import tomllib
from importlib import import_module

import numpy as np
import pytest
from flwr.supercore.object_ref import validate
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso

from benchmarks.strategies import EXAMPLE, accuracy
from tests.engines.processes import adopted_processes, stock_environment, stock_run
from tests.test_docs import FILE, blocks
from tools.generate import ROOT


@pytest.fixture(scope="module")
def flwr_run(tmp_path_factory):
    """The runs share the SuperLink that the first one starts. Each has one worker, which all its nodes share."""
    environment = stock_environment(tmp_path_factory.mktemp("home"))

    def run(app, nodes, *options):
        federation = f"num-supernodes={nodes} client-resources-num-cpus=1 init-args-num-cpus=1"
        return stock_run(app, "--stream", "--federation-config", federation, *options, env=environment)

    with adopted_processes():
        yield run


def printed(label, output):
    found = re.search(f"{label}: (.*?)%?$", output, re.MULTILINE)
    assert found, output
    return json.loads(found[1])


@pytest.mark.extended
@pytest.mark.flower
def test_pytorch_under_gossip_learns_as_it_does_in_one_process(flwr_run, monkeypatch):
    """On a ring of four the result depends on the nodes' places, which Flower's random ids must not decide."""
    output = flwr_run(EXAMPLE, 4, "-c", "rounds=3")
    monkeypatch.syspath_prepend(EXAMPLE)
    assert "random ids" not in output
    assert 50 < printed("models", output) == pytest.approx(accuracy({"rounds": 3}, nodes=4), abs=0.15)


@pytest.mark.flower
def test_the_lasso_under_admm_nears_that_of_the_pooled_rows(flwr_run):
    output = flwr_run(ROOT / "examples/lasso-admm", 3, "-c", "rounds=6 link-failure=0.2")
    columns, progression = load_diabetes(return_X_y=True)
    pooled = Lasso(2000 / 442).fit(columns * 442**0.5, progression)
    slopes = np.array(printed("Slopes", output))
    np.testing.assert_allclose([*slopes, printed("Intercept", output)], [*pooled.coef_, pooled.intercept_], atol=0.5)
    assert np.array_equal(slopes == 0, pooled.coef_ == 0)


@pytest.fixture
def app_in_the_docs(tmp_path):
    (tmp_path / "mean").mkdir()
    for _, code in blocks(ROOT / "docs/extending.md", "python", "toml"):
        if code.startswith("# mean/"):
            (tmp_path / FILE.match(code)[1]).write_text(code, "utf-8")
    return tmp_path / "mean"


def test_flower_finds_both_halves_of_the_app_in_the_docs(app_in_the_docs):
    """This is the check that `flwr run` makes first. It reads the source, and misses a name in a tuple."""
    config = tomllib.loads((app_in_the_docs / "pyproject.toml").read_text("utf-8"))
    for reference in config["tool"]["flwr"]["app"]["components"].values():
        assert validate(reference, project_dir=app_in_the_docs) == (True, None)


@pytest.mark.flower
@pytest.mark.extended
def test_the_app_in_the_docs_runs(flwr_run, app_in_the_docs):
    output = flwr_run(app_in_the_docs, 5)
    assert printed("means", output) == [2.0] * 5
    assert output.count("has no evaluate function") == 1


@pytest.mark.slow
def test_twelve_pytorch_arrays_train_under_mix_to_within_a_point_of_fedavg(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    assert len(import_module("digits.task").network().state_dict()) == 12
    assert accuracy({"strategy": "mix"}) > max(accuracy({"strategy": "fedavg"}) - 1, 95)

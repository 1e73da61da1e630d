"""Every built-in job and method declares its sums. A site with the default policy refuses a run that does not."""

import pytest

from hedgerow.engines.embedded import run_as_deployed, train
from hedgerow.settings.methods import BUILT_IN, PRIVATE
from tests.outcomes.tables import KEYS, table
from tests.support import QUICK, patients, shares, site_configs

pytestmark = pytest.mark.privacy

ENCODER = {"rounds": 1, "width": 8, "projection-width": 8, "head-exchanges": 8}
METHODS = {
    "rvfl": {"rounds": 10, "trees": True, "folds": 1, "baselines": True},
    "boosting": {"rounds": 3},
    "glm": {"term": "dose"},
    "smudc": {"centres": 8, "steps": 2},
    "tabfedsl": ENCODER,
}
OTHER_WAYS = [
    {"method": "rvfl", "preset": "paper", "layers": 1, "admm-steps": 2},
    {"method": "rvfl", "preset": "paper", "layers": 1, "solver": "exact", "sum": "tree"},
    {"method": "rvfl", "solver": "admm", "admm-steps": 2},
    {"method": "rvfl", "penalty": 1},
    {"method": "smudc", "preset": "paper", "steps": 2},
    {"method": "smudc", "solver": "diffusion", "centres": 8, "steps": 2},
    {"method": "smudc", "solver": "newton", "centres": 8, "steps": 2},
    {"method": "tabfedsl", "preset": "paper", **ENCODER},
]
SUBSETS = {"by": "ward", "where": "age>35"}


def run_at_default_sites(folder, frame, keys):
    sites = site_configs(folder, shares(frame), base={"require-approval": False}, **{"evaluation-data": "data.csv"})
    run_as_deployed(sites, keys)
    sums = [line for line in (folder / "a/work/ledger.txt").read_text().splitlines() if "(sum)" in line]
    assert any("with noise of sd" in line for line in sums)
    assert [line for line in sums if "with noise of sd" not in line and "exact (" not in line] == []


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted(BUILT_IN.keys() - {PRIVATE}))
def test_each_method(tmp_path, method):
    run_at_default_sites(tmp_path, patients(150), QUICK | {"target": "y", "method": method} | METHODS[method])


@pytest.mark.extended
@pytest.mark.parametrize("keys", OTHER_WAYS, ids=lambda keys: "-".join(map(str, keys.values())))
def test_each_preset_and_solver(tmp_path, keys):
    run_at_default_sites(tmp_path, patients(150), QUICK | {"target": "y"} | keys)


@pytest.mark.extended
@pytest.mark.parametrize("method", ["rvfl", "boosting", "glm"])
@pytest.mark.parametrize("kind", KEYS)
def test_each_outcome(tmp_path, kind, method):
    keys = KEYS[kind] | {"method": method, "folds": 2} | METHODS[method]
    run_at_default_sites(tmp_path, table(kind), keys)


@pytest.mark.slow
def test_a_description_with_curves(tmp_path):
    run_at_default_sites(tmp_path, table("survival"), KEYS["survival"] | SUBSETS | {"job": "describe"})


@pytest.mark.slow
def test_an_evaluation(tmp_path):
    train([patients(seed=1)], QUICK | {"target": "y", "method": "glm"}).save(tmp_path / "model")
    keys = SUBSETS | {"job": "evaluate", "target": "y", "method": "glm", "model": str(tmp_path / "model")}
    run_at_default_sites(tmp_path, patients(), keys)

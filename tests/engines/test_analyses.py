"""A paper's analyses on Flower's simulation engine."""

import subprocess
import sys

import pytest

from hedgerow.engines.embedded import run_job
from tests.analyses import ANALYSES, assert_same_results, options, write_study

pytestmark = [pytest.mark.flower, pytest.mark.extended]


@pytest.mark.parametrize("name", ANALYSES)
def test_flower_gives_the_results_of_the_embedded_engine(name, tmp_path):
    (command, keys), files = ANALYSES[name], list(write_study(tmp_path, ["east", "north", "south"]).values())
    words = [command, *files, *options(keys), "--engine", "flower", "--out", tmp_path / "run"]
    subprocess.run([sys.executable, "-m", "hedgerow", *words], check=True, timeout=900)
    keys = keys | {"job": command, "perturb": command != "evaluate"}  # which scores one's own files without noise
    assert_same_results(tmp_path / "run", run_job(files, keys).metrics)

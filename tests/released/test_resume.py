"""A journal is replayed only by the code that wrote it, and by a process that knows nothing else of the run."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

from hedgerow.coordinator import run
from hedgerow.engines import embedded
from tests.released.store import train_until_stopped
from tests.support import patients, shares, site_configs

CONFIG = {"target": "y", "method": "glm", "folds": 1, "out": "run"}
RESUME = f"""
import logging, pathlib
from hedgerow.engines.embedded import run_as_deployed
logging.getLogger("hedgerow").setLevel(logging.INFO)
logging.getLogger("hedgerow").addHandler(logging.StreamHandler())
run_as_deployed(sorted(pathlib.Path().glob("*/site.toml")), {CONFIG | {"resume": True}})
"""


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sites = site_configs(Path(), shares(patients(80), 2))
    train_until_stopped(sites, CONFIG)
    assert not Path("run").exists()
    return sites


@pytest.mark.slow
def test_the_same_code_goes_on_where_it_stopped_in_a_new_process(stopped):
    resumed = subprocess.run([sys.executable, "-c", RESUME], capture_output=True, text=True)
    assert resumed.returncode == 0, resumed.stderr[-2000:]
    assert "round 1," not in resumed.stderr
    rounds = [entry["what"] for entry in json.loads(Path("run/metrics.json").read_bytes())["traffic"]]
    assert rounds.count("introductions") == 2
    assert "histograms" not in resumed.stderr


@pytest.mark.slow
def test_other_code_starts_again_and_says_so(stopped, monkeypatch, caplog):
    monkeypatch.setattr(run, "journal_revision", lambda settings: "another")
    with caplog.at_level(logging.INFO, "hedgerow"):
        metrics = embedded.run_as_deployed(stopped, CONFIG | {"resume": True}).metrics
    assert "starts again from round 1" in caplog.text
    assert [entry["what"] for entry in metrics["traffic"]].count("introductions") == 1

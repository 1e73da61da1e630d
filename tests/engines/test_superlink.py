"""Calls to a real SuperLink. It has no process to execute runs, so they all stay waiting."""

import pytest

from hedgerow.engines.services import Service, flower_environment, free_port
from hedgerow.engines.superlink import SuperLink
from tools.generate import ROOT


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:GitWildMatchPattern")  # Flower's own, as it builds a bundle
def test_every_run_is_listed_and_can_be_stopped_whatever_the_proxy(tmp_path, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{free_port()}")
    link = SuperLink(tmp_path / "flower", free_port())
    words = ["flower-superlink", "--insecure", "--isolation=process", "--host=127.0.0.1", f"--port={link.port}"]
    with Service(words, tmp_path, flower_environment(link.home), print) as service:
        assert link.comes_up(service)
        started = [link.start_run(ROOT / "examples/lasso-admm", {}) for _ in range(23)]
        assert [run.number for run in link.runs()] == started
        link.stop(link.runs()[0])
        assert [run.ended for run in link.runs()] == [True] + [False] * 22

"""Simulated sites on several threads give what they give in turn."""

import threading

import pytest

from hedgerow.engines import threaded
from hedgerow.engines.embedded import run_at_sites, train
from hedgerow.errors import RunFailed
from hedgerow.exchange.releases import Release
from tests.support import patients


@pytest.fixture
def on_threads(monkeypatch):
    def switch():
        monkeypatch.setattr(threaded, "FEWEST_CELLS", 0)
        monkeypatch.setattr(threaded, "allowed_threads", lambda: 2)

    return switch


@pytest.mark.slow
def test_threads_change_no_bit_of_the_model_its_scores_or_the_adaptations(on_threads, tmp_path):
    keys, runs = {"target": "y", "sites": 3, "folds": 1, "rounds": 3, "masking": True}, []
    for name in ("in-turn", "threads"):
        run = train([patients(200)], keys | {"out": str(tmp_path / name)})
        kept = [path.read_bytes() for path in sorted((tmp_path / f"{name}.sites").glob("*/adaptation.safetensors"))]
        runs.append((run.model.model_id, run.metrics["site_scores"], run.metrics["joining"], kept))
        on_threads()
    assert len(runs[0][-1]) == 3
    assert runs[0] == runs[1]


def test_sites_work_out_their_moments_at_the_same_time(on_threads):
    on_threads()
    both = threading.Barrier(2, timeout=20)
    assert run_at_sites(lambda site: site.sum(Release("order", "moments"), both.wait), 2) == [1, 1]


def test_no_site_is_left_at_work_when_one_fails(on_threads):
    def term(site):
        if site.index == 1:
            raise RunFailed("It broke.")
        return 1.0

    on_threads()
    before = threading.active_count()
    with pytest.raises(RunFailed, match="'site-2' failed: It broke"):
        run_at_sites(lambda site: site.sum(Release("term", "moments"), lambda: term(site)), 9)
    assert threading.active_count() == before

"""The privacy page's account of what leaves a site, held against the recorded messages."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_as_deployed, run_job, train
from hedgerow.jobs.schema import labels
from hedgerow.messages import from_content
from hedgerow.storage.records import unpack
from tests.node.recording import outside, recording
from tests.support import QUICK, patients, shares, site_configs

pytestmark = pytest.mark.privacy

TRAIN = {"target": "y", "method": "glm", "folds": 2}
CHECK = TRAIN | {"job": "check", "masking": True}
NOT_MASKED = {
    "name, versions, public keys and terms of taking part",
    "that it has finished, with its file fingerprint and whether it shows its figures",
    "the network's results, which every site holds",
    "rows left out",
}


def with_copies():
    """Three sites, of which the first holds twenty rows twice."""
    first, *others = shares(patients(180))
    return [pd.concat([first, first[:20]]), *others]


@pytest.mark.parametrize(
    "job", ["check", *(pytest.param(job, marks=pytest.mark.slow) for job in ("evaluate", "train"))]
)
def test_every_sum_is_masked_and_nothing_else_leaves_but_what_the_page_lists(tmp_path, wire, job):
    """A new entry in NOT_MASKED needs one in the first table of docs/privacy.md."""
    config = TRAIN | {"job": job}
    if job == "evaluate":
        train([patients(seed=1)], TRAIN | QUICK).save(tmp_path / "model")
        config |= {"model": str(tmp_path / "model")}
    log = recording(wire)
    run_as_deployed(site_configs(tmp_path, with_copies(), **{"evaluation-data": "data.csv"}), config)
    replies = [from_content(reply.content) for _, _, reply in log]
    greeting, rest = {"member", "introduction"}, {"keys", "request", "finished", "results", "rows-left-out"}
    assert set().union(*replies) <= greeting | rest | {"sum", "gather"}
    words = np.concatenate([unpack(parts["sum"]) for parts in replies if "sum" in parts])
    assert len(np.unique(words)) == len(words) > 1000  # bare counts would be mostly zeros
    ledger = (tmp_path / "a/work/ledger.txt").read_text()
    assert {tag for _, tag in re.findall(r"""(['"])(.*)\1 \(.* NOT masked""", ledger)} == NOT_MASKED
    if job == "check":
        page = (Path(__file__).parents[2] / "docs/privacy.md").read_text("utf-8")
        shown = re.findall(r"round \d+: sent \w+ '.*' \(\w+\)", page)
        assert shown and all(line in ledger for line in shown)


@pytest.mark.slow
def test_no_hash_of_a_row_leaves_even_unmasked(tmp_path, wire, monkeypatch):
    found, find_copies = [], labels.find_copies
    monkeypatch.setattr(labels, "find_copies", lambda *given: found.append(find_copies(*given)) or found[-1])
    log, config = recording(wire), TRAIN | {"masking": False, "baselines": False, "out": str(tmp_path / "run")}
    run_as_deployed(site_configs(tmp_path, with_copies()), config)
    everything, hashes = outside(log, tmp_path / "run"), np.unique(np.concatenate([each.hashes for each in found]))
    assert b"20 of 80 rows" in everything
    assert len(hashes) == 180
    forms = hashes, hashes.astype(np.float64), hashes.view(np.int64).astype(np.float64)
    for start in range(8):
        words = np.frombuffer(everything, np.uint64, (len(everything) - start) // 8, start)
        assert not np.isin(np.concatenate([form.view(np.uint64) for form in forms]), words).any()
    assert not {b"%d" % each for each in hashes} & set(re.findall(rb"\d{15,}", everything))


@pytest.mark.parametrize(("events", "voted"), [(2, False), (5, True)])
def test_the_votes_of_a_large_class_do_not_show_a_class_under_the_floor(events, voted):
    large, small = patients(100), patients(8, seed=1).assign(y=["no", "yes"] * 4)  # too small to vote
    large = large.assign(
        y=np.where(large.index < events, "yes", "no"), ward=large["ward"].mask(large.index <= events, "west")
    )
    with recorded() as messages:
        run_job([small, large], CHECK | QUICK)
    (exchange,) = messages.tagged("checkup votes")
    (votes,) = exchange.terms[1]  # in a simulation, the first site adds all the noise
    assert (len(votes), votes.any()) == (2, voted)


def test_a_withheld_sites_findings_are_counted_but_neither_named_nor_quoted(tmp_path, wire):
    frames, log = with_copies(), recording(wire)
    frames[0] = frames[0].assign(age=frames[0]["age"].mask(frames[0].index % 15 == 0, 9999))
    found = run_as_deployed(site_configs(tmp_path, frames, {0: {"show-own-figures": False}}), CHECK).findings
    for finding in ("copies of others in every feature, at 1 site.", "not a measurement at 1 site."):
        assert any(finding in warning for warning in found.warnings)
    assert not re.search(rb"\b9999\b|of 80 rows", outside(log, tmp_path / "run"))

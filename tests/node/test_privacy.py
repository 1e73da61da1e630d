"""What leaves a site, what its policy refuses, and what its ledger says."""

import logging
import shutil
import struct
from dataclasses import replace

import numpy as np
import pytest
from flwr.app import Error, Message

from hedgerow.engines import embedded
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.releases import Release
from hedgerow.messages import from_content, size_of, to_content
from hedgerow.storage.records import pack, unpack
from tests.node.membership import membership_auc
from tests.node.recording import raw, recording
from tests.support import QUICK, patients, shares, site_configs

pytestmark = pytest.mark.privacy

METHODS = {"rvfl": {"rounds": 3}, "smudc": {"solver": "newton"}, "tabfedsl": {"rounds": 2}}
EACH_METHOD = [name if name == "rvfl" else pytest.param(name, marks=pytest.mark.extended) for name in METHODS]


@pytest.mark.slow
@pytest.mark.parametrize("method", EACH_METHOD)
def test_masking_changes_no_prediction_and_takes_one_more_round(method):
    frame = patients(300, classes=3).assign(dose=lambda f: f.dose * 1e-6, age=lambda f: f.age * 1e9)
    config = {"target": "y", "method": method, **METHODS[method], **QUICK}
    plain, masked = (embedded.train(shares(frame), config | {"masking": masking}) for masking in (False, True))
    assert masked.metrics["masked"]
    assert not plain.metrics["masked"]
    found = [run.model.probabilities(frame)["y"] for run in (plain, masked)]
    np.testing.assert_allclose(*found, atol=0.05 if method == "tabfedsl" else 1e-4)
    if method != "tabfedsl":
        assert masked.metrics["rounds"] == plain.metrics["rounds"] + 1


@pytest.mark.slow
@pytest.mark.parametrize("method", EACH_METHOD)
def test_markers_appear_nowhere_outside_their_site(tmp_path, wire, caplog, method):
    first, *others = shares(
        patients(180).assign(visit=lambda f: "v" + f.index.astype(str), patient=lambda f: f.index // 9)
    )
    first = first.astype({"patient": str}).reset_index(drop=True)
    first.loc[0, "visit"], first.loc[:5, "patient"], first.loc[:5, "ward"] = "marker-id", "marker-group", "marker-ward"
    first.loc[7, "dose"], first.loc[:2, "y"] = 7.654321987, None
    log = recording(wire)
    caplog.set_level(logging.DEBUG)
    config = {"target": "y", "group": "patient", "method": method, "folds": 2, "out": str(tmp_path / "run")}
    embedded.run_as_deployed(site_configs(tmp_path, [first, *others]), config | METHODS[method])
    outside = [
        path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and tmp_path / "a" not in path.parents
    ]
    everything = b"".join([*outside, caplog.text.encode(), *(raw(m) for _, *pair in log for m in pair)])
    assert b"north" in everything  # a common category does travel, and this search would find a marker
    for marker in b"marker-", b"7.654321", struct.pack("d", 7.654321987):
        assert marker not in everything
    assert "marker-id" in next(tmp_path.glob("a/work/runs/*/labels.csv")).read_text()


def test_a_refusal_quotes_no_cell_outside_the_site(tmp_path):
    frames = shares(patients())
    frames[1] = frames[1].assign(dose=[*frames[1].dose[1:], "marker"])
    with pytest.raises(BadInput, match=r"'b'.*'dose'") as refusal:
        embedded.run_as_deployed(site_configs(tmp_path, frames), {"target": "y"})
    assert "marker" not in str(refusal.value)
    assert "marker" in (tmp_path / "b/work/ledger.txt").read_text()


@pytest.mark.parametrize(
    ("policy", "config"),
    [
        ({"require-masking": True}, {"masking": False}),
        ({"min-sites": 4}, {}),
        ({"min-rows": 81}, {}),
        ({"min-labelled-rows": 81}, {}),
        ({"identifiers": ["patient"]}, {}),
        ({"methods": ["smudc"]}, {}),
        ({"columns": ["Dose", "age", "y"]}, {}),
        ({"min-category-count": 5}, {}),
        ({"allow-leave-site-out": False}, {"leave-site-out": True}),
    ],
)
def test_each_rule_refuses_by_name_before_any_statistic_is_sent(tmp_path, wire, policy, config):
    log = recording(wire)
    with pytest.raises(BadInput, match=f"Site 'b'.*rule '{next(iter(policy))}'"):
        embedded.run_as_deployed(site_configs(tmp_path, shares(patients()), {1: policy}), {"target": "y", **config})
    assert [
        message.metadata.message_type for _, message, _ in log if message.metadata.message_type != "query.close"
    ] == ["query"] * 3
    assert all(reply.has_error() or size_of(reply.content) < 3500 for _, _, reply in log)  # a greeting, and no sum


@pytest.mark.slow
def test_a_run_within_a_strict_policy_is_masked_and_accounted_for(tmp_path, wire):
    strict = {"require-masking": True, "min-sites": 3, "columns": ["dose", "ward", "y"], "min-category-count": 5}
    log = recording(wire)
    config = {"target": "y", "job": "check", "ignore": "age", "min-category-count": 5}
    embedded.run_as_deployed(site_configs(tmp_path, shares(patients()), {1: strict}), config)
    lines = (tmp_path / "b/work/ledger.txt").read_text().splitlines()
    assert {line.rpartition(", ")[2] for line in lines if "(sum)" in line} == {"masked"}
    assert any("'histograms' (sum), shape " in line for line in lines)
    listed = sum(int(line.split(" bytes")[0].split()[-1].replace(",", "")) for line in lines if " sent " in line)
    assert listed == pytest.approx(sum(size_of(reply.content) for node, _, reply in log if node == 3), rel=0.03)
    assert not list(tmp_path.glob("*/work/checkpoints/*/keys"))


@pytest.mark.parametrize("config", [{"files": "/etc/passwd"}, {"sites": 3}, {"labelled": 0.5}])
def test_a_deployed_site_reads_no_file_but_its_own(tmp_path, config):
    with pytest.raises(BadInput, match="only its own file"):
        embedded.run_as_deployed(site_configs(tmp_path, shares(patients())), {"target": "y", **config})


@pytest.mark.slow
def test_keys_are_fresh_for_every_session_whatever_the_seed(tmp_path, wire):
    keys, failing = [], [True]

    def tap(message, context, answer):
        parts = from_content(message.content)
        if "members" in parts:
            keys.append(tuple(member.mask_key for member in unpack(parts["members"])))
        if failing and "turn" in parts and unpack(parts["turn"]).serial == 4:
            return Message(Error(5, "node unavailable"), reply_to=message)
        return answer(message, context)

    wire(tap)
    sites, config = site_configs(tmp_path, shares(patients())), {"target": "y", "out": str(tmp_path / "run"), **QUICK}
    config |= METHODS["rvfl"]
    with pytest.raises(RunFailed):
        embedded.run_as_deployed(sites, config)
    failing.clear()
    embedded.run_as_deployed(sites, config | {"resume": True})
    assert len({key for session in keys for key in session}) == 6


def test_a_site_will_not_use_a_mask_twice(wire):
    def tap(message, context, answer):
        if message.metadata.message_type == "train":
            answer(message, context)
        return answer(message, context)

    wire(tap)
    with pytest.raises(RunFailed, match="mask twice"):
        embedded.run_at_sites(lambda site: site.sum(Release("x", "moments"), 1), 3, masking=True)


def test_a_key_that_the_server_swapped_is_refused(tmp_path, wire):
    def tap(message, context, answer):
        if "members" in (parts := from_content(message.content)) and context.node_id != 2:
            first, *others = unpack(parts["members"])
            message.content = to_content(parts | {"members": pack([replace(first, mask_key="ab" * 32), *others])})
        return answer(message, context)

    wire(tap)
    with pytest.raises(RunFailed, match=r"key of site 'a'.*signature"):
        embedded.run_as_deployed(site_configs(tmp_path, shares(patients())), {"target": "y", **QUICK})


@pytest.mark.slow
def test_a_site_that_pins_its_peers_refuses_a_stranger(tmp_path):
    (tmp_path / "peers").mkdir()
    sites = site_configs(tmp_path, shares(patients()), peers="../peers")
    for name in "ab":
        shutil.copy(tmp_path / name / f"{name}.pub", tmp_path / "peers")
    with pytest.raises(BadInput, match=r"identity of site 'c'.*peers"):
        embedded.run_as_deployed(sites, {"target": "y", **QUICK})
    shutil.copy(tmp_path / "c/c.pub", tmp_path / "peers")
    assert embedded.run_as_deployed(sites, {"job": "check"}).metrics["masked"]


@pytest.mark.slow
def test_the_membership_test_succeeds_unmasked_and_falls_to_chance_masked():
    rows = np.random.default_rng(0).normal(size=(200, 10)) / 3
    assert membership_auc(rows, masking=False, trials=3) == 1
    assert membership_auc(rows, masking=True, trials=25) == pytest.approx(0.5, abs=0.08)  # five standard errors

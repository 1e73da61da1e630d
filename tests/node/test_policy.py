"""The policy judges the file's own columns, its refusals quote no row, and a failed run leaves no keys."""

import json
import os
import time

import pytest
from flwr.app import Error, Message

from hedgerow.coordinator import rounds
from hedgerow.engines import embedded
from hedgerow.engines.grid import EmbeddedGrid
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.releases import Release
from hedgerow.messages import from_content
from tests.node.recording import only_greeted, outside, recording
from tests.support import patients, shares, site_configs

pytestmark = pytest.mark.privacy

CHECK = {"job": "check", "target": "y"}
ALLOWED = {"columns": ["dose", "age", "y"]}


@pytest.mark.parametrize(
    "config",
    [
        {"columns": ["x", "z", "age", "y"], "ignore": ["x", "z"]},
        {"group": "ward"},
        {"columns": ["x", "dose", "patient_id", "y"], "ignore": ["x"], "group": "patient_id"},
    ],
    ids=["renamed", "group", "renamed group"],
)
def test_d_no_setting_reads_a_forbidden_column(tmp_path, wire, config):
    log, frame = recording(wire), patients()
    with pytest.raises(BadInput, match="rule 'columns'"):
        embedded.run_as_deployed(site_configs(tmp_path, shares(frame), {1: ALLOWED}), CHECK | config)
    assert only_greeted(log)
    assert b"north" not in outside(log, tmp_path / "run")
    line = next(line for line in (tmp_path / "b/work/ledger.txt").read_text().splitlines() if "settings: " in line)
    assert json.loads(line.partition("settings: ")[2]).items() >= config.items()


def test_a_deviation_column_counts_as_read(tmp_path):
    sites = site_configs(tmp_path, shares(patients().assign(age_sd=1.5)), {1: ALLOWED})
    with pytest.raises(BadInput, match=r"rule 'columns'.*'age_sd'"):
        embedded.run_as_deployed(sites, CHECK | {"sd-suffix": "_sd", "ignore": "ward"})


@pytest.mark.slow
def test_allowed_columns_may_be_renamed_and_grouped_by_an_identifier(tmp_path):
    sites = site_configs(tmp_path, shares(patients().assign(patient_id=lambda f: f.index // 6)), {1: ALLOWED})
    config = {"columns": ["a", "b", "c", "y", "who"], "ignore": "c", "group": "who"}
    assert embedded.run_as_deployed(sites, CHECK | config).schema.columns == ["a", "b"]


def without_header(folder, policy, first_row):
    sites = site_configs(folder, shares(patients()), {1: policy})
    rows = (folder / "b/data.csv").read_text().splitlines(keepends=True)[1:]
    (folder / "b/data.csv").write_text("".join([first_row, *rows]))
    return sites


@pytest.mark.parametrize(("policy", "target"), [(ALLOWED, "y"), ({}, "yes")], ids=["refusal", "greeting"])
def test_i_a_row_taken_for_a_header_stays_home(tmp_path, wire, policy, target):
    log, sites = recording(wire), without_header(tmp_path, policy, "0.7351,unmeasured,north,yes\n")
    with pytest.raises(BadInput) as refusal:
        embedded.run_as_deployed(sites, CHECK | {"target": target})
    assert b"0.7351" not in outside(log, tmp_path / "run") + str(refusal.value).encode()
    assert "0.7351" in (tmp_path / "b/work/ledger.txt").read_text()


def test_a_run_cannot_name_the_columns_that_a_policy_judges(tmp_path):
    sites = without_header(tmp_path, ALLOWED, "")
    with pytest.raises(BadInput, match=r"rule 'columns'.*no header"):
        embedded.run_as_deployed(sites, CHECK | {"columns": ["dose", "ward", "age", "y"], "ignore": "ward"})


def test_j_a_site_with_one_label_refuses_and_a_simulation_rehearses_it(tmp_path, wire):
    frames, log = shares(patients(), 4), recording(wire)
    frames[1], frames[2] = frames[1].assign(y=["yes"] + [None] * 59), frames[2].assign(y=None)
    rule = {"min-labelled-rows": 10}
    with pytest.raises(BadInput, match=r"^Site 'b'.*'min-labelled-rows'.*$"):
        embedded.run_as_deployed(site_configs(tmp_path, frames, {1: rule}), CHECK)
    with pytest.raises(BadInput, match=r"^Site 'site-2'.*'min-labelled-rows'.*$"):
        embedded.run_job(frames, CHECK | rule)
    assert only_greeted(log)
    assert embedded.run_job([frames[0], *frames[2:]], CHECK | rule).schema.rows == 180


def with_keys(folder):
    return sorted(path.parts[-5] for path in folder.glob("*/work/checkpoints/*/keys"))


def test_keys_go_when_another_site_refuses(tmp_path):
    with pytest.raises(BadInput, match="min-rows"):
        embedded.run_as_deployed(site_configs(tmp_path, shares(patients()), {1: {"min-rows": 99}}), CHECK)
    assert not with_keys(tmp_path)


def test_keys_go_when_the_coordinator_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "serve", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        embedded.run_as_deployed(site_configs(tmp_path, shares(patients())), CHECK)
    assert not with_keys(tmp_path)


def test_keys_go_when_the_site_itself_fails_and_hears_no_more(tmp_path, wire):
    def tap(message, context, answer):
        if message.metadata.message_type == "query.close":
            return Message(Error(5, "node unavailable"), reply_to=message)
        if context.node_id == 3 and "turn" in from_content(message.content):
            patients(50).to_csv(tmp_path / "b/data.csv", index=False)
        return answer(message, context)

    wire(tap)
    with pytest.raises(RunFailed, match="changed during the run"):
        embedded.run_as_deployed(site_configs(tmp_path, shares(patients())), CHECK)
    assert with_keys(tmp_path) == ["a", "c"]


@pytest.mark.slow
def test_a_lost_site_is_not_awaited_and_its_keys_go_once_no_run_could_need_them(tmp_path, wire, monkeypatch):
    unanswered = []

    def tap(message, context, answer):
        if context.node_id == 4 and message.metadata.message_type != "query":
            unanswered.append(message)
            monkeypatch.setattr(EmbeddedGrid, "get_node_ids", lambda _: [2, 3])
            return Message(Error(5, "node unavailable"), reply_to=message)
        return answer(message, context)

    wire(tap)
    sites = site_configs(tmp_path, shares(patients()))
    with pytest.raises(RunFailed, match="lost"):
        embedded.run_as_deployed(sites, CHECK)
    assert (with_keys(tmp_path), len(unanswered)) == (["c"], 1)
    monkeypatch.undo()
    (keys,) = tmp_path.glob("c/work/checkpoints/*/keys")
    for path in (keys, keys.parent):
        os.utime(path, (time.time() - 25 * 3600,) * 2)
    embedded.run_as_deployed(sites, CHECK)
    assert not with_keys(tmp_path)


@pytest.mark.slow
def test_a_second_run_leaves_the_first_its_keys_and_both_remove_their_checkpoints(tmp_path, wire):
    sites, second = site_configs(tmp_path, shares(patients(60))), []

    def tap(message, context, answer):
        if "members" in from_content(message.content) and not second:
            second.append(None)
            second[0] = embedded.run_as_deployed(sites, CHECK | {"ignore": "age"})
        return answer(message, context)

    wire(tap)
    first = embedded.run_as_deployed(sites, CHECK)
    assert (first.metrics["masked"], len(first.schema.columns), len(second[0].schema.columns)) == (True, 3, 2)
    assert not list(tmp_path.glob("*/work/checkpoints/*"))


def test_a_default_site_refuses_a_sum_without_noise(tmp_path, monkeypatch):
    sites = site_configs(tmp_path, shares(patients()), base={"require-approval": False})
    with pytest.raises(BadInput, match=r"require-noise.*perturb=false"):
        embedded.run_as_deployed(sites, {"job": "check", "target": "y", "perturb": False})
    monkeypatch.setattr("hedgerow.jobs.check.reviewing.COUNTS", Release("checkup counts", "counts"))
    with pytest.raises(BadInput, match=r"require-noise.*does not declare what one row adds to 'checkup counts'"):
        embedded.run_as_deployed(sites, {"job": "check", "target": "y"})

"""Without any approval, a site still holds each round to what it was greeted with, and to what it answered."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import RecordDict

from hedgerow.engines import embedded
from hedgerow.errors import RunFailed
from hedgerow.messages import from_content, to_content
from hedgerow.node.checkpoints import DiskStore
from hedgerow.node.fedavg_rounds import MOST_REPEATS, admit_fedavg_round
from hedgerow.storage.records import pack, unpack
from tests.support import QUICK, patients, shares, site_configs

pytestmark = pytest.mark.privacy

CHECK = {"job": "check", "target": "y", "method": "glm"}


def altering(wire, alter):
    """`alter(parts, context)` changes each round's message, and says if it has. Returns the replies to those."""
    replies = []

    def tap(message, context, answer):
        parts = from_content(message.content)
        if altered := "turn" in parts and alter(parts, context):
            message.content = to_content(parts)
        reply = answer(message, context)
        replies.extend([reply] * bool(altered))
        return reply

    wire(tap)
    return replies


def refused(replies):
    return bool(replies) and all(reply.has_error() for reply in replies)


def test_an_identifier_stays_one_whatever_the_coordinator_relays(tmp_path, wire):
    def unmarked(row):
        said = unpack(row.tobytes())
        said = replace(said, kinds=said.kinds | {"ward": "text"}, identifiers={})
        return np.frombuffer(pack(said), np.uint8)

    def alter(parts, _):
        if "introductions" in parts:
            parts["introductions"] = pack({name: unmarked(row) for name, row in unpack(parts["introductions"]).items()})
            return True
        return False

    sites, replies = site_configs(tmp_path, shares(patients(60)), identifiers=["ward"]), altering(wire, alter)
    with pytest.raises(RunFailed, match="not what it said of its columns"):
        embedded.run_as_deployed(sites, CHECK | {"masking": False})
    assert refused(replies)


def test_a_round_among_fewer_sites_than_were_greeted_is_refused(tmp_path, wire):
    def alter(parts, _):
        if (turn := unpack(parts["turn"])).serial == 3 and turn.index < 3:
            parts["turn"] = pack(replace(turn, hello=replace(turn.hello, sites=3, names=turn.hello.names[:3])))
            return True
        return False

    replies = altering(wire, alter)
    with pytest.raises(RunFailed, match="than its session began with"):
        embedded.run_as_deployed(site_configs(tmp_path, shares(patients(80), 4)), CHECK)
    assert refused(replies)


@pytest.mark.slow
def test_a_model_that_reads_an_identifier_cannot_follow_a_harmless_one(tmp_path, wire):
    config = QUICK | {"target": "y", "method": "glm"}
    embedded.train([patients(60)], config | {"ignore": "ward"}).save(tmp_path / "harmless")
    other = pack(embedded.train([patients(60)], config).model)
    sites = site_configs(tmp_path, shares(patients(60)), identifiers=["ward"], **{"evaluation-data": "data.csv"})
    replies = altering(wire, lambda parts, _: parts.update(model=other) or True)
    with pytest.raises(RunFailed, match="than its session began with"):
        embedded.run_as_deployed(sites, CHECK | {"job": "evaluate", "model": str(tmp_path / "harmless")})
    assert refused(replies)


@pytest.mark.slow
def test_a_fedavg_round_has_as_many_sites_as_the_settings_say(tmp_path, wire):
    replies = []

    def tap(message, context, answer):
        if message.metadata.message_type != "train.fedavg":
            return answer(message, context)
        turn = replace(unpack(from_content(message.content)["turn"]), absent=(3,))
        message.content = RecordDict(dict(message.content) | dict(to_content({"turn": pack(turn)})))
        replies.append(answer(message, context))
        return replies[-1]

    wire(tap)
    config = QUICK | {"target": "y", "method": "tabfedsl", "rounds": 1}
    with pytest.raises(RunFailed, match="among 3 sites, and the run's settings need 4"):
        embedded.run_as_deployed(site_configs(tmp_path, shares(patients(80), 4)), config)
    assert refused(replies)


@pytest.mark.extended
def test_a_fedavg_round_is_answered_once_in_a_session(tmp_path, wire):
    def tap(message, context, answer):
        if message.metadata.message_type == "train.fedavg":
            message.content.config_records["config"]["server-round"] = 1
        return answer(message, context)

    wire(tap)
    config = QUICK | {"target": "y", "method": "tabfedsl", "rounds": 2}
    with pytest.raises(RunFailed, match="FedAvg round 1 twice"):
        embedded.run_as_deployed(site_configs(tmp_path, shares(patients(80), 3)), config)


def test_resumes_repeat_a_fedavg_round_freely_from_the_same_weights_and_a_few_times_from_others(tmp_path):
    def resume(session, start, number=2):
        hello = SimpleNamespace(session=session, sites=3)
        admit_fedavg_round(DiskStore(tmp_path / "run"), hello, "place", number, start)

    for session in range(10):
        resume(f"same {session}", "weights")
    for session in range(MOST_REPEATS):
        resume(f"other {session}", f"weights {session}")
    with pytest.raises(RunFailed, match="again from other weights"):
        resume("last", "new weights")
    resume("last", "new weights", number=3)
    DiskStore(tmp_path / "run").discard()
    assert not (tmp_path / "run").exists()

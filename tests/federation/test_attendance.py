"""`wait`, `only` and `quorum`, at deployed sites in one process, on a clock that the tests turn."""

import subprocess
import sys
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import pytest
from flwr.app import Error, Message, RecordDict
from flwr.clientapp import ClientApp

from hedgerow.coordinator import attendance, transport
from hedgerow.coordinator.attendance import Attendance
from hedgerow.engines import embedded
from hedgerow.engines.grid import EmbeddedGrid
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.protocol import REJECTED
from hedgerow.messages import from_content, to_content
from hedgerow.storage.records import pack, unpack
from tests.support import QUICK, patients, shares, site_configs

CHECK = {"job": "check", "target": "y", "method": "glm", "members": ["a", "b", "c", "d"]}
NODES = {"a": 2, "b": 3, "c": 4, "d": 5}
CONSENTS = {"allow-going-on-without": True}


@pytest.fixture
def network(tmp_path, wire, monkeypatch):
    """Site d goes down on its message with the serial `at`, for `away` seconds, as many `times` as that is set to."""
    network = SimpleNamespace(now=0.0, back=0.0, at=None, away=1e9, times=1, log=[], alter=lambda _: None)

    def sleep(seconds):
        network.now += seconds

    def online(_):
        return [node for node in NODES.values() if node != NODES["d"] or network.now >= network.back]

    def tap(message, context, answer):
        parts = from_content(message.content)
        serial = unpack(parts["turn"]).serial if "turn" in parts else int(message.metadata.message_type == "query")
        if context.node_id == NODES["d"] and serial == network.at and network.times:
            network.back, network.times = network.now + network.away, network.times - 1
            return Message(Error(5, "node unavailable"), reply_to=message)
        reply = network.alter(message) or answer(message, context)
        network.log.append((context.node_id, parts, reply))
        return reply

    def run(config, policy=None):
        if not (sites := sorted(tmp_path.glob("*/site.toml"))):
            sites = site_configs(tmp_path, shares(patients(80), 4), {3: policy or {}})
        return embedded.run_as_deployed(sites, CHECK | config)

    wire(tap)
    monkeypatch.setattr(attendance, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: network.now))
    monkeypatch.setattr(EmbeddedGrid, "get_node_ids", online)
    network.run = run
    network.sums_among = lambda: {
        unpack(parts["turn"]).hello.sites for _, parts, reply in network.log if "turn" in parts and reply.has_content()
    }
    return network


def names(result):
    return "".join(site["name"] for site in result.metrics["sites"])


@pytest.mark.slow
def test_a_lost_site_is_waited_for_and_the_model_is_the_unbroken_one(network, tmp_path):
    config = QUICK | {"job": "train", "wait": 60}
    unbroken = network.run(config).model.model_id
    network.at, network.away = 5, 50
    result = network.run(config | {"out": str(tmp_path / "run")})
    rounds = [entry["what"] for entry in result.metrics["traffic"]]
    assert (result.model.model_id, rounds.count("introductions"), network.now) == (unbroken, 2, 50)
    assert sum("policy caps" in what for what in rounds) == 1


@pytest.mark.parametrize(
    ("config", "away", "times", "message"),
    [
        ({}, 1, 1, "'d' was lost"),
        ({"wait": 60}, 61, 1, "'d' did not connect again within 60 seconds"),
        ({"wait": 60}, 1, 99, "5 times with no round gained"),
    ],
)
@pytest.mark.slow
def test_the_wait_ends(network, config, away, times, message):
    network.at, network.away, network.times = 2, away, times
    with pytest.raises(RunFailed, match=message):
        network.run(config)


@pytest.mark.slow
def test_a_site_that_is_not_named_hears_nothing(network):
    assert names(network.run({"only": ["a", "b", "d"]})) == "abd"
    assert NODES["c"] not in {node for node, *_ in network.log}


@pytest.mark.parametrize("absent", ["from the start", "lost in the greeting", "rejects"])
@pytest.mark.slow
def test_a_quorum_goes_on_without_a_site_that_has_contributed_nothing(network, absent):
    if absent == "rejects":
        no = Error(REJECTED, "Site 'd' has rejected the run.")
        network.alter = lambda sent: Message(no, reply_to=sent) if sent.metadata.dst_node_id == NODES["d"] else None
    network.back, network.at = 1e9 * (absent == "from the start"), 1 if absent == "lost in the greeting" else None
    result = network.run({"quorum": 3})
    assert (names(result), network.sums_among()) == ("abc", {3})
    assert "The run went without site 'd', as --quorum allowed." in result.metrics["warnings"]


def test_a_quorum_that_is_not_met_is_refused(network):
    network.back = 1e9
    with pytest.raises(RunFailed, match="That leaves 3 sites, and --quorum is 4"):
        network.run({"quorum": 4})
    with pytest.raises(BadInput, match="has only 4 sites"):
        network.run({"quorum": 5})


def test_going_on_without_a_site_that_has_contributed_needs_its_consent(network):
    network.at = 3
    with pytest.raises(RunFailed, match=r"'d' has contributed.*allow-going-on-without"):
        network.run({"quorum": 3})
    assert network.sums_among() == {4}


@pytest.mark.slow
def test_with_consent_the_run_starts_again_and_gives_the_model_of_the_others(network, tmp_path):
    network.at, config = 3, QUICK | {"job": "train"}
    result = network.run(config | {"quorum": 3, "wait": 10, "out": str(tmp_path / "run")}, CONSENTS)
    assert (names(result), network.now) == ("abc", 10)
    assert result.model.model_id == network.run(config | {"only": ["a", "b", "c"]}).model.model_id


def test_a_masked_run_never_goes_on_unmasked(network):
    network.at = 3
    with pytest.raises(RunFailed, match="too few for it to stay so"):
        network.run({"only": ["a", "d"], "quorum": 1}, CONSENTS)


@pytest.mark.privacy
@pytest.mark.parametrize("forged", [False, True])
def test_the_other_sites_enforce_it_against_the_coordinator(network, monkeypatch, forged):
    def forge(message):
        if forged and "members" in (parts := from_content(message.content)):
            members = [replace(member, consent=member.signature) for member in unpack(parts["members"])]
            message.content = to_content(parts | {"members": pack(members)})

    monkeypatch.setattr(Attendance, "_require_consent", lambda *_: None)
    network.at, network.alter = 3, forge
    with pytest.raises(BadInput, match="will not go on without site 'd'"):
        network.run({"quorum": 3})
    assert network.sums_among() == {4}


@pytest.mark.slow
@pytest.mark.parametrize("job", ["train", "describe"])
def test_a_job_says_what_it_is_doing_before_it_imports_anything_slow(job, tmp_path):
    words = [sys.executable, "-X", "importtime", "-m", "hedgerow", job, "--federation", "hub", "--out", "run"]
    before, said, _ = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stderr.partition("Asking")
    assert (bool(said), "typer" in before, "numpy" in before) == (True, True, False)


@pytest.mark.slow
def test_every_job_takes_the_flags_and_only_with_a_federation(command):
    patients(60).to_csv("table.csv", index=False)
    embedded.train(["table.csv"], QUICK | {"target": "y", "method": "glm"}).save("model")
    jobs = ["check", "--target", "y"], ["describe", "--out", "cohort"], ["evaluate", "model"]
    for job, flag in product(jobs, ("--wait", "--only", "--quorum")):
        status, _, errors = command(*job, "table.csv", flag, "2")
        assert (status, f"{flag} is for real sites" in errors) == (2, True)


def test_a_message_that_was_lost_on_its_way_is_not_awaited_for_hours(monkeypatch):
    class Forgetful(EmbeddedGrid):
        def push_messages(self, messages):
            keys = super().push_messages(messages)
            self._waiting.pop("0", None)
            return keys

    client = ClientApp()
    client.query("probe")(lambda message, _: Message(RecordDict(), reply_to=message))
    monkeypatch.setattr(transport, "PROBE_SECONDS", 0)
    with Forgetful(client, [{"name": "north"}], {}) as grid, pytest.raises(RunFailed, match="'north' was lost"):
        list(transport.converse(grid, [Message(RecordDict(), 2, "query")], timeout=5))

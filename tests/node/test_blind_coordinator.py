"""The coordinator reads nothing but the result, and the sites stop a run in which it changes what it carries."""

import hashlib
import json
import math
import re
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, RecordDict

from benchmarks.disclosure.wire import recorded
from hedgerow.engines.embedded import run_as_deployed, run_at_sites
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.fixed_point import Vector
from hedgerow.exchange.protocol import Hello, Turn
from hedgerow.exchange.releases import Release
from hedgerow.federation import keys
from hedgerow.messages import from_content, to_content
from hedgerow.node.checkpoints import StateStore
from hedgerow.node.gate import Gate
from hedgerow.node.keyring import Keyring, SessionKeys
from hedgerow.node.known_sites import FILE
from hedgerow.node.ledger import Ledger
from hedgerow.run_folder import load
from hedgerow.storage.records import pack, split, unpack
from tests.node.recording import carried, only_greeted, recording
from tests.support import QUICK, patients, seeded_key, shares, site_configs

pytestmark = pytest.mark.privacy

CHECK = {"job": "check", "target": "y", "method": "glm"}
RUNS = {
    "describe": {"job": "describe"},
    "glm": QUICK | {"target": "y", "method": "glm"},
    "default": QUICK | {"target": "y"},
    "consensus": QUICK | {"target": "y", "preset": "paper", "admm-steps": 2},
    "diffusion": QUICK | {"target": "y", "method": "smudc", "solver": "diffusion", "steps": 2},
    "fedavg": QUICK | {"target": "y", "method": "tabfedsl", "rounds": 1, "width": 8, "head-exchanges": 8},
}
ROUTES = {"consensus": "consensus", "diffusion": "mix", "fedavg": "fedavg"}
NAMES = {"dose": "systolic-marker", "ward": "district-marker"}


def spellings(value):
    """The bytes by which a payload's arrays would be known: as floats, and in the words of a sum without a pad."""
    for array in split(value, numbers_too=True)[1]:
        values = array.ravel()[np.flatnonzero(array)[0] :][:4] if array.any() else ()
        if len(values) == 4:
            yield from (values.astype(kind).tobytes() for kind in (np.float64, np.float32))
            (vector := Vector(masked_sites=1)).add("", values)
            yield vector.values()[-4:].tobytes()


def readable(messages):
    """What can be found in the traffic before the result: names, and the routes of terms and answers."""
    before = [pair for pair in messages.traffic if "results" not in from_content(pair[1].content)]
    traffic = b"".join(carried(message) for pair in before for message in pair)
    found = {"names"} if re.search(rb"marker|north|south", traffic) else set()
    for exchange in messages.exchanges:
        answers = {} if exchange.route == "fedavg" else exchange.received
        seen = [*exchange.terms.values(), *answers.values()]
        if any(spelling in traffic for value in seen for spelling in spellings(value)):
            found.add(exchange.route)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("masking", [True, False])
@pytest.mark.parametrize(
    "run", [name if name == "glm" else pytest.param(name, marks=pytest.mark.extended) for name in RUNS]
)
def test_the_traffic_holds_no_total_name_or_weights_unless_masking_is_off(tmp_path, run, masking):
    frames = shares(patients(120).rename(columns=NAMES), 2)
    with recorded() as messages:
        result = run_as_deployed(site_configs(tmp_path, frames), RUNS[run] | {"masking": masking})
    expected = {"names", "sum", ROUTES.get(run, "sum")}
    assert readable(messages) == set() if masking else readable(messages) >= expected
    greetings = b"".join(carried(reply) for _, reply in messages.traffic[:2])
    assert not any(site["fingerprint"].encode() in greetings for site in result.metrics["sites"])


@pytest.mark.slow
def test_the_result_holds_nothing_that_the_run_folder_lacks(tmp_path, wire):
    log, out = recording(wire), tmp_path / "run"
    run_as_deployed(site_configs(tmp_path, shares(patients(120), 2)), RUNS["glm"] | {"folds": 2, "out": str(out)})
    (packed,) = (parts["results"] for *_, reply in log if "results" in (parts := from_content(reply.content)))
    (result, traces), saved = unpack(packed), json.loads((out / "metrics.json").read_bytes())
    sent = json.loads(json.dumps(result.metrics | {"convergence": traces}))
    assert set(sent.pop("warnings")) <= set(saved["warnings"])
    assert sent == {key: saved[key] for key in sent}
    assert result.model.model_id == load(out).model_id
    assert (pack(result.schema), result.findings.sites, result.cohort) == (pack(result.model.schema), (), None)


def every_route(site):
    own = np.arange(1.0, 5.0) / (site.index + 3)
    return [
        site.gather(Release("names", "names"), "marker"),
        site.sum(Release("first", "moments"), own),
        site.sum(Release("second", "moments"), own),
        site.mix(Release("mixed", "weights"), own),
        site.consensus(Release("agreed", "weights"), own),
        site.fedavg(
            Release("trained", "weights"),
            lambda: np.zeros(4, np.float32),
            lambda *_: (7 * own.astype(np.float32), 0.0),
            rows=1,
            rounds=2,
        ),
        site.sum(Release("last", "moments"), own),
    ]


def test_no_route_can_be_read_unless_masking_is_off():
    found = {}
    for masking in False, True:
        with recorded() as messages:
            run_at_sites(every_route, 3, masking=masking, sum="dac", solver="admm")
        found[masking] = readable(messages)
    assert found == {True: set(), False: {"names", "sum", "mix", "consensus", "fedavg"}}


def changing(wire, part, change, site=1):
    """Replace a part of the messages to one site by `change(value, earlier values)`."""
    earlier = []

    def tap(message, context, answer):
        parts = from_content(message.content)
        if part in parts and unpack(parts["turn"]).index == site:
            value = unpack(parts[part])
            message.content = to_content(parts | {part: pack(change(value, earlier))})
            earlier.append(value)
        return answer(message, context)

    wire(tap)


def flipped(array, place=-1):
    changed = array.copy()
    changed.reshape(-1).view(np.uint8)[place] ^= 1
    return changed


CHANGES = {
    "an offset": ("sum", lambda total, _: total + np.uint64(2**63) * (np.arange(len(total)) == 4)),
    "an earlier total": ("sum", lambda total, earlier: earlier[0] if earlier else total),
    "a record": ("gather", lambda rows, _: flipped(rows, 200)),
    "the records' order": ("gather", lambda rows, _: rows[::-1]),
    "a record left out": ("gather", lambda rows, _: rows[:2]),
    "an average": ("mix", lambda answer, _: (answer[0], flipped(answer[1], 0))),
    "the weights of an average": ("consensus", lambda answer, _: (np.eye(3, dtype=int) * 2**32, answer[1])),
    "an introduction": ("introductions", lambda said, _: said | {"site-1": flipped(said["site-1"])}),
    "a part of the key": ("keys", lambda sealed, _: flipped(sealed)),
    "one site's mean of FedAvg": ("fedavg", lambda weights, _: weights + 1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_altered_answer_stops_the_run(wire, change):
    changing(wire, *CHANGES[change])
    with pytest.raises(RunFailed, match=r"'site-2'.*(altered on its way|asked for the same with another)"):
        run_at_sites(every_route, 3, masking=True, sum="dac", solver="admm")


@pytest.mark.parametrize("part", ["sum", "gather"])
def test_a_deployed_site_stops_at_an_altered_answer_and_says_so_in_its_ledger(tmp_path, wire, part):
    changing(wire, part, lambda answer, _: flipped(answer, 200))
    with pytest.raises(RunFailed, match=r"'b'.*altered"):
        run_as_deployed(site_configs(tmp_path, shares(patients(60), 2)), CHECK)
    assert re.search(r"stopped: .* altered", (tmp_path / "b/work/ledger.txt").read_text())


def averaging(fraction, rounds):
    def function(site):
        own = np.eye(site.count, dtype=np.float32)[site.index]
        release, start = Release("trained", "weights"), lambda: np.zeros_like(own)
        return site.fedavg(release, start, lambda *_: (own, 0.0), rows=1, rounds=rounds, fraction=fraction)

    return function


@pytest.mark.parametrize(("masking", "fewest"), [(True, 3), (False, 1)])
def test_no_combination_of_fedavg_rounds_holds_fewer_than_three_sites(masking, fewest):
    with recorded() as messages:
        run_at_sites(averaging(0.45, 24), 9, masking=masking)
    means = np.array([next(iter(each.received.values())) for each in messages.exchanges[2:]])

    def can_isolate(sites):
        return np.linalg.matrix_rank(np.delete(means, sites, axis=1), 1e-5) < np.linalg.matrix_rank(means, 1e-5)

    assert min(size for size in (1, 2, 3) if any(map(can_isolate, combinations(range(9), size)))) == fewest


def in_fedavg(wire, change):
    def tap(message, context, answer):
        if message.metadata.message_type == "train.fedavg":
            message.content = RecordDict(dict(message.content) | change(unpack(from_content(message.content)["turn"])))
        return answer(message, context)

    wire(tap)


def test_a_site_refuses_a_fedavg_round_that_splits_a_batch(wire):
    in_fedavg(wire, lambda turn: dict(to_content({"turn": pack(replace(turn, absent=(5,)))})))
    with pytest.raises(RunFailed, match="only some of the sites of a batch"):
        run_at_sites(averaging(0.5, 1), 6, masking=True)


def test_the_masks_of_fedavg_do_not_cancel_if_the_sites_begin_from_different_weights(wire):
    in_fedavg(wire, lambda turn: {"arrays": ArrayRecord({"weights": Array(np.full(3, turn.index, np.float32))})})
    try:
        mean = run_at_sites(averaging(1, 1), 3, masking=True)[0]
    except RunFailed as error:  # the number of rows is as random as the weights
        assert "No site trained" in str(error)
    else:
        assert not np.allclose(mean, 1 / 3, atol=1e-4)


def test_a_changed_key_is_refused_until_the_site_has_confirmed_it(tmp_path, wire):
    sites, log = site_configs(tmp_path, shares(patients(60), 2)), recording(wire)
    run_as_deployed(sites, CHECK)
    known, old = tmp_path / "a/work" / FILE, keys.SiteKey.read(tmp_path / "b/b.pub").fingerprint
    assert known.read_text() == f"{old} b\n"
    new = keys.SiteKey("b", seeded_key(tmp_path / "b/site.key", 7)).fingerprint
    log.clear()
    with pytest.raises(BadInput, match=rf"Site 'a'.*key of site 'b' has changed.*{re.escape(new)}.*{FILE}"):
        run_as_deployed(sites, CHECK)
    assert only_greeted(log)
    known.write_text(known.read_text().replace(old, new))
    assert run_as_deployed(sites, CHECK).metrics["masked"]


def test_the_ledger_says_how_each_payload_was_hidden_and_whether_it_had_noise(tmp_path):
    def function(site):
        site.sum(Release("working", "counts", per_row=1, repeats=4), 3)
        site.sum(Release("final", "counts", exact="the published count"), 3)
        site.gather(Release("named", "names"), "x")

    for masking, perturb, endings in [
        (True, True, ["with noise of sd 4, masked", "exact (the published count), masked", "exact, sealed"]),
        (False, False, ["exact (the run has perturb=false), NOT masked", "exact, NOT masked"]),
    ]:
        ledger = Ledger(tmp_path / f"{masking}.txt", "run")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("hedgerow.node.simulated.Ledger", lambda *_, ledger=ledger: ledger)
            run_at_sites(function, 2, masking=masking, perturb=perturb)
        lines = [re.sub(r" [\d,]+ bytes,", "", line) for line in ledger.path.read_text().splitlines()]
        assert all(any(line.endswith(ending) for line in lines) for ending in endings)


@pytest.mark.parametrize("route", ["sum", "gather"])
def test_a_forged_answer_for_one_site_alone_spoils_the_masks(monkeypatch, route):
    """A coordinator that is also a site can forge the checks, and could so make all but one site add a known term."""
    opened = Gate._open

    def forged(gate, own_route, answer, journal, turn):
        true = opened(gate, own_route, answer, journal, turn)
        if (own_route, turn.index) != (route, 1):
            return true
        return pack(unpack(true)[::-1] if route == "gather" else unpack(true) + np.uint64(1))

    def function(site):
        site.gather(Release("names", "names"), "marker")
        return site.sum(Release("second", "counts"), site.sum(Release("first", "counts"), 1))

    monkeypatch.setattr(Gate, "_open", forged)
    with pytest.raises(RunFailed, match="asked for the same with another"):
        run_at_sites(function, 3, masking=True)


def test_a_round_without_a_number_does_not_free_the_masks_that_are_spent():
    store = StateStore(None, {})
    store.keep_keys(pack(SessionKeys("session", "00")))
    keyring, turn = Keyring(SimpleNamespace(store=store)), Turn(Hello("run", "session", 3), 0, "", 5, "", False, "")
    keyring.spend(turn)
    for serial in math.nan, 5:
        with pytest.raises(RunFailed, match="mask twice"):
            keyring.spend(unpack(pack(replace(turn, serial=serial))))


def test_a_repeated_run_has_no_new_noise_to_average_and_no_digest_that_confirms_a_guess(tmp_path):
    sites, totals, runs = site_configs(tmp_path, shares(patients(60), 2)), [], []
    for seed in 0, 1:
        with recorded() as messages:
            runs.append(run_as_deployed(sites, CHECK | {"seed": seed}).metrics)
        (counts,) = (each for each in messages.exchanges if each.release.tag == "checkup counts")
        totals.append(pack(next(iter(counts.received.values()))))
    assert totals[0] == totals[1]
    plain = hashlib.sha256((tmp_path / "a/data.csv").read_bytes()).hexdigest()
    assert plain not in json.dumps(runs)
    assert runs[0]["sites"][0]["fingerprint"] == runs[1]["sites"][0]["fingerprint"]
    own = json.loads((tmp_path / "a/work/runs" / runs[0]["run"] / "figures.json").read_bytes())
    assert own["file"] == {"sha256": plain, "fingerprint": runs[0]["sites"][0]["fingerprint"]}

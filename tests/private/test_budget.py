"""A deployed site's budget: across runs, kills, resumes and rosters."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import replace
from itertools import cycle, repeat

import numpy as np
import pytest
from flwr.app import Error, Message

from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput, RunFailed
from hedgerow.messages import from_content, to_content
from hedgerow.node import budget
from hedgerow.node.config import SiteConfig
from hedgerow.numerics.noise import rho_of
from hedgerow.storage.records import pack, unpack
from tests.node.recording import only_greeted, recording
from tests.private.support import CONFIG, pinned_sites, sum_in, turn_of
from tests.support import QUICK, patients, shares

pytestmark = [pytest.mark.privacy, pytest.mark.slow, pytest.mark.usefixtures("seeded")]
RHO = rho_of(1, 1e-5)


def account_of(site):
    config = SiteConfig.read(site)
    return budget.Budget(config.work, config.policy)


def test_runs_add_up_until_one_would_pass_the_budget(tmp_path, wire):
    sites = pinned_sites(tmp_path, shares(patients()), {1: {"epsilon-budget": 1.6}})
    for runs in 1, 2:
        run_as_deployed(sites, CONFIG)
        assert account_of(sites[1]).spent() == pytest.approx(runs * RHO)
    log = recording(wire)
    with pytest.raises(BadInput, match=r"Site 'b'.*'epsilon-budget'.*epsilon 0\.\d+ is left") as refusal:
        run_as_deployed(sites, CONFIG)
    assert only_greeted(log)
    assert account_of(sites[0]).spent() == pytest.approx(2 * RHO)
    left = float(str(refusal.value).split("epsilon ")[-1].split()[0])
    run_as_deployed(sites, CONFIG | {"job": "describe", "epsilon": left})
    assert 0.999 < account_of(sites[1]).spent() / rho_of(1.6, 1e-5) <= 1


@pytest.mark.parametrize("config", [QUICK, {"job": "check"}, {"job": "describe"}])
def test_a_policy_can_require_the_mode(tmp_path, wire, config):
    log, policy = recording(wire), {"require-differential-privacy": True, "epsilon-budget": 3}
    with pytest.raises(BadInput, match=r"Site 'b'.*'require-differential-privacy'"):
        run_as_deployed(pinned_sites(tmp_path, shares(patients()), {1: policy}), {"target": "y", **config})
    assert all(reply.has_error() or not reply.content for node, _, reply in log if node == 3)


@pytest.mark.parametrize(
    "policy",
    [{"privacy-unit": "patient"}, {"columns": ["dose", "y"]}, {"min-rows": 81}],
)
def test_other_rules_refuse_before_anything_is_spent(tmp_path, policy):
    sites = pinned_sites(tmp_path, shares(patients().assign(patient=1)), {1: policy})
    with pytest.raises(BadInput, match=f"Site 'b'.*'{next(iter(policy))}'"):
        run_as_deployed(sites, CONFIG)
    assert [account_of(site).spent() for site in sites] == [0, 0, 0]


class Killed(BaseException):
    """No handler catches it, so nothing is tidied up."""


STAGES = {
    "drawing": "hedgerow.node.private._with_noise",
    "masking": "hedgerow.exchange.masks.add_masks",
    "writing the ledger": "hedgerow.node.ledger.Ledger.note_sent",
    "keeping the checkpoint": "hedgerow.node.checkpoints.CheckpointStore.keep",
    "replying": None,
}


def die(*_, **__):
    raise Killed


@pytest.mark.parametrize(
    "stage",
    [
        stage if stage in ("writing the ledger", "replying") else pytest.param(stage, marks=pytest.mark.extended)
        for stage in STAGES
    ],
)
def test_a_site_killed_in_every_round_has_paid_for_all_that_it_sent_and_no_more(tmp_path, wire, stage):
    """Unmasked, so that the replies show which terms are new. Each round is killed once, and the run resumed."""
    masked, fates, sent = stage == "masking", cycle([True, False]), set()
    sites = pinned_sites(tmp_path, shares(patients(90)), {1: {"epsilon-budget": 1}})
    config = CONFIG | {"out": str(tmp_path / "run"), "masking": masked}

    def tap(message, context, answer):
        if message.metadata.message_type != "train" or turn_of(message).index != 1:
            return answer(message, context)
        fated, reply = next(fates), None
        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            if fated and STAGES[stage]:
                patch.setattr(STAGES[stage], die)
            reply = answer(message, context)
        if reply is not None and (words := sum_in(reply)) is not None:
            sent.add(words.size if masked else words.tobytes())
        paid = terms_paid_for(sites[1])
        assert len(sent) <= len(paid)
        assert masked or all(words.startswith(tuple(paid)) for words in sent)
        return Message(Error(5, "node unavailable"), reply_to=message) if fated else reply

    wire(tap)
    for attempt in range(7):
        with pytest.raises(RunFailed, match=r"unavailable|lost"):
            run_as_deployed(sites, config | {"resume": attempt > 0})
    fates = repeat(False)
    run_as_deployed(sites, config | {"resume": True})
    assert len(sent) == (4 if masked else 6)
    assert [account_of(site).spent() for site in sites] == pytest.approx([RHO] * 3)


def terms_paid_for(site):
    with closing(sqlite3.connect(site.parent / "work" / budget.FILE)) as account:
        tables = account.execute("SELECT name FROM sqlite_master").fetchall()
        return [term for (term,) in account.execute("SELECT term FROM releases")] if tables else []


def test_a_changed_roster_pays_again_under_the_same_run_name(tmp_path, wire):
    policies = {place: {"epsilon-budget": 1.6} for place in range(4)}
    sites = pinned_sites(tmp_path, shares(patients(), 4), policies)
    log = []

    def tap(message, context, answer):
        parts = from_content(message.content)
        if "hello" in parts:
            parts["hello"] = pack(replace(unpack(parts["hello"]), run="20260101-000000-abcdef"))
        if turn := turn_of(message):
            parts["turn"] = pack(replace(turn, hello=replace(turn.hello, run="20260101-000000-abcdef")))
        message.content = to_content(parts)
        log.append(sum_in(reply := answer(message, context)))
        return reply

    wire(tap)
    config = CONFIG | {"job": "describe", "masking": False}
    for _ in range(2):
        run_as_deployed(sites, config)
    terms = [words for words in log if words is not None]
    np.testing.assert_array_equal(terms[:4], terms[4:])
    assert account_of(sites[1]).spent() == pytest.approx(RHO)
    run_as_deployed(sites[:3], config)
    assert account_of(sites[1]).spent() == pytest.approx(2 * RHO)
    with pytest.raises(BadInput, match="'epsilon-budget'"):
        run_as_deployed(sites[:2], config)


def test_an_account_that_cannot_be_read_stops_the_run(tmp_path, wire):
    sites, log = pinned_sites(tmp_path, shares(patients())), recording(wire)
    (sites[1].parent / "work").mkdir()
    (sites[1].parent / "work" / budget.FILE).write_text("not an account " * 100)
    with pytest.raises(RunFailed, match=r"privacy-budget\.sqlite, cannot be used"):
        run_as_deployed(sites, CONFIG)
    assert only_greeted(log)

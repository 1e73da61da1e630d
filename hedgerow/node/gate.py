"""The only way out of a site. It applies the policy, checks the size, masks, writes the ledger, and replies."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict

from hedgerow.data.coded import CodedTable
from hedgerow.data.table import Table
from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.fixed_point import Vector
from hedgerow.exchange.protocol import (
    AWAITING_APPROVAL,
    BAD_INPUT,
    REJECTED,
    RUN_FAILED,
    WORKER_DIED,
    AwaitingApproval,
    Hello,
    Member,
    Rejected,
    Request,
    Turn,
    digest_of,
    installed_versions,
    sample_size,
    weighted_update,
)
from hedgerow.exchange.releases import Release
from hedgerow.exchange.replay import Ask, Journal
from hedgerow.exchange.site import Weights, evaluated
from hedgerow.exchange.withholding import COVER, FloorStatus
from hedgerow.messages import to_content
from hedgerow.models.model import Model
from hedgerow.node import columns, company, ledger
from hedgerow.node.checkpoints import CheckpointStore
from hedgerow.node.deployed import DeployedSite
from hedgerow.node.keyring import Keyring
from hedgerow.node.local import LocalSite
from hedgerow.node.policy import refusal
from hedgerow.node.privacy import Privacy
from hedgerow.node.requests import require_approval
from hedgerow.numerics.threads import aside
from hedgerow.storage.records import AnyArray, pack, unpack

_GREETING = Release("name, versions, file fingerprint, public keys, column names, types and units", "names")
_PRIVATE_GREETING = Release("name, versions, public keys and how many sites may collude", "status")
_ROWS_LEFT_OUT = Release("rows left out", "own figures")
_RESULTS = Release("the network's results, which every site holds", "status")
_FINISHED = Release("that it has finished", "status")
_BY_NEIGHBOURS = ("consensus", "mix")
_GATHERED_KINDS = ("names", "own figures", "status")
_COMBINED_KINDS = ("counts", "moments", "weights", "names")


class Gate:
    """Builds the reply to one message. Each of the methods that send leaves it in `reply`."""

    reply: Message
    _privacy: Privacy  # of a private run, once it is admitted
    standing: FloorStatus = "policy"  # no own figure leaves until the site has counted its rows

    def __init__(self, message: Message, site: LocalSite, store: CheckpointStore, hello: Hello) -> None:
        self._message, self._site, self._hello = message, site, hello
        self._keyring = Keyring(site, store)
        self._has_keys = site.masked or site.config is not None
        self._store, self._private = store, site.settings.epsilon is not None
        self._approved = not site.policy.require_approval

    def authorise(self, parts: dict[str, bytes]) -> None:
        """Where the policy asks for approval, nothing leaves until this has found it for the message's very run."""
        if not self._approved and isinstance(site := self._site, DeployedSite):
            with site.naming():
                require_approval(site, self._hello, parts, self.admit, self.note)
            self._approved = True

    def admit(self, table: Table, model: Model | None) -> None:
        """Refuse a run that the site's policy does not allow."""
        site = self._site
        site.policy.admit(table, self._hello.sites, site.masked, names_categories=not site.job.needs_model)
        if site.job.name != "describe":  # which fits no model
            site.policy.admit_method(site.settings.method)
        if self._private:
            assert isinstance(table, CodedTable)
            self._privacy = Privacy(site, self._store, table, self._hello.run)
            self._privacy.admit()
            return
        columns.admit_columns(site.policy, table, model, lambda: site.identifiers(table))
        columns.require_declared(site.policy, table, every_one=site.job.reads == "data")
        scored = [name for target in model.schema.targets for name in target.columns] if model else []
        site.policy.admit_labels(table, [*site.settings.target, *scored])

    def hold_to_greeting(self, parts: dict[str, bytes], turn: Turn) -> None:
        """Some checks are made once, on the greeting, and the identifiers are marked only in the introductions.

        Both come back through the coordinator, so a deployed site makes sure that neither has changed on the way.
        """
        if self._site.config is None:
            return
        asked, said = self._keyring.greeting(turn)
        if asked != self._asked(parts):
            raise RunFailed("It was sent a round with other sites, settings or model than its session began with.")
        if "introductions" in parts:
            own = unpack(parts["introductions"]).get(self._site.name)
            if own is None or hashlib.sha256(own.tobytes()).hexdigest() != said:
                raise RunFailed("The introduction that came back to it is not what it said of its columns.")

    def accept_keys(self, members: list[Member], turn: Turn) -> None:
        """Take the other sites' masking keys."""
        if self._has_keys:
            self._keyring.accept(members, turn)
        if isinstance(self._site, DeployedSite):
            company.keep_company(self._site.checkpoints, members, turn.hello)

    def opened(self, answers: dict[str, bytes], turn: Turn) -> dict[str, bytes]:
        """The answers to the last reply, with the sites' common secret unsealed."""
        if "secret" not in answers or not self._has_keys:
            return answers
        secret = self._keyring.open_secret(unpack(answers["secret"]).tobytes(), turn)
        return answers | {"secret": pack(np.frombuffer(secret, np.uint8))}

    def send_greeting(self, parts: dict[str, bytes], introduction: object, fingerprint: str) -> None:
        """Answer the greeting in `parts`: say who this site is and what columns it has."""
        site, said, keys = self._site, pack(None if self._private else introduction), ("", "", "")
        if self._has_keys:
            keys = self._keyring.offer(self._hello, self._asked(parts), hashlib.sha256(said).hexdigest())
        member = Member(site.name, site.position, site.config is not None, fingerprint, self.standing, *keys)
        if self._private:  # it gives no consent to be left out, after which the others would pay again unreported
            member = replace(member, fingerprint="", standing="policy", colluding=self._privacy.colluding)
            release = _PRIVATE_GREETING
        else:
            member, release = replace(member, consent=company.consent(site.config, self._hello)), _GREETING
        buffers = {"versions": pack(installed_versions()), "member": pack(member), "introduction": said}
        self._send(to_content(buffers), 1, [("gather", release, None, sum(map(len, buffers.values())))])

    def send_exchanges(self, asks: list[Ask], journal: Journal, turn: Turn) -> None:
        """Send a buffer for each route, and note in the journal where the answers will be."""
        if turn.absent:  # two totals that differ by some sites would give those sites' terms away
            raise RunFailed("It was asked for an exchange that leaves out some of the sites.")
        vectors = {"sum": Vector(masked_sites=turn.hello.sites * self._site.masked)}
        vectors |= {route: Vector(exact=False) for route in _BY_NEIGHBOURS}
        gathered: list[object] = []
        plan, sent, buffers = None, [], {}
        for ask in asks:
            route, release, payload = ask.route, ask.release, self._allowed(ask, turn)
            name = f"{turn.stamp}-{route}" + (f"-site{turn.index}" if route in _BY_NEIGHBOURS else "")
            entry = journal.entries[ask.place] = {"tag": release.tag, "buffer": name, "route": route}
            if route == "fedavg":  # asking for it sends nothing yet
                plan = payload.plan | {"length": len(payload.start())}
            elif route == "secret":
                sealed = np.frombuffer(self._keyring.draw_secret(turn), np.uint8) if self._has_keys else payload
                buffers[route] = pack(sealed)
                sent.append((route, release, sealed, len(sealed)))
            elif route == "gather":
                entry["slot"] = len(gathered)
                gathered.append(payload)
                listed = Release(f"nothing for {release.tag}", "status") if payload is None else release
                sent.append((route, listed, payload, len(pack(payload))))
            else:
                before = len(vector := vectors[route])
                entry["layout"] = vector.add(release.tag, payload, release.bound)
                sent.append((route, release, payload, 8 * (len(vector) - before)))
        buffers |= {"gather": pack((self._site.name, gathered))} if gathered else {}
        terms = self._privacy.terms if self._private else b""
        for route in vectors.keys() & {ask.route for ask in asks}:
            buffers[route] = pack(
                self._keyring.mask(vectors[route], turn, terms) if self._masks(route) else vectors[route].values()
            )
        outline = [(ask.place, ask.route, ask.release.tag, journal.entries[ask.place].get("layout")) for ask in asks]
        signature = hashlib.sha256(json.dumps([outline, plan]).encode()).hexdigest()
        request = Request(signature, tuple(dict.fromkeys(ask.release.tag for ask in asks)), plan)
        self._send(to_content(buffers | {"request": pack(request)}), turn.serial, sent)

    def send_weights(self, ask: Ask, weights: Weights, loss: float, turn: Turn) -> None:
        """Send this site's part of a FedAvg round."""
        training = self._allowed(ask, turn)
        rows, needed = training.rows, sample_size(training.plan["fraction"], turn.hello.sites, self._site.masked)
        if (among := len(turn.participants)) < needed:  # beside a whole round, it would give the others' weights away
            raise RunFailed(
                f"It was asked for a FedAvg round among {among} sites, and the run's settings need {needed}."
            )
        values: AnyArray = weights
        metrics = MetricRecord({"num-examples": int(rows), "loss": float(loss)})
        if self._site.masked:
            weighted_update(vector := Vector(masked_sites=len(turn.participants)), weights, rows, loss)
            values, metrics = self._keyring.mask(vector, turn), MetricRecord()
        content = RecordDict({"arrays": ArrayRecord({"weights": Array(values)}), "metrics": metrics})
        self._send(content, turn.serial, [("fedavg", ask.release, weights, values.nbytes)])

    def send_results(self, results: object, rows_left_out: dict[str, int], turn: Turn) -> None:
        """Say that the job is done. Every site holds the same results, so only the first sends them."""
        buffers = {"results": pack(results)} if turn.index == 0 else {}
        sent = [("result", _RESULTS if buffers else _FINISHED, None, len(buffers.get("results", b"")))]
        if not self.withheld(turn):
            buffers["rows-left-out"] = pack(rows_left_out)
            sent.append(("result", _ROWS_LEFT_OUT, None, len(buffers["rows-left-out"])))
        request = Request("done", ("results",), done=True)
        self._send(to_content(buffers | {"request": pack(request)}), turn.serial, sent)

    def withheld(self, turn: Turn) -> str:
        """Why this site's own figures stay here, or empty. The server can withhold a site, but never show one."""
        if self._private:
            return "policy"
        return self.standing if self.standing in ("policy", "few") else "" if turn.shown else COVER

    def forget_keys(self) -> None:
        """Delete the masking keys of a session that has failed."""
        self._keyring.forget(self._hello)

    def send_closed(self) -> None:
        """Answer the news that the session is over, with nothing."""
        self._send(RecordDict(), 0, [])

    def note(self, line: str) -> None:
        """Write a line in the ledger."""
        ledger.note(self._site.ledger, self._hello.run, [line])

    def _asked(self, parts: dict[str, bytes]) -> str:
        site, hello, model = self._site, self._hello, hashlib.sha256(parts.get("model", b"")).hexdigest()
        return digest_of([site.job.name, site.settings.as_config(), hello.sites, hello.names, model])

    def _allowed(self, ask: Ask, turn: Turn) -> Any:
        """The payload, as far as its kind and the site's policy let it leave."""
        policy, release = self._site.policy, ask.release
        if release.kind not in (_GATHERED_KINDS if ask.route in ("gather", "secret") else _COMBINED_KINDS):
            raise RunFailed(
                f"Its method declared {release.tag!r} as {release.kind}, which `site.{ask.route}` may not send."
            )
        with self._site.naming():
            policy.admit_sum(len(turn.participants))
            if policy.require_masking and ask.route in _BY_NEIGHBOURS:
                raise refusal("require-masking", "consensus and diffusion cannot be masked")
            if self._private:
                term, line = self._privacy.release(ask, turn, self._keyring.roster(turn) if self._has_keys else ())
                self.note(f"round {turn.serial}: {line}")
                return term
        if release.kind == "own figures" and (ask.withheld or self.withheld(turn)):
            return None
        with aside() if release.kind == "moments" else nullcontext():  # counting reads the table, which may be shared
            return evaluated(ask.payload)

    def _masks(self, route: str) -> bool:
        return self._site.masked and route in ("sum", "fedavg")

    def _send(self, content: RecordDict, serial: int, sent: Sequence[tuple[str, Release, Any, int]]) -> None:
        """`sent` has the route, the declaration, the payload and the size of each thing in the content."""
        if content and not self._approved:
            raise RunFailed("It was about to answer a run that it has not approved.")
        size = sum(size for route, *_, size in sent if route != "result")
        if size > (limit := self._site.settings.max_message_mb) * 1e6:
            raise BadInput(f"A message of {size / 1e6:.3g} MB passes 'max-message-mb', {limit:g}. Raise that limit.")
        lines = [ledger.sent(serial, *each, masked=self._masks(each[0])) for each in sent]
        ledger.note(self._site.ledger, self._hello.run, lines)
        self.reply = Message(content, reply_to=self._message)


def error_reply(message: Message, error: Exception, deployed: bool) -> Message:
    """Any message but our own might quote a cell, so a deployed site keeps it in its ledger."""
    if isinstance(error, AwaitingApproval):
        return Message(Error(AWAITING_APPROVAL, "It is waiting for approval."), reply_to=message)
    if isinstance(error, BadInput | RunFailed):
        reason = error.public if deployed and isinstance(error, BadInput) else str(error)
    elif isinstance(error, OSError) and error.strerror:
        reason = f"{error.strerror}." if deployed else f"{error}."
    else:
        reason = f"{type(error).__name__}: {'its ledger has the details.' if deployed else error}"
    code = REJECTED if isinstance(error, Rejected) else BAD_INPUT if isinstance(error, BadInput) else RUN_FAILED
    return Message(Error(code, reason), reply_to=message)


def empty_reply(message: Message) -> Message:
    """It says only that the site is there."""
    return Message(RecordDict(), reply_to=message)


def crash_reply(message: Message) -> Message:
    """For a site's SuperNode to send when the process that had the message has ended without a reply."""
    return Message(Error(WORKER_DIED, "the process that was answering has died"), reply_to=message)


def note_refusal(path: Path, run: str, error: Exception) -> None:
    """Write in a site's ledger why it refused a run whose messages it did not even read."""
    ledger.note(path, run, [f"stopped: {error}"])

"""The only way out of a site: no other code builds a reply.

For each payload, the gate checks that its kind may take its route and that the policy allows the exchange. It has the
run compute the payload, masks it, checks the size of the whole message, writes the ledger, and only then replies.

A payload's *route* is the `Site` method that asked for it. Those of `sum`, `consensus` and `mix` are added to other
sites', and `fedavg` averages weights. `gather` passes a record on as it is. `secret` gives all sites the same random
bytes, which key their hashes and which the coordinator must not learn: the first site draws them and seals a copy for
each site, the others send zeros, and so the coordinator's sum is those sealed copies.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict

from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.fixed_point import Vector
from hedgerow.exchange.protocol import (
    AWAITING_APPROVAL,
    BAD_INPUT,
    REJECTED,
    RUN_FAILED,
    WORKER_DIED,
    AwaitingApproval,
    Member,
    Peer,
    Rejected,
    Request,
    Turn,
    digest_of,
    error_reason,
    installed_versions,
    sample_size,
    weighted_update,
)
from hedgerow.exchange.releases import Release
from hedgerow.exchange.replay import Ask, Journal
from hedgerow.exchange.site import Training, Weights
from hedgerow.messages import Parts, to_content
from hedgerow.node.keyring import Keyring
from hedgerow.node.ledger import Payload
from hedgerow.node.run import Greeting, Released, SiteRun
from hedgerow.storage.records import AnyArray, pack, unpack

_ROWS_LEFT_OUT = Release("rows left out", "own figures")
_RESULTS = Release("the network's results, which every site holds", "status")
_FINISHED = Release("that it has finished", "status")
_BY_NEIGHBOURS = ("consensus", "mix")
_GATHERED_KINDS = ("names", "own figures", "status")
_COMBINED_KINDS = ("counts", "moments", "weights", "names")
_GREETING_SERIAL = 1
_BYTES_PER_WORD = 8


class Gate:
    """Builds the reply to one message.

    Parameters
    ----------
    message
        The message to answer.
    run
        The run that it belongs to.

    Attributes
    ----------
    reply
        What the last of the `send_` methods built.
    """

    reply: Message

    def __init__(self, message: Message, run: SiteRun) -> None:
        self._message, self._run = message, run
        self._site, self._hello, self._parts = run.site, run.hello, run.parts
        self._keyring = Keyring(run.site)
        self._approved = not run.site.policy.require_approval

    def authorise(self) -> None:
        """Find the approval of the message's very run, if the policy asks for one. Until then, nothing can be sent."""
        if not self._approved:
            with self._site.naming():
                self._site.require_approval(self._run)
            self._approved = True

    def hold_to_greeting(self, turn: Turn) -> None:
        """Refuse a round that does not belong with the session's greeting.

        Some checks are made only on the greeting, and only the introductions say which columns are identifiers. Both
        come back through the coordinator, so the site compares them with the digests that it keeps with its keys.
        """
        if not self._site.has_keys:
            return
        asked, said = self._keyring.greeting(turn)
        if asked != self._digest_of_request():
            raise RunFailed("It was sent a round with other sites, settings or model than its session began with.")
        if "introductions" in self._parts:
            own = unpack(self._parts["introductions"]).get(self._site.name)
            if own is None or _sha256(own.tobytes()) != said:
                raise RunFailed("The introduction that came back to it is not what it said of its columns.")

    def accept_keys(self, members: list[Member], turn: Turn) -> None:
        """Take the other sites' masking keys, if these are sites that it may pool its sums with."""
        if self._site.has_keys:
            self._keyring.accept(members, turn)

    def answers(self, turn: Turn) -> Parts:
        """Give the answers to the last reply, with the sites' common secret unsealed."""
        if "secret" not in self._parts or not self._site.has_keys:
            return self._parts
        secret = self._keyring.open_secret(unpack(self._parts["secret"]).tobytes(), turn)
        return self._parts | {"secret": pack(np.frombuffer(secret, np.uint8))}

    def forget_keys(self) -> None:
        """Delete the masking keys of a session that has ended."""
        self._keyring.forget(self._hello)

    def send_greeting(self, greeting: Greeting) -> None:
        """Say who this site is, and offer its masking key for the session."""
        site, introduction = self._site, pack(greeting.introduction)
        mask_key = identity = signature = ""
        if site.has_keys:
            mask_key = self._keyring.offer(self._hello, self._digest_of_request(), _sha256(introduction))
            identity, signature = site.vouch_for(mask_key)
        member = Member(
            name=site.name,
            position=site.position,
            deployed=site.deployed,
            fingerprint=greeting.fingerprint,
            floor_status=greeting.floor_status,
            mask_key=mask_key,
            identity=identity,
            signature=signature,
            consent=greeting.consent,
            colluding=greeting.colluding,
        )
        buffers = {"versions": pack(installed_versions()), "member": pack(member), "introduction": introduction}
        size = sum(map(len, buffers.values()))
        self._send(to_content(buffers), _GREETING_SERIAL, [Payload("gather", greeting.release, None, size)])

    def send_exchanges(self, asks: list[Ask], journal: Journal, turn: Turn) -> None:
        """Send the payloads of these exchanges, in one buffer for each route.

        The journal gets an entry for each, which says where its answer will be in the next message.

        Raises
        ------
        RunFailed
            If the round leaves out some sites, or a payload's kind may not take its route.
        BadInput
            If the policy refuses an exchange, or the message passes `max-message-mb`.
        """
        if turn.absent:  # two totals that differ by some sites would give those sites' terms away
            raise RunFailed("It was asked for an exchange that leaves out some of the sites.")
        vectors = {"sum": Vector(masked_sites=turn.hello.sites if self._site.masked else 0)}
        vectors |= {route: Vector(exact=False) for route in _BY_NEIGHBOURS}
        gathered: list[object] = []
        sent: list[Payload] = []
        buffers: Parts = {}
        plan, terms = None, b""
        for ask in asks:
            route, release, released = ask.route, ask.release, self._release(ask, turn)
            payload = released.payload
            terms += released.terms
            entry: dict[str, Any] = {"tag": release.tag, "buffer": _answer_name(route, turn), "route": route}
            journal.entries[ask.place] = entry
            if route == "fedavg":  # asking for it sends nothing yet
                plan = payload.plan | {"length": len(payload.start())}
            elif route == "secret":
                sealed = np.frombuffer(self._keyring.draw_secret(turn), np.uint8) if self._site.has_keys else payload
                buffers[route] = pack(sealed)
                sent.append(Payload(route, release, sealed, len(sealed)))
            elif route == "gather":
                entry["slot"] = len(gathered)
                gathered.append(payload)
                listed = Release(f"nothing for {release.tag}", "status") if payload is None else release
                sent.append(Payload(route, listed, payload, len(pack(payload))))
            else:
                vector = vectors[route]
                words_before = len(vector)
                entry["layout"] = vector.add(release.tag, payload, release.noisy_bound)
                size = _BYTES_PER_WORD * (len(vector) - words_before)
                sent.append(Payload(route, release, payload, size, self._is_masked(route)))
        if gathered:
            buffers["gather"] = pack((self._site.name, gathered))
        for route in vectors.keys() & {ask.route for ask in asks}:
            vector = vectors[route]
            buffers[route] = pack(
                self._keyring.mask(vector, turn, terms) if self._is_masked(route) else vector.values()
            )
        buffers["request"] = pack(_request_for(asks, journal, plan))
        self._send(to_content(buffers), turn.serial, sent)

    def send_weights(self, ask: Ask, weights: Weights, loss: float, turn: Turn) -> None:
        """Send this site's weights and loss for a FedAvg round.

        Raises
        ------
        RunFailed
            If the round has fewer sites than the settings ask for. Beside a whole round, its average would give the
            other sites' weights away.
        """
        training: Training = self._release(ask, turn).payload
        masked, among = self._site.masked, len(turn.participants)
        needed = sample_size(training.plan["fraction"], turn.hello.sites, masked)
        if among < needed:
            raise RunFailed(
                f"It was asked for a FedAvg round among {among} sites, and the run's settings need {needed}."
            )
        values: AnyArray
        if masked:
            vector = Vector(masked_sites=among)
            weighted_update(vector, weights, training.rows, loss)
            values, metrics = self._keyring.mask(vector, turn), MetricRecord()
        else:
            values, metrics = weights, MetricRecord({"num-examples": int(training.rows), "loss": float(loss)})
        content = RecordDict({"arrays": ArrayRecord({"weights": Array(values)}), "metrics": metrics})
        self._send(content, turn.serial, [Payload("fedavg", ask.release, weights, values.nbytes, masked)])

    def send_results(self, results: object, rows_left_out: dict[str, int], turn: Turn) -> None:
        """Say that the job is done. Every site holds the same results, so only the first sends them."""
        buffers: Parts = {}
        if turn.index == 0:
            buffers["results"] = pack(results)
            sent = [Payload("result", _RESULTS, None, len(buffers["results"]))]
        else:
            sent = [Payload("result", _FINISHED, None, 0)]
        if not self._run.withheld(turn):
            buffers["rows-left-out"] = pack(rows_left_out)
            sent.append(Payload("result", _ROWS_LEFT_OUT, None, len(buffers["rows-left-out"])))
        buffers["request"] = pack(Request("done", ("results",), done=True))
        self._send(to_content(buffers), turn.serial, sent)

    def send_closed(self) -> None:
        """Answer the news that the session is over, with an empty reply."""
        self._send(RecordDict(), 0, [])

    def _release(self, ask: Ask, turn: Turn) -> Released:
        """Have the run compute a payload, if its kind and the site's policy let it leave by its route."""
        policy, release = self._site.policy, ask.release
        kinds = _GATHERED_KINDS if ask.route in ("gather", "secret") else _COMBINED_KINDS
        if release.kind not in kinds:
            raise RunFailed(
                f"Its method declared {release.tag!r} as {release.kind}, which `site.{ask.route}` may not send."
            )
        with self._site.naming():
            policy.admit_site_count(len(turn.participants))
            if ask.route in _BY_NEIGHBOURS:
                policy.admit_unmasked_route()
        return self._run.release(ask, turn, lambda: self._peers(turn))

    def _peers(self, turn: Turn) -> tuple[Peer, ...]:
        return self._keyring.peers(turn) if self._site.has_keys else ()

    def _is_masked(self, route: str) -> bool:
        return self._site.masked and route == "sum"

    def _digest_of_request(self) -> str:
        site, hello = self._site, self._hello
        model = _sha256(self._parts.get("model", b""))
        return digest_of([site.job.name, site.settings.as_config(), hello.sites, hello.names, model])

    def _send(self, content: RecordDict, serial: int, sent: Sequence[Payload]) -> None:
        """Make the reply. `sent` accounts for all that the content holds, and is in the ledger before it leaves."""
        if content and not self._approved:
            raise RunFailed("It was about to answer a run that it has not approved.")
        megabytes = sum(payload.size for payload in sent if payload.route != "result") / 1e6
        limit = self._site.settings.max_message_mb
        if megabytes > limit:
            raise BadInput(f"A message of {megabytes:.3g} MB passes 'max-message-mb', {limit:g}. Raise that limit.")
        self._site.ledger.note_sent(serial, sent)
        self.reply = Message(content, reply_to=self._message)


def error_reply(message: Message, error: Exception, deployed: bool) -> Message:
    """Build the reply that reports an error.

    A deployed site says only what Hedgerow has written for the coordinator to read. Any other text might quote a cell
    or a path, and stays in the site's ledger.
    """
    if isinstance(error, AwaitingApproval):
        return Message(Error(AWAITING_APPROVAL, "It is waiting for approval."), reply_to=message)
    if isinstance(error, Rejected):
        code = REJECTED
    elif isinstance(error, BadInput):
        code = BAD_INPUT
    else:
        code = RUN_FAILED
    return Message(Error(code, _public_reason(error) if deployed else _whole_reason(error)), reply_to=message)


def empty_reply(message: Message) -> Message:
    """Build a reply that says only that the site is there."""
    return Message(RecordDict(), reply_to=message)


def crash_reply(message: Message) -> Message:
    """Build the reply that a site's SuperNode sends when the process that had the message has ended without one."""
    return Message(Error(WORKER_DIED, "the process that was answering has died"), reply_to=message)


def _public_reason(error: Exception) -> str:
    if isinstance(error, BadInput):
        return error_reason(error.owner, error.cause)
    if isinstance(error, RunFailed):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}."
    return f"{type(error).__name__}: its ledger has the details."


def _whole_reason(error: Exception) -> str:
    if isinstance(error, BadInput):
        return error_reason(error.owner, f"{error.cause} {error.private}".rstrip())
    if isinstance(error, RunFailed):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error}."
    return f"{type(error).__name__}: {error}"


def _answer_name(route: str, turn: Turn) -> str:
    """Name the buffer that will hold a route's answer. Only among neighbours does each site get one of its own."""
    name = f"{turn.stamp}-{route}"
    return f"{name}-site{turn.index}" if route in _BY_NEIGHBOURS else name


def _request_for(asks: list[Ask], journal: Journal, plan: dict[str, float] | None) -> Request:
    """Describe the exchanges, so that the coordinator can tell whether all sites have asked for the same."""
    outline = [(ask.place, ask.route, ask.release.tag, journal.entries[ask.place].get("layout")) for ask in asks]
    tags = tuple(dict.fromkeys(ask.release.tag for ask in asks))
    return Request(_sha256(json.dumps([outline, plan]).encode()), tags, plan)


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

"""The only way out of a site: no other code builds a reply.

For each payload, the gate checks that its kind may take its route and that the policy allows the exchange. It has the
run compute the payload, hides it, checks the size of the whole message, writes the ledger, and only then replies. It
also opens the answers, and stops the run at one that was altered.

A payload's *route* is the `Site` method that asked for it. Those of `sum`, `consensus` and `mix` are added to other
sites', and `fedavg` averages weights. `gather` passes a record on as it is. In a masked run, the coordinator can
read no answer but FedAvg's.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord, RecordDict

from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange import blinding, masks
from hedgerow.exchange.fixed_point import Vector
from hedgerow.exchange.protocol import (
    AWAITING_APPROVAL,
    BAD_INPUT,
    BATCH_SITES,
    REJECTED,
    RUN_FAILED,
    WORKER_DIED,
    AwaitingApproval,
    Member,
    Peer,
    Rejected,
    Request,
    Turn,
    batches,
    digest_of,
    error_reason,
    sample_size,
    weighted_update,
)
from hedgerow.exchange.releases import Release
from hedgerow.exchange.replay import Ask, Journal
from hedgerow.exchange.site import Training, Weights
from hedgerow.messages import Parts, to_content
from hedgerow.node.keyring import Keyring, opened
from hedgerow.node.ledger import Payload
from hedgerow.node.run import Greeting, Released, SiteRun
from hedgerow.storage.records import AnyArray, pack, unpack

_ROWS_LEFT_OUT = Release("rows left out", "own figures")
_RESULTS = Release("the network's results, which every site holds", "status")
_FINISHED = Release("that it has finished, with its file fingerprint and whether it shows its figures", "status")
_PUBLIC_KEYS = Release("name, versions, public keys and terms of taking part", "status")
_PART_OF_KEY = Release("its part of the sites' common key", "status")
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
        """Refuse a round that does not belong with the session's greeting, on which alone some checks are made."""
        if self._site.has_keys and self._keyring.asked(turn) != self._digest_of_request():
            raise RunFailed("It was sent a round with other sites, settings or model than its session began with.")

    def introductions(self, turn: Turn) -> bytes:
        """Open what the sites said of themselves in their greetings, and keep the common key that comes with it."""
        if not self._site.has_keys:
            return self._parts["introductions"]
        sealed = unpack(self._parts["introductions"])
        said = self._keyring.meet(unpack(self._parts["keys"]), sealed, turn)
        return pack(dict(zip(sealed, map(_as_array, said), strict=True)))

    def answers(self, journal: Journal, turn: Turn) -> Parts:
        """Give the answers to the last reply by their routes, as the job reads them.

        Raises
        ------
        RunFailed
            If the run is masked, and an answer is not made from what the sites sent in that very round.
        """
        if not journal.awaited or "introductions" in self._parts:  # a new session asks again
            return {}
        routes = journal.awaited["routes"]
        answers = {route: self._parts[route] for route in routes if route in self._parts}
        if self._site.masked:
            answers = {route: self._open(route, answer, journal, turn) for route, answer in answers.items()}
            # Whoever holds a site's keys can forge the checks. But masks cancel only among sites that heard the same.
            common = [masks.digest(answer) for route, answer in answers.items() if route not in _BY_NEIGHBOURS]
            journal.heard = digest_of([journal.heard, common])
        return answers

    def forget_keys(self) -> None:
        """Delete the masking keys of a session that has ended."""
        self._keyring.forget(self._hello)

    def send_greeting(self, greeting: Greeting) -> None:
        """Say who this site is, offer its masking key for the session, and introduce its columns to the sites."""
        site, introduction = self._site, pack(greeting.introduction)
        mask_key = identity = signature = ""
        if site.has_keys:
            mask_key, introduction = self._keyring.offer(self._hello, self._digest_of_request(), introduction)
            identity, signature = site.vouch_for(mask_key)
        member = Member(
            name=site.name,
            position=site.position,
            deployed=site.deployed,
            fingerprint=site.disguised(greeting.fingerprint),
            mask_key=mask_key,
            identity=identity,
            signature=signature,
            consent=greeting.consent,
            colluding=greeting.colluding,
            revision=site.revision(),
        )
        buffers = {"member": pack(member)}
        sent = [
            Payload("gather", _PUBLIC_KEYS, None, sum(map(len, buffers.values()))),
            Payload("gather", greeting.release, None, len(introduction), site.masked),
        ]
        self._send(to_content(buffers | {"introduction": introduction}), _GREETING_SERIAL, sent)

    def send_keys(self, members: list[Member], turn: Turn) -> None:
        """Take the others' masking keys, if these are sites that it may pool with, and seal its own key for each."""
        with self._site.naming():
            sealed = pack(np.stack([_as_array(each) for each in self._keyring.accept(members, turn)]))
        self._send(
            to_content({"keys": sealed}), turn.serial, [Payload("gather", _PART_OF_KEY, None, len(sealed), True)]
        )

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
        masked = self._site.masked
        vectors = {"sum": Vector(masked_sites=turn.hello.sites if masked else 0)}
        vectors |= {route: Vector(exact=False) for route in _BY_NEIGHBOURS}
        gathered: list[object] = []
        sent: list[Payload] = []
        plan, terms = None, b""
        for ask in asks:
            route, release, released = ask.route, ask.release, self._release(ask, turn)
            payload = released.payload
            terms += released.terms
            entry: dict[str, Any] = {"tag": release.tag, "buffer": _answer_name(route, turn), "route": route}
            journal.entries[ask.place] = entry
            if route == "fedavg":  # asking for it sends nothing yet
                plan = payload.plan | {"length": len(payload.start())}
            elif route == "gather":
                entry["slot"] = len(gathered)
                gathered.append(payload)
                listed = Release(f"nothing for {release.tag}", "status") if payload is None else release
                sent.append(Payload(route, listed, payload, len(pack(payload)), masked))
            elif route in vectors:
                vector = vectors[route]
                words_before = len(vector)
                entry["layout"] = vector.add(release.tag, payload, release.noisy_bound)
                size = _BYTES_PER_WORD * (len(vector) - words_before) * (2 if masked and route != "sum" else 1)
                sent.append(Payload(route, release, payload, size, masked, self._run.perturbation is not None))

        request = self._request_for(asks, journal, plan, turn)
        routes = sorted({ask.route for ask in asks})
        journal.awaited = {
            "round": [turn.stamp, request.signature],
            "routes": routes,
            "lengths": {route: len(vector) for route, vector in vectors.items()},
            "wide": [(place.start, place.stop) for place in vectors["sum"].wide],
        }
        if masked:
            self._keyring.spend(turn)
        terms += request.signature.encode()
        buffers = {
            route: pack(self._hidden(route, vectors[route], terms, journal.awaited, turn))
            for route in routes
            if route in vectors
        }
        if gathered:
            buffers["gather"] = pack((self._site.name, gathered))
            if masked:
                key = masks.derive(self._key("gather", journal.awaited, turn), turn.index)
                buffers["gather"] = pack(_as_array(masks.seal_record(buffers["gather"], key)))
        self._send(to_content(buffers | {"request": pack(request)}), turn.serial, sent)

    def send_weights(self, ask: Ask, weights: Weights, loss: float, turn: Turn, received: bytes) -> None:
        """Send this site's weights and loss for a FedAvg round.

        `received` is what the round began from. The masks cancel only if all its sites got the same, or the coordinator
        could give all but one of them weights that no row changes.

        Raises
        ------
        RunFailed
            If the round has fewer sites than the settings ask for, or only part of a batch. Beside other rounds, its
            average would give a site's weights away.
        """
        training: Training = self._release(ask, turn).payload
        masked, among = self._site.masked, len(turn.participants)
        needed = sample_size(training.plan["fraction"], turn.hello.sites, masked)
        if among < needed:
            raise RunFailed(
                f"It was asked for a FedAvg round among {among} sites, and the run's settings need {needed}."
            )
        absent = set(turn.absent)
        if any(0 < len(absent.intersection(batch)) < len(batch) for batch in batches(turn.hello.sites, masked)):
            raise RunFailed("It was asked for a FedAvg round that has only some of the sites of a batch.")
        values: AnyArray
        if masked:
            if absent:
                with self._site.naming():
                    self._site.policy.admit_site_count(BATCH_SITES)
            self._keyring.spend(turn)
            vector = Vector(masked_sites=among)
            weighted_update(vector, weights, training.rows, loss)
            terms = self._keyring.common(turn, "fedavg", masks.digest(received))
            values, metrics = self._keyring.mask(vector, turn, terms), MetricRecord()
        else:
            values, metrics = weights, MetricRecord({"num-examples": int(training.rows), "loss": float(loss)})
        content = RecordDict({"arrays": ArrayRecord({"weights": Array(values)}), "metrics": metrics})
        sent = Payload("fedavg", ask.release, weights, values.nbytes, masked, self._run.perturbation is not None)
        self._send(content, turn.serial, [sent])

    def send_results(self, results: Callable[[], object], rows_left_out: dict[str, int], turn: Turn) -> None:
        """Say that the job is done. Every site holds the same results, so only the first sends them."""
        withheld = self._run.withheld(turn)
        buffers = {"finished": pack((self._site.disguised(self._run.fingerprint, lasting=True), withheld))}
        sent = [Payload("result", _FINISHED, None, len(buffers["finished"]))]
        if turn.index == 0:
            buffers["results"] = pack(results())
            sent.append(Payload("result", _RESULTS, None, len(buffers["results"])))
        if not withheld:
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
        kinds = _GATHERED_KINDS if ask.route == "gather" else _COMBINED_KINDS
        if release.kind not in kinds:
            raise RunFailed(
                f"Its method declared {release.tag!r} as {release.kind}, which `site.{ask.route}` may not send."
            )
        with self._site.naming():
            policy.admit_site_count(len(turn.participants))
        return self._run.release(ask, turn, lambda: self._peers(turn))

    def _peers(self, turn: Turn) -> tuple[Peer, ...]:
        return self._keyring.peers(turn) if self._site.has_keys else ()

    def _request_for(self, asks: list[Ask], journal: Journal, plan: dict[str, float] | None, turn: Turn) -> Request:
        """Describe the exchanges, so that the coordinator can tell whether all sites have asked for the same."""
        outline = [(ask.place, ask.route, ask.release.tag, journal.entries[ask.place].get("layout")) for ask in asks]
        signature = masks.digest(json.dumps([outline, plan, journal.heard]).encode())
        if self._site.masked:  # a layout may hold names, which the coordinator could guess and try
            signature = self._keyring.common(turn, "request", turn.serial, signature).hex()
        return Request(signature, tuple(dict.fromkeys(ask.release.tag for ask in asks)), plan)

    def _key(self, route: str, awaited: dict[str, Any], turn: Turn) -> bytes:
        """Derive the key of one route in one round. Only sites that asked for the same in it get the same."""
        return self._keyring.common(turn, route, *awaited["round"])

    def _hidden(self, route: str, vector: Vector, terms: bytes, awaited: dict[str, Any], turn: Turn) -> AnyArray:
        if not self._site.masked:
            return vector.values()
        key = self._key(route, awaited, turn)
        if route == "sum":
            return self._keyring.blind(vector, turn, terms, key)
        return blinding.pad_values(vector.values(), key, turn.index)

    def _open(self, route: str, answer: bytes, journal: Journal, turn: Turn) -> bytes:
        """Undo the pads or the seals on a route's answer, and check it."""
        awaited, sites = journal.awaited, turn.hello.sites
        key = self._key(route, awaited, turn)
        if route == "sum":
            wide = [slice(*ends) for ends in awaited["wide"]]
            total = blinding.open_total(unpack(answer), awaited["lengths"][route], wide, key)
            return self._site.shared.begin(turn.stamp).once("total", lambda: pack(total))  # held once in a simulation
        if route == "gather":
            rows = [unpack(row.tobytes()) for row in unpack(answer)]
            if len(rows) != sites:
                raise blinding.altered("The list of the sites' records")
            records = [opened(row, masks.derive(key, site), "A site's record") for site, row in enumerate(rows)]
            return pack(list(map(_as_array, records)))
        if route in _BY_NEIGHBOURS:
            weights, padded = unpack(answer)
            if weights.shape != (sites, sites):
                raise blinding.altered("An average")
            journal.heard = masks.digest(journal.heard.encode() + weights.tobytes())
            mean = blinding.open_average(padded, weights, awaited["lengths"][route], key, turn.index)
            return pack(mean * sites if route == "consensus" else mean)
        return answer

    def _digest_of_request(self) -> str:
        site, hello = self._site, self._hello
        model = masks.digest(self._parts.get("model", b""))
        return digest_of([site.job.name, site.settings.as_config(), hello.sites, hello.names, hello.keys, model])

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


def _as_array(buffer: bytes) -> AnyArray:
    return np.frombuffer(buffer, np.uint8)

"""Turn the exchanges that a function awaits into one reply, and file the answers when they come."""

import hashlib
import json
from collections.abc import Iterator

from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.fixed_point import Vector
from hedgerow.exchange.protocol import Request, Turn
from hedgerow.exchange.replay import Ask, Journal
from hedgerow.node import ledger
from hedgerow.node.deployed import Holding
from hedgerow.node.keyring import Keyring
from hedgerow.node.policy import refusal
from hedgerow.storage.records import pack

_OWN_ANSWER = ("consensus", "mix")


def file_answers(journal: Journal, answers: dict[str, bytes]) -> None:
    for entry in journal.entries.values():
        if entry["buffer"] not in journal.buffers and entry["kind"] in answers:
            journal.buffers[entry["buffer"]] = answers[entry["kind"]]


def post(asks: list[Ask], journal: Journal, holding: Holding, keyring: Keyring, turn: Turn) -> dict[str, bytes]:
    """The reply's buffers: one for each kind of exchange, and the request. FedAvg waits until nothing else is asked."""
    asks = [ask for ask in asks if ask.kind != "fedavg"] or asks[:1]
    if holding.policy.require_masking and any(ask.kind in _OWN_ANSWER for ask in asks):
        raise refusal("require-masking", "consensus and diffusion cannot be masked").about(f"Site {holding.name!r}")
    vectors = {
        "sum": Vector(masked_sites=turn.hello.sites if holding.masked else 0),
        **{kind: Vector(exact=False) for kind in _OWN_ANSWER},
    }
    gathered: list[object] = []
    plan, sizes = None, []
    for ask in asks:
        name = f"{turn.stamp}-{ask.kind}" + (f"-site{turn.index}" if ask.kind in _OWN_ANSWER else "")
        entry = journal.entries[ask.place] = {"tag": ask.tag, "buffer": name, "kind": ask.kind}
        if ask.kind == "fedavg":
            plan = ask.payload.plan | {"length": len(ask.payload.start())}
        elif ask.kind == "gather":
            entry["slot"] = len(gathered)
            gathered.append(ask.payload)
            sizes.append(len(pack(ask.payload)))
        else:
            before = len(vector := vectors[ask.kind])
            entry["layout"] = vector.add(ask.tag, ask.payload, ask.bound)
            sizes.append(8 * (len(vector) - before))
    check_size(sum(sizes), holding)
    buffers = {"gather": pack(gathered)} if gathered else {}
    for kind in vectors.keys() & {ask.kind for ask in asks}:
        masked = kind == "sum" and holding.masked
        buffers[kind] = pack(
            keyring.mask(vectors[kind], turn, range(turn.hello.sites)) if masked else vectors[kind].values()
        )
    ledger.note(holding.ledger, turn.hello.run, _account(asks, sizes, turn, holding.masked))
    outline = [(ask.place, ask.kind, ask.tag, journal.entries[ask.place].get("layout")) for ask in asks]
    signature = hashlib.sha256(json.dumps([outline, plan]).encode()).hexdigest()
    return buffers | {"request": pack(Request(signature, tuple(dict.fromkeys(ask.tag for ask in asks)), plan))}


def check_size(size: int, holding: Holding) -> None:
    if size > (limit := holding.settings.max_message_mb) * 1e6:
        raise BadInput(f"A message of {size / 1e6:.3g} MB passes 'max-message-mb', {limit:g}. Raise that limit.")


def awaited_training(asks: list[Ask]) -> Ask:
    if not asks or asks[0].kind != "fedavg":
        raise RunFailed("It was told to train, but its method does not await FedAvg.")
    return asks[0]


def _account(asks: list[Ask], sizes: list[int], turn: Turn, masked: bool) -> Iterator[str]:
    for ask, size in zip(asks, sizes, strict=False):  # asking for FedAvg sends nothing yet
        yield ledger.sent(turn.serial, ask.kind, ask.tag, ask.payload, size, masked and ask.kind == "sum")

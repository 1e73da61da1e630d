"""Serve a `fedavg` exchange: as many Flower rounds as the sites asked for."""

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from hedgerow.coordinator.session import Session
from hedgerow.coordinator.transport import converse, is_lost, succeeded
from hedgerow.errors import RunFailed, listing
from hedgerow.exchange.protocol import Request
from hedgerow.messages import size_of, to_content
from hedgerow.storage.records import AnyArray
from hedgerow.strategies.fedavg import CheckedFedAvg, CheckedFedProx


def run_fedavg(session: Session, request: Request) -> AnyArray:
    """The trained weights. A resumed run goes on from the last round that was saved."""
    plan, saved = request.fedavg or {}, session.saved
    fraction, rounds = plan["fraction"], int(plan["rounds"])
    strategy = (
        CheckedFedProx(fraction_train=fraction, proximal_mu=plan["proximal_mu"])
        if plan["proximal_mu"]
        else CheckedFedAvg(fraction_train=fraction)
    )
    names = dict(zip(session.roster.nodes, session.names, strict=True))
    strategy.enrol(names, int(plan["length"]), session.settings.seed, session.masked)
    for number in range(saved.fedavg_rounds_done + 1, rounds + 1):
        # In the first round each site makes the seeded weights itself.
        arrays = ArrayRecord({"weights": Array(saved.weights)}) if number > 1 else ArrayRecord()
        replies, lost = _train(session, list(strategy.configure_train(number, arrays, ConfigRecord(), session.grid)))
        averaged, metrics = strategy.aggregate_train(number, replies.values())
        assert averaged is not None and metrics is not None  # the checks refuse a round without replies
        saved.weights, saved.fedavg_rounds_done = averaged["weights"].numpy(), number
        took_part = [session.names[index] for index in sorted(replies)]
        saved.fedavg.append({"round": number, "loss": metrics["loss"], "sites": took_part, "lost": lost})
        remark = f" {number} of {rounds}, loss {metrics['loss']:.4g}" + (f", without {listing(lost)}" if lost else "")
        session.account(request.tags[0], {index: size_of(r.content) for index, r in replies.items()}, 2, remark)
        if session.checkpoint_due or number == rounds:
            session.checkpoint()
    weights: AnyArray = saved.weights
    saved.weights, saved.fedavg_rounds_done = None, 0
    return weights


def _train(session: Session, messages: list[Message]) -> tuple[dict[int, Message], list[str]]:
    """The replies by site, and the names of the sites that were lost. Masks cancel only if none was."""
    session.serial += 1
    online = set(session.grid.get_node_ids())
    sampled = [session.index_of[message.metadata.dst_node_id] for message in messages]
    absent = tuple(sorted(set(range(len(session.names))).difference(sampled)))
    for index, message in zip(sampled, messages, strict=True):
        message.content = RecordDict(dict(message.content) | dict(to_content(session.turn(index, False, absent))))
    reachable = [message for message in messages if message.metadata.dst_node_id in online]
    replies = {}
    for node, reply in converse(session.grid, reachable, session.settings.timeout):
        if session.masked or not is_lost(reply):
            replies[session.index_of[node]] = succeeded(session.names[session.index_of[node]], reply)
    lost = [session.names[index] for index in sampled if index not in replies]
    if lost and (session.masked or len(lost) > len(replies)):
        raise RunFailed(f"Site {listing(lost)} was lost, and this FedAvg round cannot go on without it.")
    return replies, lost

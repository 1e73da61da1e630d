"""Record what travels between the server and its sites, and what the sites can read of it."""

from unittest.mock import patch

from hedgerow.exchange import masks
from hedgerow.node.gate import Gate


def recording(wire):
    """Every message and its reply, with the node that answered."""
    log = []

    def tap(message, context, answer):
        answers, seal, opened, sealed = Gate.answers, masks.seal_record, {}, []
        with (
            patch.object(Gate, "answers", lambda *given: opened.update(answers(*given)) or opened),
            patch.object(masks, "seal_record", lambda text, key: sealed.append(text) or seal(text, key)),
        ):
            reply = answer(message, context)
        vars(message)["plain"], vars(reply)["plain"] = opened, dict(enumerate(sealed))
        log.append((context.node_id, message, reply))
        return reply

    wire(tap)
    return log


def plain(message):
    """The answers that a site opened from a recorded message, by route, or the records that it sealed in its reply."""
    return vars(message).get("plain", {})


def raw(message):
    """A message's bytes, with what they hide from the coordinator alone. A search of ciphertext could not fail."""
    return carried(message) + b"".join(plain(message).values())


def carried(message):
    """A message's bytes as the coordinator has them."""
    if message.has_error():
        return message.error.reason.encode()
    content = message.content
    arrays = b"".join(array.data for record in content.array_records.values() for array in record.values())
    values = [value for record in content.config_records.values() for value in record.values()]
    buffers = b"".join(value if isinstance(value, bytes) else repr(value).encode() for value in values)
    return arrays + buffers + repr(content.metric_records).encode()


def outside(log, run):
    """Every byte that was sent, and all that the run folder holds."""
    saved = [path.read_bytes() for path in run.rglob("*") if path.is_file()]
    return b"".join([*saved, *(raw(message) for _, *pair in log for message in pair)])


def only_greeted(log):
    """Whether the run ended before any site was asked for a statistic."""
    return all(message.metadata.message_type.startswith("query") for _, message, _ in log)

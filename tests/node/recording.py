"""Record what travels between the server and its sites."""


def recording(wire):
    """Every message and its reply, with the node that answered."""
    log = []

    def tap(message, context, answer):
        log.append((context.node_id, message, reply := answer(message, context)))
        return reply

    wire(tap)
    return log


def raw(message):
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

"""A Flower app that sends empty messages, and prints how long each round took."""

import time

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

client = ClientApp()
server = ServerApp()


@client.query()
def echo(message: Message, _: Context) -> Message:
    return Message(RecordDict(), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    # Hedgerow's own polling: the 3-second sleeps of `send_and_receive` would flatter the ratio.
    from hedgerow.coordinator.transport import converse, succeeded

    for _ in range(int(context.run_config["rounds"])):
        start = time.monotonic()
        messages = [Message(RecordDict(), node, "query") for node in grid.get_node_ids()]
        for node, reply in converse(grid, messages, timeout=600):
            succeeded(str(node), reply)
        print(f"empty round at {len(messages)} sites: {time.monotonic() - start}")

"""What Flower's apps run on: a run config of scalars, and a `Grid` of nodes in this process."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from flwr.app import Context, Error, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from hedgerow.engines.flower_private import NodeInfo, Run, TaskIdentity, set_message_id
from hedgerow.settings import resolve_run
from hedgerow.strategies.replies import lacks_evaluate

SERVER_NODE = 1
_RUN = 1
_CLIENT_APP_RAISED = 2  # Flower's error code

PUBLIC_KEY = "hedgerow-public-key"  # in a node config: the key, as PEM, with which a SuperLink would have admitted it


class EmbeddedGrid(Grid):
    """Runs any ClientApp in this process. Use it in a `with` block.

    A node handles its message when the reply is pulled, so replies never pile up. An exception in a node reaches the
    caller. Only a request to evaluate, where the app has no such function, gets an error as its reply, as in Flower.

    Parameters
    ----------
    client_app
        The app that every node runs.
    node_configs
        The node config of each node.
    run_config
        The run config that the server and the nodes see.

    Attributes
    ----------
    server_context
        The context to call a ServerApp with, as in `server(grid, grid.server_context)`.
    contexts
        Each node's context, by its id.

    Examples
    --------
    >>> client = ClientApp()
    >>> @client.query()
    ... def echo(message, context):
    ...     return Message(message.content, reply_to=message)
    >>> with EmbeddedGrid(client, [{}, {}], {}) as grid:
    ...     len(grid.send_and_receive(Message(RecordDict(), node, "query") for node in grid.get_node_ids()))
    2
    """

    def __init__(self, client_app: ClientApp, node_configs: Sequence[UserConfig], run_config: UserConfig) -> None:
        self.client_app = client_app
        self.contexts = {
            node: Context(_RUN, node, config, RecordDict(), run_config)
            for node, config in enumerate(node_configs, start=SERVER_NODE + 1)
        }
        self.server_context = Context(_RUN, SERVER_NODE, {"embedded": True}, RecordDict(), run_config)
        self._run = Run.create_empty(_RUN)
        self._waiting: dict[str, Message] = {}
        self._serials = itertools.count()

    def __enter__(self) -> Self:
        try:
            _ = TaskIdentity.run_id
        except RuntimeError:  # outside a Flower run, a Message cannot be built without these
            TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = _RUN, SERVER_NODE, 1
        return self

    def __exit__(self, *_: object) -> None:
        self._waiting.clear()

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def get_nodes(self) -> list[NodeInfo]:
        configs = {node: self.contexts[node].node_config for node in self.get_node_ids()}
        return [
            NodeInfo(
                node_id=node, name=str(config.get("name", "")), public_key=str(config.get(PUBLIC_KEY, "")).encode()
            )
            for node, config in configs.items()
        ]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {str(next(self._serials)): message for message in messages}
        for message_id, message in pushed.items():
            set_message_id(message, message_id)
        self._waiting |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for message_id in list(message_ids):
            if message_id in self._waiting:
                yield self._reply(self._waiting.pop(message_id))

    def _reply(self, message: Message) -> Message:
        try:
            return self.client_app(message, self.contexts[message.metadata.dst_node_id])
        except ValueError as error:
            if not lacks_evaluate(str(error)):
                raise
            return Message(Error(_CLIENT_APP_RAISED, str(error)), reply_to=message)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        return list(self.pull_messages(self.push_messages(messages)))


def scalar_config(config: Mapping[str, Any]) -> UserConfig:
    """Turn the given keys into a Flower run config: checked, typed, and with lists as JSON."""
    launch, settings = resolve_run(config)
    given = {key.replace("_", "-") for key in config}
    return {
        key: json.dumps(value) if isinstance(value, list) else value
        for key, value in (launch.as_config() | settings.as_config()).items()
        if key in given and value is not None
    }

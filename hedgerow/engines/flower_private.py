"""Every name that Hedgerow takes from outside Flower's public API. No other module imports one.

Each is imported when it is first used, since the embedded engine needs two and the rest take half a second.
`tests/engines/test_flower_private.py` fails when one moves, or changes in a way that Hedgerow relies on.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flwr.app.message import make_message as make_message
    from flwr.app.message import remove_content_from_message as remove_content_from_message
    from flwr.cli.build import build_fab_from_disk as build_fab_from_disk
    from flwr.common.config import get_fab_config as get_fab_config
    from flwr.common.serde import message_from_proto as message_from_proto
    from flwr.common.serde import message_to_proto as message_to_proto
    from flwr.common.serde import user_config_from_proto as user_config_from_proto
    from flwr.common.serde import user_config_to_proto as user_config_to_proto
    from flwr.proto import control_pb2 as control_pb2
    from flwr.proto import fab_pb2 as fab_pb2
    from flwr.proto import fleet_pb2 as fleet_pb2
    from flwr.proto import message_pb2 as message_pb2
    from flwr.proto.node_pb2 import NodeInfo as NodeInfo
    from flwr.supercore.constant import TASK_TOKEN_HEADER as TASK_TOKEN_HEADER
    from flwr.supercore.control import ControlHttpClient as ControlHttpClient
    from flwr.supercore.dependencies.task import authenticate_task as authenticate_task
    from flwr.supercore.error import http_error_translator as http_error_translator
    from flwr.supercore.inflatable import inflatable_object as inflatable_object
    from flwr.supercore.inflatable import inflatable_utils as inflatable_utils
    from flwr.supercore.primitives.asymmetric import public_key_to_bytes as public_key_to_bytes
    from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE as PROTOBUF_MEDIA_TYPE
    from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES as PROTOBUF_REQUEST_TYPES
    from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware as ProtobufTranslationMiddleware
    from flwr.supercore.run import Run as Run
    from flwr.supercore.run import RunNotRunningException as RunNotRunningException
    from flwr.supercore.task_identity import TaskIdentity as TaskIdentity
    from flwr.superlink.cli.flower_superlink import flower_superlink as flower_superlink
    from flwr.superlink.dependencies.linkstate import get_linkstate as get_linkstate
    from flwr.superlink.routers.fleet.node_auth import authenticate_node as authenticate_node
    from flwr.superlink.servicer.fleet import fleet_handlers as fleet_handlers
    from flwr.superlink.servicer.runtime import runtime_handlers as runtime_handlers
    from flwr.supernode.cli import flower_supernode as flower_supernode
    from flwr.supernode.fleet_http_client import FleetHttpClient as FleetHttpClient
    from flwr.supernode.fleet_http_connection import http_request_response as http_request_response
    from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor as NodeAuthHttpInterceptor

HOMES = {
    "make_message": "flwr.app.message",
    "remove_content_from_message": "flwr.app.message",
    "build_fab_from_disk": "flwr.cli.build",
    "get_fab_config": "flwr.common.config",
    "message_from_proto": "flwr.common.serde",
    "message_to_proto": "flwr.common.serde",
    "user_config_from_proto": "flwr.common.serde",
    "user_config_to_proto": "flwr.common.serde",
    "control_pb2": "flwr.proto",
    "fab_pb2": "flwr.proto",
    "fleet_pb2": "flwr.proto",
    "message_pb2": "flwr.proto",
    "NodeInfo": "flwr.proto.node_pb2",
    "ControlHttpClient": "flwr.supercore.control",
    "inflatable_object": "flwr.supercore.inflatable",
    "inflatable_utils": "flwr.supercore.inflatable",
    "public_key_to_bytes": "flwr.supercore.primitives.asymmetric",
    "Run": "flwr.supercore.run",
    "RunNotRunningException": "flwr.supercore.run",
    "TaskIdentity": "flwr.supercore.task_identity",
    "flower_superlink": "flwr.superlink.cli.flower_superlink",
    "http_error_translator": "flwr.supercore.error",
    "ProtobufTranslationMiddleware": "flwr.supercore.protobuf.translation",
    "PROTOBUF_REQUEST_TYPES": "flwr.supercore.protobuf.translation",
    "PROTOBUF_MEDIA_TYPE": "flwr.supercore.protobuf.constants",
    "TASK_TOKEN_HEADER": "flwr.supercore.constant",
    "authenticate_task": "flwr.supercore.dependencies.task",
    "get_linkstate": "flwr.superlink.dependencies.linkstate",
    "authenticate_node": "flwr.superlink.routers.fleet.node_auth",
    "fleet_handlers": "flwr.superlink.servicer.fleet",
    "runtime_handlers": "flwr.superlink.servicer.runtime",
    "flower_supernode": "flwr.supernode.cli",
    "FleetHttpClient": "flwr.supernode.fleet_http_client",
    "http_request_response": "flwr.supernode.fleet_http_connection",
    "NodeAuthHttpInterceptor": "flwr.supernode.node_auth_http_interceptor",
}
# The globals of Flower's modules that `replace` changes, in the processes that Hedgerow starts.
REPLACED = {
    "http_request_response": "flwr.supernode.start_client_internal",
    "MAX_RETRY_DELAY": "flwr.supercore.retry.http_retry",
    "pull_objects": "flwr.superlink.grid.http_grid",
    "_get_middleware": "flwr.superlink.main",
}
# What Flower's logs say of a SuperNode's state, of which they are the only view, by the module that says it.
LOGGED = {
    "SuperNode ID: ": "flwr.supernode.start_client_internal",
    "Received successfully": "flwr.supernode.start_client_internal",
    "Sending: ": "flwr.supernode.start_client_internal",
    "Connection attempt failed, retrying": "flwr.supercore.retry.http_retry",
    "Connection successful after": "flwr.supercore.retry.http_retry",
    "Starting Flower SuperExec": "flwr.supercore.cli.flower_superexec",
}


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found = getattr(__import__(HOMES[name], fromlist=[name]), name)
    return found


def replace(name: str, value: object) -> Any:
    """Change one of the `REPLACED` globals for the rest of this process, and return what it was."""
    module = import_module(REPLACED[name])
    before = getattr(module, name)  # setting a name that has moved would do nothing, unnoticed
    setattr(module, name, value)
    return before


def pull_objects_promptly(object_ids: list[str], pull_object_fn: Any) -> dict[str, bytes]:
    """Fetch a message's parts, with short pauses between tries.

    A message is announced before its parts have arrived, and Flower would sleep a second on finding one missing.
    """
    pulled: dict[str, bytes] = __getattr__("inflatable_utils").pull_objects(
        object_ids, pull_object_fn, initial_backoff=0.02, backoff_cap=2, max_tries_per_object=None
    )
    return pulled


def set_message_id(message: Any, message_id: str) -> None:
    """Give a message its id, as Flower's own grids and workers do."""
    message.metadata.__dict__["_message_id"] = message_id

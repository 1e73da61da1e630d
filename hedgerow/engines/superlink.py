"""Calls to a SuperLink, through Flower's own HTTP clients."""

import enum
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.proto import control_pb2, fleet_pb2
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from hedgerow.engines.services import keep_loopback_direct


class Unreachable(Exception):
    """The SuperLink does not answer."""


@contextmanager
def control(address: str, authority: Path | None) -> Iterator[ControlHttpClient]:
    """A client of the Control API, which only the SuperLink's own machine can reach."""
    keep_loopback_direct()
    scheme = "https" if authority else "http"
    client = ControlHttpClient(f"{scheme}://{address}", verify=_trusting(authority))
    try:
        with client:
            yield client
    except httpx.TransportError as error:
        raise Unreachable(str(error)) from error


def enrol(client: ControlHttpClient, keys: dict[str, ec.EllipticCurvePublicKey]) -> None:
    """Make the registered nodes those with these keys, each under its site's name."""
    wanted = {public_key_to_bytes(key): name for name, key in keys.items()}
    for node in client.ListNodes(control_pb2.ListNodesRequest()).nodes_info:
        if wanted.pop(node.public_key, None) is None and node.status != "unregistered":
            client.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=node.node_id))
    for key, name in wanted.items():
        client.RegisterNode(control_pb2.RegisterNodeRequest(public_key=key, name=name))


def online(client: ControlHttpClient) -> set[str]:
    """The names of the sites that are connected."""
    nodes = client.ListNodes(control_pb2.ListNodesRequest()).nodes_info
    return {node.name for node in nodes if node.status == "online"}


def was_removed(client: ControlHttpClient, key: ec.EllipticCurvePublicKey) -> bool:
    """Whether this SuperLink has unregistered the key, after which it never takes it back."""
    nodes = client.ListNodes(control_pb2.ListNodesRequest()).nodes_info
    removed = {node.public_key for node in nodes if node.status == "unregistered"}
    return public_key_to_bytes(key) in removed


class Answer(enum.Enum):
    """What a site meets at the coordinator's door."""

    WELCOME = enum.auto()
    UNKNOWN_KEY = enum.auto()
    WRONG_CLOCK = enum.auto()


def knock(address: str, authority: Path, key: ec.EllipticCurvePrivateKey, earlier_node: int | None) -> Answer:
    """Ask whether a SuperNode with this key would be let in, without bringing one online.

    Flower refuses a node for up to a minute after it was killed, so the connection of
    `earlier_node` is ended first. Raises `ssl.SSLCertVerificationError` for a foreign server.
    """
    keep_loopback_direct()
    signing = [NodeAuthHttpInterceptor(key, key.public_key())]
    # The key is looked up before the heartbeat is judged, so an impossible one changes nothing.
    request = fleet_pb2.ActivateNodeRequest(public_key=public_key_to_bytes(key.public_key()), heartbeat_interval=0)
    answers = {400: Answer.WELCOME, 401: Answer.WRONG_CLOCK, 412: Answer.UNKNOWN_KEY}
    url = f"https://{address}"
    try:
        with FleetHttpClient(url, interceptors=signing, verify=_trusting(authority)) as client:
            if earlier_node is not None:
                with suppress(httpx.HTTPStatusError):
                    client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=earlier_node))
            client.ActivateNode(request)
    except httpx.HTTPStatusError as error:
        if error.response.status_code in answers:
            return answers[error.response.status_code]
        raise Unreachable(f"HTTP status {error.response.status_code}") from error
    except httpx.TransportError as error:
        _raise_certificate_error(error)
        raise Unreachable(str(error)) from error
    return Answer.WELCOME


def _raise_certificate_error(error: BaseException | None) -> None:
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            raise error from None
        error = error.__cause__ or error.__context__


def _trusting(authority: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if authority:
        context.load_verify_locations(authority)
    return context

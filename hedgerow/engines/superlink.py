"""Calls to a SuperLink, through Flower's own HTTP clients."""

import enum
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import tomli_w
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.proto import control_pb2, fleet_pb2
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from hedgerow.engines.services import Service, keep_loopback_direct
from hedgerow.storage.files import write_atomically

START_SECONDS = 180
_FAILED_LOOKS = 3


class Unreachable(Exception):
    """The SuperLink does not answer."""


@dataclass(frozen=True)
class SuperLink:
    """A SuperLink on this machine's loopback. `home` is the FLWR_HOME through which `flwr` finds it."""

    home: Path
    port: int
    authority: Path | None = None

    def write_connection(self) -> None:
        """Make this SuperLink the default of the `flwr` command."""
        trust = {"root-certificates": str(self.authority)} if self.authority else {"insecure": True}
        connections = {"default": "hedgerow", "hedgerow": {"address": f"127.0.0.1:{self.port}", **trust}}
        write_atomically(self.home / "config.toml", tomli_w.dumps({"superlink": connections}).encode())

    def comes_up(self, service: Service) -> bool:
        """Wait for a SuperLink that has just been started."""
        deadline = time.monotonic() + START_SECONDS
        while service.running and time.monotonic() < deadline:
            with suppress(Unreachable):
                self._nodes()
                return True
            time.sleep(0.1)
        return False

    def enrol(self, keys: dict[str, ec.EllipticCurvePublicKey]) -> None:
        """Make the registered nodes those with these keys, each under its site's name."""
        wanted = {public_key_to_bytes(key): name for name, key in keys.items()}
        with self._client() as client:
            for node in self._nodes():
                if wanted.pop(node.public_key, None) is None and node.status != "unregistered":
                    client.UnregisterNode(control_pb2.UnregisterNodeRequest(node_id=node.node_id))
            for key, name in wanted.items():
                client.RegisterNode(control_pb2.RegisterNodeRequest(public_key=key, name=name))

    def online(self) -> set[str]:
        """The names of the sites that are connected."""
        return {node.name for node in self._nodes() if node.status == "online"}

    def has_removed(self, key: ec.EllipticCurvePublicKey) -> bool:
        """Whether the key was unregistered, after which this SuperLink never takes it back."""
        return public_key_to_bytes(key) in {node.public_key for node in self._nodes() if node.status == "unregistered"}

    def watch(self, run: int) -> Iterator[str]:
        """Twice a second: how the run ended, or an empty string while it goes on."""
        failures = 0
        while True:
            try:
                with self._client() as client:
                    status = client.ListRuns(control_pb2.ListRunsRequest(run_id=run)).run_dict[run].status
            except Unreachable:
                if (failures := failures + 1) == _FAILED_LOOKS:
                    raise
                yield ""
            else:
                failures = 0
                yield (status.details or status.sub_status) if status.status == "finished" else ""
            time.sleep(0.5)

    def stop_runs(self, key: str, value: str) -> None:
        """Stop the unfinished runs whose run config gives the key this value."""
        with self._client() as client:
            for run in client.ListRuns(control_pb2.ListRunsRequest()).run_dict.values():
                if run.status.status != "finished" and run.override_config[key].string == value:
                    with suppress(httpx.HTTPStatusError):  # it has finished since
                        client.StopRun(control_pb2.StopRunRequest(run_id=run.run_id))

    def _nodes(self) -> list[NodeInfo]:
        with self._client() as client:
            return list(client.ListNodes(control_pb2.ListNodesRequest()).nodes_info)

    @contextmanager
    def _client(self) -> Iterator[ControlHttpClient]:
        keep_loopback_direct()
        url = f"{'https' if self.authority else 'http'}://127.0.0.1:{self.port}"
        try:
            with ControlHttpClient(url, verify=_trusting(self.authority)) as client:
                yield client
        except httpx.HTTPStatusError as error:  # as from a restarted SuperLink, which knows no earlier run
            raise Unreachable(f"HTTP status {error.response.status_code}") from error
        except httpx.TransportError as error:
            raise Unreachable(str(error)) from error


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

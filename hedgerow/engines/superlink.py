"""Calls to a SuperLink, through Flower's own HTTP clients."""

import enum
import hashlib
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import tomli_w
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import UserConfig

from hedgerow.engines import flower_private as flower
from hedgerow.engines.services import NO_PROXIES, Service, environment_with, proxies_but_for_loopback
from hedgerow.errors import BadInput
from hedgerow.storage.files import write_atomically

START_SECONDS = 180  # its imports can take this long on a busy machine
STOPPED = "stopped"
_FAILED_LOOKS = 3  # in a row, after which a SuperLink counts as lost
_EVERY_RUN = 2**31 - 1
_X509_V_ERR_CERT_HAS_EXPIRED = 10  # OpenSSL's code
_EXPIRED = "its certificate has expired: the coordinator must run `hedgerow federation renew`, and restart it"


class Unreachable(Exception):
    """The SuperLink does not answer."""


@dataclass(frozen=True)
class Submitted:
    """A run that a SuperLink knows. `state` is Flower's word for where it stands, or for how it has ended."""

    number: int
    app: str
    at: str
    state: str
    ended: bool
    config: UserConfig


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
        wanted = {flower.public_key_to_bytes(key): name for name, key in keys.items()}
        with self._client() as client:
            for node in self._nodes():
                if wanted.pop(node.public_key, None) is None and node.status != "unregistered":
                    client.UnregisterNode(flower.control_pb2.UnregisterNodeRequest(node_id=node.node_id))
            for key, name in wanted.items():
                client.RegisterNode(flower.control_pb2.RegisterNodeRequest(public_key=key, name=name))

    def online(self) -> set[str]:
        """Name the sites that are connected."""
        return {node.name for node in self._nodes() if node.status == "online"}

    def has_removed(self, key: ec.EllipticCurvePublicKey) -> bool:
        """Whether the key was unregistered, after which this SuperLink never takes it back."""
        return flower.public_key_to_bytes(key) in {
            node.public_key for node in self._nodes() if node.status == "unregistered"
        }

    def watch(self, run: int) -> Iterator[str]:
        """Yield twice a second how the run ended, or an empty string while it goes on."""
        failures, request = 0, flower.control_pb2.ListRunsRequest(run_id=run)
        while True:
            try:
                with self._client() as client:
                    while True:
                        status, failures = client.ListRuns(request).run_dict[run].status, 0
                        ending = STOPPED if status.sub_status == STOPPED else status.details or status.sub_status
                        yield ending if status.status == "finished" else ""
                        time.sleep(0.5)
            except Unreachable:
                failures += 1
                if failures == _FAILED_LOOKS:
                    raise
            yield ""
            time.sleep(0.5)

    def start_run(self, app: Path, config: UserConfig) -> int:
        """Submit an app as `flwr run` would, and return the run's number."""
        bundle = flower.build_fab_from_disk(app)
        fab = flower.fab_pb2.Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        request = flower.control_pb2.StartRunRequest(fab=fab, override_config=flower.user_config_to_proto(config))
        with self._client() as client:
            return int(client.StartRun(request).run_id)

    def runs(self) -> list[Submitted]:
        """List the runs since this SuperLink was started, oldest first."""
        with self._client() as client:
            # Without a limit, Flower gives only the newest 20.
            listed = client.ListRuns(flower.control_pb2.ListRunsRequest(limit=_EVERY_RUN)).run_dict.values()
        return [
            Submitted(
                run.run_id,
                run.fab_id,
                run.pending_at,
                run.status.sub_status or run.status.status,
                run.status.status == "finished",
                flower.user_config_from_proto(run.override_config),
            )
            for run in sorted(listed, key=lambda run: run.pending_at)
        ]

    def stop(self, run: Submitted) -> None:
        """End a run. Its checkpoint stays."""
        with self._client() as client, suppress(httpx.HTTPStatusError):  # it has finished since
            client.StopRun(flower.control_pb2.StopRunRequest(run_id=run.number))

    def stop_runs(self, key: str, value: str) -> None:
        """Stop the unfinished runs whose run config gives the key this value."""
        for run in self.runs():
            if not run.ended and run.config.get(key) == value:
                self.stop(run)

    def _nodes(self) -> list["flower.NodeInfo"]:
        with self._client() as client:
            return list(client.ListNodes(flower.control_pb2.ListNodesRequest()).nodes_info)

    @contextmanager
    def _client(self) -> Iterator["flower.ControlHttpClient"]:
        url = f"{'https' if self.authority else 'http'}://127.0.0.1:{self.port}"
        with environment_with(NO_PROXIES):  # Flower's client takes its proxies from there alone
            client = flower.ControlHttpClient(url, verify=trusting(self.authority))
        try:
            with client:
                yield client
        except httpx.HTTPStatusError as error:  # as from a restarted SuperLink, which knows no earlier run
            raise Unreachable(f"HTTP status {error.response.status_code}") from error
        except httpx.TransportError as error:
            raise Unreachable(_EXPIRED if _has_expired(error) else str(error)) from error


class Reception(enum.Enum):
    """What a site meets at the coordinator's door."""

    WELCOME = enum.auto()
    UNKNOWN_KEY = enum.auto()
    WRONG_CLOCK = enum.auto()


def knock(address: str, authority: Path, key: ec.EllipticCurvePrivateKey, earlier_node: int | None) -> Reception:
    """Ask whether a SuperNode with this key would be let in, without bringing one online.

    Flower refuses a node for up to a minute after it was killed, so the connection of
    `earlier_node` is ended first. Raises `ssl.SSLCertVerificationError` for a foreign server.
    """
    signing = [flower.NodeAuthHttpInterceptor(key, key.public_key())]
    # The key is looked up before the heartbeat is judged, so an impossible one changes nothing.
    request = flower.fleet_pb2.ActivateNodeRequest(
        public_key=flower.public_key_to_bytes(key.public_key()), heartbeat_interval=0
    )
    answers = {400: Reception.WELCOME, 401: Reception.WRONG_CLOCK, 412: Reception.UNKNOWN_KEY}
    trusted = trusting(authority)
    try:
        with environment_with(proxies_but_for_loopback()):
            client = flower.FleetHttpClient(f"https://{address}", interceptors=signing, verify=trusted)
    except (ValueError, httpx.InvalidURL):  # its message may hold the proxy's password
        raise BadInput(
            "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names a proxy that a site cannot use. Give an address that starts "
            "with http://, https://, socks5:// or socks5h://, or unset the variable."
        ) from None
    try:
        with client:
            if earlier_node is not None:
                with suppress(httpx.HTTPStatusError):
                    client.DeactivateNode(flower.fleet_pb2.DeactivateNodeRequest(node_id=earlier_node))
            client.ActivateNode(request)
    except httpx.HTTPStatusError as error:
        if error.response.status_code in answers:
            return answers[error.response.status_code]
        raise Unreachable(f"HTTP status {error.response.status_code}") from error
    except httpx.TransportError as error:
        refusal = _certificate_error(error)
        if refusal is not None and not _has_expired(error):  # an expired one is renewed with no help from the site
            raise refusal from None
        raise Unreachable(_EXPIRED if refusal else str(error)) from error
    return Reception.WELCOME


def _certificate_error(error: BaseException | None) -> ssl.SSLCertVerificationError | None:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error


def _has_expired(error: BaseException) -> bool:
    refusal = _certificate_error(error)
    return refusal is not None and refusal.verify_code == _X509_V_ERR_CERT_HAS_EXPIRED


def trusting(authority: Path | None) -> ssl.SSLContext:
    """Make a TLS context that accepts only the certificates of this authority."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if authority:
        context.load_verify_locations(authority)
    return context

"""Running the coordinator: Flower's SuperLink on loopback, and nginx in front of it."""

import shutil
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NoReturn

from hedgerow.engines.services import Service, flower_environment, say, say_unless_routine
from hedgerow.errors import BadInput, RunFailed
from hedgerow.federation import certificates, files, proxy
from hedgerow.federation.folder import CONFIG, Federation

WARNING_DAYS = 30
_QUICK_LINK = "from hedgerow.engines import quick_link; quick_link.main()"


def serve(federation: Federation) -> NoReturn:
    """Run until interrupted, or until the SuperLink or nginx ends."""
    with running(federation) as services:
        watch(services)


@contextmanager
def running(federation: Federation) -> Iterator[dict[str, Service]]:
    """Start the SuperLink, register the admitted sites, and only then open the public port.

    The SuperLink keeps its state in memory: nothing that sites exchange reaches the
    coordinator's disk through it, and a crash leaves no database to repair.
    """
    folder = federation.folder
    environment = flower_environment(federation.link.home)
    with files.running_alone(folder):
        _check_certificate(federation)
        _check_ports(federation)
        nginx = proxy.command()
        federation.write_configs()
        shutil.rmtree(federation.link.home / "apps", ignore_errors=True)
        with Service(_superlink(federation), folder, environment, say_unless_routine) as link:
            if not federation.link.comes_up(link):
                raise RunFailed("The SuperLink did not start. Its own messages are above.")
            federation.enrol()
            with Service(nginx, folder, environment, say) as door:
                say(f"The federation is open at {federation.address}.")
                yield {"The SuperLink": link, "nginx": door}


def watch(services: dict[str, Service]) -> NoReturn:
    """Wait for one of the services to end."""
    while True:
        check(services)
        time.sleep(0.2)


def check(services: dict[str, Service]) -> None:
    """Fail if one of the services has ended."""
    for name, service in services.items():
        if not service.running:
            raise RunFailed(
                f"{name} has ended (status {service.process.returncode}). "
                "Start the federation again, then finish any interrupted run with --resume."
            )


def _superlink(federation: Federation) -> list[str]:
    return [
        *(sys.executable, "-P", "-c", _QUICK_LINK),
        *("--host", "127.0.0.1", "--port", str(federation.local_port)),
        *("--ssl-ca-certfile", str(federation.authority)),
        *("--ssl-certfile", certificates.SERVER, "--ssl-keyfile", certificates.SERVER),
        "--enable-supernode-auth",
        "--disable-runtime-dependency-installation",
    ]


def _check_certificate(federation: Federation) -> None:
    days = (federation.expires - datetime.now(UTC)).days
    way_out = "Run `hedgerow federation renew`, then start the federation again."
    if days < 0:
        raise BadInput(f"The server certificate expired on {federation.expires:%F}. {way_out}")
    if days < WARNING_DAYS:
        say(f"The server certificate expires on {federation.expires:%F}. {way_out}")


def _check_ports(federation: Federation) -> None:
    for port in (federation.address.port, federation.local_port):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            raise BadInput(
                f"Cannot listen on port {port}: {error.strerror}. Free it, or choose another "
                f"above 1023 in {federation.folder / CONFIG}."
            ) from None

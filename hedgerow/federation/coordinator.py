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
from hedgerow.federation.health import Reminders, certificate_problems


def serve(federation: Federation) -> NoReturn:
    """Run until interrupted, until the SuperLink or nginx ends, or until the certificate expires."""
    with running(federation) as services:
        watch(federation, services)


@contextmanager
def running(federation: Federation) -> Iterator[dict[str, Service]]:
    """Start the SuperLink, register the admitted sites, and only then open the public port.

    The SuperLink keeps its state in memory: nothing that sites exchange reaches the
    coordinator's disk through it, and a crash leaves no database to repair.
    """
    folder = federation.folder
    environment = flower_environment(federation.link.home)
    with files.running_alone(folder):
        federation.refuse_expired()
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


def watch(federation: Federation, services: dict[str, Service]) -> NoReturn:
    """Wait for one of the services to end, and warn every day of a certificate that is running out.

    The services keep the certificate that they started with. They are ended when it expires, so that systemd starts
    them with a renewed one as soon as there is one.
    """
    expires, reminders = federation.expires, Reminders()
    while datetime.now(UTC) < expires:
        check(services)
        reminders.give(certificate_problems(expires))
        time.sleep(0.2)
    federation.refuse_expired()
    raise RunFailed("The certificate in use has expired. Start the federation again, with the one that `renew` made.")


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
        *(sys.executable, "-P", "-m", "hedgerow.federation.link"),
        *("--host", "127.0.0.1", "--port", str(federation.local_port)),
        *("--ssl-ca-certfile", str(federation.authority)),
        *("--ssl-certfile", certificates.SERVER, "--ssl-keyfile", certificates.SERVER),
        "--enable-supernode-auth",
        "--disable-runtime-dependency-installation",
    ]


def _check_ports(federation: Federation) -> None:
    for port in (federation.address.port, federation.local_port):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            raise BadInput(
                f"Cannot listen on port {port}: {error.strerror}. Free it, or choose another "
                f"above 1023 in {federation.folder / CONFIG}."
            ) from None

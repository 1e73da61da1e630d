"""Running a site: Flower's SuperNode, started again whenever it loses its footing.

Left alone, a SuperNode ends when the coordinator restarts, stays up but deaf after some
network errors, and waits for ever for a ClientApp that died before it read its message.
"""

import re
import secrets
import shutil
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import psutil
import tomli_w

from hedgerow.engines import superlink
from hedgerow.engines.services import Service, flower_environment, free_port, say, say_unless_routine
from hedgerow.errors import BadInput
from hedgerow.federation import files
from hedgerow.federation.site import Membership
from hedgerow.storage.files import write_atomically

RETRY_SECONDS = 3
ABANDONED_SECONDS = 15
# The errors that a sound SuperNode logs over the last message of a run that has ended meanwhile.
_HARMLESS = re.compile(r"Failed to (store object|finish task|receive message \w+:$)|Cannot record end time")


def serve(folder: Path) -> NoReturn:
    """Keep the site connected until it is interrupted or the coordinator refuses it."""
    site = Membership.read(folder)
    home = site.config.parent / "flower"
    with files.running_alone(site.config.parent):
        while True:
            _wait_for_welcome(site, home)
            _run_supernode(site, home)
            say(f"Site {site.name!r} lost its connection, and will make a new one.")
            time.sleep(RETRY_SECONDS)


def _wait_for_welcome(site: Membership, home: Path) -> None:
    said = ""
    while True:
        try:
            answer = superlink.knock(str(site.server), site.authority, site.key, _earlier_node(home))
            break
        except ssl.SSLCertVerificationError as error:
            raise BadInput(
                f"Site {site.name!r} refuses the certificate of {site.server}: {error.verify_message}. "
                f"Check with the coordinator that it is not out of date, and that {site.authority} "
                f"and the server in {site.config} are theirs."
            ) from None
        except superlink.Unreachable as error:
            if said != str(error):
                said = str(error)
                say(f"Site {site.name!r} cannot reach {site.server} ({said}), and keeps trying.")
            time.sleep(RETRY_SECONDS)
    if answer is superlink.Answer.UNKNOWN_KEY:
        raise BadInput(
            f"Site {site.name!r} is not admitted at {site.server}. "
            "Send its .pub file to the coordinator, who runs `hedgerow federation admit`."
        )
    if answer is superlink.Answer.WRONG_CLOCK:
        raise BadInput(
            f"The clock of site {site.name!r} differs from the coordinator's, which allows it to be "
            "5 seconds ahead and 5 minutes behind. Turn on time synchronisation on both machines."
        )


def _earlier_node(home: Path) -> int | None:
    with suppress(FileNotFoundError):
        return int((home / "node-id").read_text())
    return None


def _run_supernode(site: Membership, home: Path) -> None:
    """Run a SuperNode, and the SuperExec that starts its ClientApps, for as long as both are sound."""
    shutil.rmtree(home / "apps", ignore_errors=True)
    # The node config goes in a file, because Flower's KEY=VALUE form cannot hold every path.
    write_atomically(home / "node.toml", tomli_w.dumps({"site": str(site.config)}).encode())
    # Without a secret, any user of this machine could take the site's messages from its loopback port.
    write_atomically(home / "secret", secrets.token_bytes(32), private=True)
    port, secret = free_port(), ("--superexec-auth-secret-file", "secret")
    supernode: list[str | Path] = [
        "flower-supernode",
        *("--superlink", str(site.server), "--root-certificates", site.authority),
        *("--auth-supernode-private-key", site.identity, "--node-config", "node.toml"),
        *("--host", "127.0.0.1", "--port", str(port), "--isolation", "process", *secret),
    ]
    superexec = ["flower-superexec", "--insecure", "--runtime-api-address", f"127.0.0.1:{port}", *secret]
    # Without bytecode, which many containers turn off, the app would be compiled again for every message.
    environment = flower_environment(home) | {"FLWR_LOG_LEVEL": "INFO", "PYTHONDONTWRITEBYTECODE": ""}
    log = _NodeLog(site, home)
    with Service(supernode, home, environment, log.read) as node:
        while node.running and not (log.connected or log.failed):
            time.sleep(0.1)
        with Service(superexec, home, environment, log.read_executor) as executor:
            last_sign = time.monotonic()
            while node.running and executor.running and not log.failed:
                if not (log.executor_ready and log.owes_reply) or _has_children(executor):
                    last_sign = time.monotonic()
                elif time.monotonic() - last_sign > ABANDONED_SECONDS:
                    say(f"The process that was answering for site {site.name!r} has died.")
                    return
                time.sleep(0.5)


def _has_children(service: Service) -> bool:
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(service.process.pid).children()
        return any(child.status() != psutil.STATUS_ZOMBIE for child in children)
    return False


@dataclass
class _NodeLog:
    """What the logs of a SuperNode and its SuperExec tell of their state, of which Flower offers no other view."""

    site: Membership
    home: Path
    connected: bool = False
    executor_ready: bool = False
    owes_reply: bool = False
    failed: bool = False

    def read(self, line: str) -> None:
        say_unless_routine(line)
        if line.startswith("ERROR") and not _HARMLESS.search(line):
            self.failed = True
        elif "Received successfully" in line:
            self.owes_reply = True
        elif "Sending: " in line:
            self.owes_reply = False
        elif match := re.search(r"SuperNode ID: (\d+)", line):
            self.connected = True
            say(f"Site {self.site.name!r} is connected to {self.site.server}.")
            with suppress(OSError):  # without the file, a restart only takes longer
                write_atomically(self.home / "node-id", match[1].encode())

    def read_executor(self, line: str) -> None:
        say_unless_routine(line)
        self.executor_ready |= "Starting Flower SuperExec" in line
        if "ClientApp raised an exception" in line:  # Flower would go on using an app that a full disk cut short
            shutil.rmtree(self.home / "apps", ignore_errors=True)

"""Running a site: Flower's SuperNode with quick workers, started again whenever it loses its footing.

Left alone, a SuperNode ends when the coordinator restarts, stays up but deaf after some
network errors, and waits for ever for a ClientApp that died before it read its message.
"""

import os
import re
import secrets
import shutil
import ssl
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import psutil
import tomli_w

import hedgerow
from hedgerow.data.read.database import Query
from hedgerow.engines import superlink
from hedgerow.engines.services import LINK_LOST, NOTICE, Service, flower_environment, free_port, say, say_unless_routine
from hedgerow.errors import BadInput, printable
from hedgerow.federation import files
from hedgerow.federation.check_in import check_in
from hedgerow.federation.health import Reminders, ServiceState
from hedgerow.federation.site import HOME, STATE, Membership
from hedgerow.node.checkpoints import forget_stale_keys
from hedgerow.node.config import SiteConfig
from hedgerow.node.ledger import Follower
from hedgerow.node.snapshots import Snapshots
from hedgerow.storage.files import write_atomically

RETRY_SECONDS = 3  # between two calls at a coordinator that does not answer
ABANDONED_SECONDS = 15  # with a reply owed and no process at work on it, after which that process has died
EXPLAIN_SECONDS = 120  # a shorter loss of the connection is not worth a reason in the log
_ROUTINE_SECONDS = 600  # between two looks at the coordinator, the database and what dead runs have left
_LONGEST_PAUSE = 30  # seconds, before a SuperNode that could not start is tried again
# The imports' objects live to the end, so searching them for cycles would only slow the start.
_QUICK_NODE = "import gc; gc.disable(); from hedgerow.engines import quick_node; gc.enable(); quick_node.main()"
# The errors that a sound SuperNode logs over the last message of a run that has ended meanwhile.
_HARMLESS = re.compile(r"Failed to (store object|finish task|receive message \w+:$)|Cannot record end time")


def serve(folder: Path) -> NoReturn:
    """Keep the site connected until it is interrupted or the coordinator refuses it."""
    site = Membership.read(folder)
    home = site.config.parent / HOME
    with files.running_alone(site.config.parent):
        log, pause, installed = _SiteLog(site, home), 1, _installation()
        while True:
            _wait_for_welcome(site, home, log)
            if _installation() != installed:
                _start_anew(site)
            before = log.connections
            _run_supernode(site, home, log)
            log.lost()
            # A SuperNode that cannot start must not keep a processor busy with its imports.
            pause = 1 if log.connections > before else min(2 * pause, _LONGEST_PAUSE)
            if pause == _LONGEST_PAUSE:
                log.failing()
            time.sleep(pause)


def _start_anew(site: Membership) -> None:
    """Become the service of a Hedgerow that has just been installed, unless pip is still at work on it."""
    python = [sys.executable, "-P"]
    if subprocess.run([*python, "-c", f"import hedgerow.cli, {__name__}"], capture_output=True).returncode == 0:
        os.execv(sys.executable, [*python, "-m", "hedgerow", "site", "start", str(site.config.parent)])


def _wait_for_welcome(site: Membership, home: Path, log: "_SiteLog") -> None:
    while True:
        try:
            answer = superlink.knock(str(site.server), site.authority, site.key, _earlier_node(home))
            break
        except ssl.SSLCertVerificationError as error:
            raise BadInput(
                f"Site {site.name!r} refuses the certificate of {site.server}: {error.verify_message}. "
                f"Check this machine's clock, and ask the coordinator whether {site.authority} "
                f"and the server in {site.config} are theirs."
            ) from None
        except superlink.Unreachable as error:
            log.unreachable(str(error))
            log.look_around()
            time.sleep(RETRY_SECONDS)
    if answer is superlink.Reception.UNKNOWN_KEY:
        raise BadInput(
            f"Site {site.name!r} is not admitted at {site.server}. "
            "Send its .pub file to the coordinator, who runs `hedgerow federation admit`."
        )
    if answer is superlink.Reception.WRONG_CLOCK:
        raise BadInput(
            f"The clock of site {site.name!r} differs from the coordinator's, which allows it to be "
            "5 seconds ahead and 5 minutes behind. Turn on time synchronisation on both machines."
        )


def _earlier_node(home: Path) -> int | None:
    with suppress(FileNotFoundError):
        return int((home / "node-id").read_text())
    return None


def _run_supernode(site: Membership, home: Path, site_log: "_SiteLog") -> None:
    """Run a SuperNode and, once a run needs it, the SuperExec that runs a bundle's code, while both are sound."""
    shutil.rmtree(home / "apps", ignore_errors=True)
    # The node config goes in a file, because Flower's KEY=VALUE form cannot hold every path.
    write_atomically(home / "node.toml", tomli_w.dumps({"site": str(site.config)}).encode())
    # Without a secret, any user of this machine could take the site's messages from its loopback port.
    write_atomically(home / "secret", secrets.token_bytes(32), private=True)
    port, secret = free_port(), ("--superexec-auth-secret-file", "secret")
    supernode: list[str | Path] = [
        *(sys.executable, "-P", "-c", _QUICK_NODE, site.config),
        *("--superlink", str(site.server), "--root-certificates", site.authority),
        *("--auth-supernode-private-key", site.identity, "--node-config", "node.toml"),
        *("--host", "127.0.0.1", "--port", str(port), "--isolation", "process", *secret),
    ]
    superexec = ["flower-superexec", "--insecure", "--runtime-api-address", f"127.0.0.1:{port}", *secret]
    # Without bytecode, which many containers turn off, the app would be compiled again for every message.
    environment = flower_environment(home, outbound=True) | {"FLWR_LOG_LEVEL": "INFO", "PYTHONDONTWRITEBYTECODE": ""}
    # Arrow's allocator would start a thread, and the SuperNode must have none when it forks.
    environment["JE_ARROW_MALLOC_CONF"] = "background_thread:false"
    log, installed = _NodeLog(site_log, home), _installation()
    executor: Service | None = None
    with ExitStack() as stack:
        stack.callback(site_log.follow)
        node, last_sign = stack.enter_context(Service(supernode, home, environment, log.read)), time.monotonic()
        while node.running and (executor is None or executor.running) and not log.failed:
            if executor is None and log.owes_reply:
                executor = stack.enter_context(Service(superexec, home, environment, log.read_executor))
            if executor is None or not (log.executor_ready and log.owes_reply) or _has_children(executor):
                last_sign = time.monotonic()
            elif time.monotonic() - last_sign > ABANDONED_SECONDS:
                say(f"The process that was answering for site {site.name!r} has died.")
                return
            if _installation() not in (installed, None):
                site_log.lost("has had another Hedgerow installed, and starts again with that")
                return
            site_log.look_around()
            site_log.follow()
            time.sleep(0.25)


def _installation() -> float | None:
    """Give a value that changes when Hedgerow is installed anew. The workers must not mix the two's modules."""
    with suppress(OSError):
        return Path(hedgerow.__file__).stat().st_mtime
    return None


def _has_children(service: Service) -> bool:
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(service.process.pid).children()
        return any(child.status() != psutil.STATUS_ZOMBIE for child in children)
    return False


class _SiteLog:
    """The service's own lines. It says once that the connection is lost, and why only if that lasts."""

    def __init__(self, site: Membership, home: Path) -> None:
        self._site, self._home, self._ledger = site, home, Follower(site.ledger)
        self._lost_at: float | None = None
        self._reason = ""
        self.is_connected, self.connections = False, 0
        self._state, self._recording = ServiceState(), threading.Lock()
        self._reminders, self._next_look = Reminders(), 0.0
        self._record(words="is starting")

    def look_around(self) -> None:
        """Now and then, and on each new connection: check in, try the database, and delete what dead runs have left."""
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _ROUTINE_SECONDS
        if self.is_connected:
            self._record(coordinator=check_in(self._site) or self._state.coordinator)
        fault = ""
        try:
            config = SiteConfig.read(self._site.config)
            with suppress(OSError):
                forget_stale_keys(config.checkpoints)
                Snapshots(config.work).sweep()
            for table in config.tables.values():
                if isinstance(table, Query):
                    table.try_connection()
        except BadInput as error:
            fault = str(error)
        self._record(table_fault=fault)
        self._reminders.give(self._state.problems())

    def follow(self) -> None:
        with suppress(OSError):
            for line in self._ledger.news():
                say(line)
        lost_at = self._lost_at  # which the thread that reads the SuperNode's log may change
        if lost_at is not None and time.monotonic() - lost_at > EXPLAIN_SECONDS:
            self._lost_at = None
            self._say(f"still cannot reach {self._site.server}, and keeps trying")

    def connected(self) -> None:
        if not self.is_connected:
            self.is_connected, self._lost_at, self._reason = True, None, ""
            self.connections, self._next_look = self.connections + 1, 0.0
            self._say(f"is connected to {self._site.server}")

    def lost(self, how: str = "") -> None:
        if self.is_connected:
            self.is_connected, self._lost_at = False, time.monotonic()
            self._say(how or f"has lost its connection to {self._site.server}, and will make a new one")

    def failing(self) -> None:
        self._say("cannot start its SuperNode, and keeps trying. The service's log says why")

    def unreachable(self, reason: str) -> None:
        if reason != self._reason and (self._lost_at is None or time.monotonic() - self._lost_at > EXPLAIN_SECONDS):
            self._reason, self._lost_at = reason, None
            self._say(f"cannot reach {self._site.server} ({printable(reason)}), and keeps trying")

    def _say(self, words: str) -> None:
        self._record(words=words)
        say(f"Site {self._site.name!r} {words}.")

    def _record(self, **news: object) -> None:
        with self._recording, suppress(OSError):  # only `site status` reads the file
            self._state = self._state.model_copy(update=news | {"connected": self.is_connected})
            write_atomically(self._home / STATE, self._state.model_dump_json().encode())


@dataclass
class _NodeLog:
    """What the logs of a SuperNode and its SuperExec tell of their state, of which Flower offers no other view."""

    site: _SiteLog
    home: Path
    executor_ready: bool = False
    owes_reply: bool = False
    failed: bool = False
    leaving: bool = False

    def read(self, line: str) -> None:
        if line.startswith(NOTICE):
            say(printable(line.removeprefix(NOTICE)))
        elif line == LINK_LOST or "Connection attempt failed, retrying" in line:
            self.leaving |= line == LINK_LOST
            self.site.lost()
        elif "Connection successful after" in line:
            self.site.connected()
        elif not self.leaving:
            say_unless_routine(printable(line))
        node_id = re.search(r"SuperNode ID: (\d{1,20})$", line)
        if line.startswith("ERROR") and not _HARMLESS.search(line):
            self.failed = True
        elif "Received successfully" in line:
            self.owes_reply = True
        elif "Sending: " in line:
            self.owes_reply = False
        elif node_id:
            with suppress(OSError):  # without the file, a restart only takes longer
                write_atomically(self.home / "node-id", node_id[1].encode())
            self.site.connected()

    def read_executor(self, line: str) -> None:
        if not self.leaving:
            say_unless_routine(printable(line))
        self.executor_ready |= "Starting Flower SuperExec" in line
        if "ClientApp raised an exception" in line:  # Flower would go on using an app that a full disk cut short
            shutil.rmtree(self.home / "apps", ignore_errors=True)

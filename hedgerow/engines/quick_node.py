"""Flower's SuperNode, made to answer quickly with the Hedgerow that the site has installed.

Left alone, a SuperNode looks for a message every 3 seconds, and starts a new Python for each one. Here its call for
the next message is replaced. That call answers the messages of Hedgerow's runs itself, through a forked worker that
lasts while a session is open, and returns only those of a changed bundle, which the SuperNode then runs in its own
way. Where the site's policy allows only installed code it returns none, and no bundle is even downloaded.

The command line of `main` has the path of `site.toml`, and then the options of `flower-supernode`.
"""

import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, cast

import httpx
from flwr.app import Context, Message, MessageType, Metadata, RecordDict, UserConfig

from hedgerow import client_app
from hedgerow.engines import bundles
from hedgerow.engines import flower_private as flower
from hedgerow.engines.services import LINK_LOST, NOTICE, say
from hedgerow.engines.workers import Frames, WorkerDied, Workers
from hedgerow.errors import BadInput
from hedgerow.exchange.protocol import SLOW_LINK, UPLOAD_SECONDS
from hedgerow.messages import from_content, to_content
from hedgerow.models.base import journal_revision
from hedgerow.node.config import SiteConfig
from hedgerow.node.gate import crash_reply
from hedgerow.numerics.threads import allowed_threads
from hedgerow.settings import resolve_run
from hedgerow.settings.methods import BUILT_IN

# The time from one look for a message to the next is a share of the time since the last message, within these bounds.
# Hedgerow's SuperLink keeps a look waiting until there is a message, which mostly takes up that time.
_SHORTEST_PAUSE, _SLOWING, _LONGEST_PAUSE = 0.02, 1 / 6, 1.0
_LOOK_AROUND_SECONDS = 5  # of silence, after which it asks whether its runs have ended
_RETRY_SECONDS = 3  # the longest that Flower may wait before it calls a lost SuperLink again
_REMEMBERED_RUNS = 32  # so that a coordinator cannot fill the memory


class Fleet(NamedTuple):
    """A SuperNode's calls to the SuperLink, in Flower's order."""

    node_id: int
    receive: Callable[[], tuple[Message, Any] | None]
    send: Callable[[Message, Any, float], tuple[set[str], str]]
    get_run: Callable[[int], "flower.Run"]
    get_fab: Callable[[str, int], Any]
    pull_object: Callable[[int, str], bytes]
    push_object: Callable[[int, str, str, bytes], None]
    confirm_message_received: Callable[[int, str], None]


@dataclass
class _KnownRun:
    """`defaults` are those of its bundle, if that was `compared` and is the installed code.

    `hello` opened a session at this site that has not been closed.
    """

    run: "flower.Run"
    compared: bool = False
    defaults: UserConfig | None = None
    hello: bytes = b""


class InstalledCodeRunner:
    """Stands between a SuperNode and its SuperLink, and answers with the installed code whatever that may answer.

    Parameters
    ----------
    fleet
        The SuperNode's own calls to the SuperLink.
    site
        The path of `site.toml`. It is read again for each message, so a change of policy applies at once.
    workers
        Forks the process that answers the messages.
    source
        The installed Hedgerow's modules, with which a run's bundle is compared.
    """

    def __init__(self, fleet: Fleet, site: Path, workers: Workers, source: dict[str, bytes]) -> None:
        self._fleet, self._site, self._workers, self._source = fleet, site, workers, source
        self._runs: dict[int, _KnownRun] = {}

    def receive(self) -> tuple[Message, Any]:
        """Answer messages until one comes that needs its own bundle's code, and return that one to the SuperNode."""
        busy = looked = time.monotonic()
        while True:
            asked = time.monotonic()
            received = self._fleet.receive()
            if received is None:
                if time.monotonic() - max(busy, looked) > _LOOK_AROUND_SECONDS:
                    self._close_ended_runs()
                    looked = time.monotonic()
                pause = min(max((asked - busy) * _SLOWING, _SHORTEST_PAUSE), _LONGEST_PAUSE)
                time.sleep(max(asked + pause - time.monotonic(), 0))
                continue
            with suppress(flower.RunNotRunningException, flower.inflatable_utils.ObjectPullError):  # nobody awaits it
                known = self._known(received[0].metadata.run_id)
                config = self._run_config(known)
                if config is None:
                    return received
                self._answer(*received, known, config)
            busy = time.monotonic()

    def _known(self, run_id: int) -> _KnownRun:
        known = self._runs.pop(run_id, None) or _KnownRun(self._fleet.get_run(run_id))
        self._runs = dict(list(self._runs.items())[-_REMEMBERED_RUNS:]) | {run_id: known}
        return known

    def _run_config(self, known: _KnownRun) -> UserConfig | None:
        """Give the config with which the installed code answers, or None if the bundle's code is to."""
        run = known.run
        if self._installed_only():
            return run.override_config
        if not known.compared:
            bundle = self._fleet.get_fab(run.fab_hash, run.run_id).content
            known.compared, known.defaults = True, bundles.defaults_if_same(bundle, self._source)
            if known.defaults is None:
                say(f"{NOTICE}A run has brought code other than the installed Hedgerow. The policy lets it run.")
        return None if known.defaults is None else known.defaults | run.override_config

    def _installed_only(self) -> bool:
        try:
            return SiteConfig.read(self._site).policy.installed_code_only
        except BadInput:  # a typing error must not let foreign code in, and the installed code will report it
            return True

    def _answer(self, message: Message, tree: Any, known: _KnownRun, config: UserConfig) -> None:
        fleet, run_id, start = self._fleet, known.run.run_id, time.monotonic()
        parts = [part.object_id for part in flower.inflatable_object.iterate_object_tree(tree)]
        contents = flower.pull_objects_promptly(parts, partial(fleet.pull_object, run_id))
        fleet.confirm_message_received(run_id, message.metadata.message_id)
        try:
            reply = self._ask(known, config, tree.object_id, contents)
        except WorkerDied:
            say(f"{NOTICE}The process that was answering has died. Was the machine short of memory?")
            flower.TaskIdentity.run_id, flower.TaskIdentity.node_id = run_id, fleet.node_id
            reply = _deflated(crash_reply(message))
        self._send(reply, run_id, time.monotonic() - start)

    def _ask(self, known: _KnownRun, config: UserConfig, root: str, contents: dict[str, bytes]) -> Frames:
        """Have a worker answer the message whose parts are `contents`, and note whether its session is open."""
        run = known.run
        node = {"site": str(self._site), "installed": True, "app": run.fab_id, "app-version": run.fab_version}
        header = json.dumps([run.run_id, self._fleet.node_id, node, config, root, list(contents)])
        request = [header.encode(), *contents.values()]
        contents.clear()
        hello, *reply = self._workers.ask(request)
        session_changed = json.loads(reply.pop(0))
        if session_changed:
            known.hello = hello
        if not any(each.hello for each in self._runs.values()):
            self._workers.dismiss()
        return reply

    def _send(self, reply: Frames, run_id: int, seconds: float) -> None:
        header, tree, names, *contents = reply
        message = flower.message_from_proto(flower.message_pb2.Message.FromString(header))
        wanted, session = self._fleet.send(message, flower.message_pb2.ObjectTree.FromString(tree), seconds)
        parts = [(name, content) for name, content in zip(json.loads(names), contents, strict=True) if name in wanted]
        pushed: SimpleQueue[bool] = SimpleQueue()

        def push(name: str, content: bytes) -> None:
            self._fleet.push_object(run_id, session, name, content)
            pushed.put(True)

        threading.Thread(target=_leave_if_stalled, args=[pushed], daemon=True).start()
        try:
            with suppress(flower.inflatable_utils.ObjectPushError):
                flower.inflatable_utils.push_object_contents_from_iterable(parts, push)
        finally:
            pushed.put(False)

    def _close_ended_runs(self) -> None:
        """A run that was stopped or killed says no goodbye, so the site closes its session and deletes its keys."""
        for run_id, known in list(self._runs.items()):
            if known.hello and self._has_ended(run_id):
                del self._runs[run_id]
                metadata = Metadata(run_id, "", 0, self._fleet.node_id, "", "", 0, 60, f"{MessageType.QUERY}.close")
                message = flower.make_message(metadata, to_content({"hello": known.hello}))
                parts = flower.inflatable_object.get_all_nested_objects(message)
                contents = {name: part.deflate() for name, part in parts.items()}
                with suppress(WorkerDied):
                    self._ask(known, (known.defaults or {}) | known.run.override_config, message.object_id, contents)

    def _has_ended(self, run_id: int) -> bool:
        try:
            self._fleet.get_run(run_id)
        except flower.RunNotRunningException:
            return True
        return False


def _leave_if_stalled(pushed: SimpleQueue[bool]) -> None:
    """Flower would retry for ever an upload that the SuperLink has dropped. The service starts the SuperNode again."""
    try:
        while pushed.get(timeout=UPLOAD_SECONDS):
            pass
    except Empty:
        say(f"{NOTICE}The coordinator dropped a reply. Unless it was cut, the link {SLOW_LINK}")
        os._exit(1)


def _handle(request: Frames) -> Frames:
    """Answer a message, in a worker. The reply's parts follow two frames on what has become of the session."""
    run_id, node_id, node_config, run_config, root, names = json.loads(request.pop(0))
    contents = dict(zip(names, request, strict=True))
    request.clear()
    message = cast(Message, flower.inflatable_utils.inflate_object_from_contents(root, contents))
    flower.set_message_id(message, root)
    flower.TaskIdentity.run_id, flower.TaskIdentity.node_id = run_id, node_id
    context = Context(run_id, node_id, node_config, RecordDict(), run_config)
    reply = client_app.answer_as_installed(message, context)
    session = from_content(context.state, client_app.SESSION)
    return [session.get("hello", b""), json.dumps(bool(session)).encode(), *_deflated(reply)]


def _deflated(reply: Message) -> Frames:
    objects = flower.inflatable_object
    with objects.no_object_id_recompute():
        flower.set_message_id(reply, reply.object_id)
        parts = objects.get_all_nested_objects(reply)
        return [
            flower.message_to_proto(flower.remove_content_from_message(reply)).SerializeToString(),
            objects.get_object_tree(reply).SerializeToString(),
            json.dumps(list(parts)).encode(),
            *(part.deflate() for part in parts.values()),
        ]


def _warm_up(site: Path) -> None:
    """Do once what every worker would otherwise do again."""
    for method in BUILT_IN:
        journal_revision(method)  # which imports it, and digests the code that is loaded and not a later one
        with suppress(BadInput):  # a method may need further settings
            resolve_run({"method": method})
    with suppress(BadInput):
        SiteConfig.read(site)
    allowed_threads()
    _deflated(flower.make_message(Metadata(1, "", 0, 0, "", "", 0, 60, MessageType.QUERY), RecordDict()))
    flower.TaskIdentity.task_id = 1


def _leave_quietly(failure: threading.ExceptHookArgs) -> None:
    """Flower's heartbeat ends in a traceback when a SuperLink that has restarted no longer knows the node."""
    if not isinstance(failure.exc_value, httpx.HTTPError | RuntimeError):
        threading.__excepthook__(failure)
    say(LINK_LOST)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    """Run the SuperNode until it is stopped or has lost its SuperLink."""
    site, source, connect = Path(sys.argv.pop(1)), bundles.installed_source(), flower.http_request_response
    _warm_up(site)
    workers = Workers(_handle)

    @contextmanager
    def connect_with_runner(*arguments: Any) -> Iterator[Fleet]:
        with connect(*arguments) as calls:
            fleet = Fleet(*calls)
            try:
                yield fleet._replace(receive=InstalledCodeRunner(fleet, site, workers, source).receive)
            except httpx.HTTPStatusError:
                say(LINK_LOST)

    flower.replace("http_request_response", connect_with_runner)
    flower.replace("MAX_RETRY_DELAY", _RETRY_SECONDS)
    threading.excepthook = _leave_quietly
    try:
        with suppress(KeyboardInterrupt):  # Flower interrupts itself, twice over if two of its calls are refused
            flower.flower_supernode()
    except SystemExit as end:
        os._exit(bool(end.code))
    except Exception:
        logging.getLogger("flwr").exception("The SuperNode failed.")
    os._exit(1)  # its web server's thread would keep it up, and deaf

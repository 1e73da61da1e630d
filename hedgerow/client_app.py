"""The ClientApp: a message comes in, the site's job is replayed, and the gate replies with its next exchange."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.protocol import AwaitingApproval, Hello
from hedgerow.messages import from_content, to_record
from hedgerow.node import installed
from hedgerow.node.checkpoints import CheckpointStore
from hedgerow.node.config import SiteConfig
from hedgerow.node.deployed import DeployedSite
from hedgerow.node.gate import Gate, empty_reply, error_reply, note_refusal
from hedgerow.node.handler import MessageHandler
from hedgerow.node.local import LocalSite
from hedgerow.node.simulated import SimulatedSite, Simulation
from hedgerow.numerics.threads import one_thread
from hedgerow.storage.records import pack, unpack

SESSION = "session"  # in a deployed site's state: the `hello` of its open session, or none once that is closed

app = ClientApp()
logger = logging.getLogger(__name__)


@app.query()
def greet(message: Message, context: Context) -> Message:
    return _handle(message, context, MessageHandler.greet)


@app.query("close")
def close(message: Message, context: Context) -> Message:
    return _handle(message, context, MessageHandler.close)


@app.query("probe")
def probe(message: Message, _: Context) -> Message:
    return empty_reply(message)


@app.train()
def advance(message: Message, context: Context) -> Message:
    return _handle(message, context, MessageHandler.advance)


@app.train("fedavg")
def train(message: Message, context: Context) -> Message:
    config: dict[str, Any] = dict(message.content.config_records["config"])
    sent = message.content.array_records["arrays"]
    order = sent["weights"].numpy() if sent else None, config["server-round"], config.get("proximal-mu", 0.0)
    return _handle(message, context, lambda handler: handler.train(*order))


def answer_as_installed(message: Message, context: Context) -> Message:
    """How a site's own workers call the app. The message may be of another version, or not Hedgerow's at all."""
    try:
        installed.refuse_other_app(context.node_config)
        return app(message, context)
    except Exception as error:
        _note_refusal(context, error)
        return error_reply(message, error, deployed=True)


def _handle(message: Message, context: Context, handle: Callable[[MessageHandler], None]) -> Message:
    gate, session = None, b""
    try:
        parts = from_content(message.content)
        if "hello" in parts and "turn" in parts:  # the site would judge the one, and act on the other
            raise RunFailed("It was sent a greeting and a round in one message.")
        hello = unpack(parts["hello"]) if "hello" in parts else unpack(parts["turn"]).hello
        site = _site_of(context, hello)
        store = CheckpointStore(site, context.state)
        gate = Gate(message, site, store, hello)
        with one_thread():
            if handle is not MessageHandler.close:
                session = pack(hello)
                installed.refuse_bundle(site, context.node_config, hello)
                gate.authorise(parts)
            handle(MessageHandler(site, store, gate, parts))
        return gate.reply
    except AwaitingApproval as error:
        return error_reply(message, error, deployed=True)
    except Exception as error:
        session = b""
        if gate is None and "site" in context.node_config:  # such as settings that the site cannot read
            _note_refusal(context, error)
        if gate is not None:
            with suppress(OSError, ValueError):
                gate.forget_keys()
            with suppress(OSError):
                gate.note(f"stopped: {error}")
        if not isinstance(error, BadInput | RunFailed | OSError):
            logger.exception("This site failed.")
        elif isinstance(error, OSError) and "site" in context.node_config:  # the coordinator is not told the path
            logger.warning(f"This site failed: {error}")
        return error_reply(message, error, deployed="site" in context.node_config)
    finally:
        if context.node_config.get("installed"):
            context.state[SESSION] = to_record({"hello": session})


def _note_refusal(context: Context, error: Exception) -> None:
    with suppress(BadInput, OSError):
        note_refusal(SiteConfig.read(Path(str(context.node_config["site"]))).ledger, str(context.run_id), error)


def _site_of(context: Context, hello: Hello) -> LocalSite:
    node = context.node_config
    if "site" in node:
        return DeployedSite(Path(str(node["site"])), context.run_config, hello)
    if "partition-id" not in node:
        raise BadInput("A node has no `site` in its node config. Start it with `hedgerow site start`.")
    simulation = Simulation.of(str(node.get("simulation", context.run_id)), context.run_config)
    out = simulation.job.folder(simulation.launch, context.run_id, embedded="simulation" in node)
    return SimulatedSite(simulation, int(node["partition-id"]), hello.sites, out)

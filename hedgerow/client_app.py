"""The ClientApp, which Flower calls at a site with each message.

It finds out which site it is, and has `node/handler.py` answer the message. Whatever goes wrong on the way ends here,
as a line in the site's ledger and a reply that tells the coordinator no more than it may know.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.protocol import AwaitingApproval, Hello
from hedgerow.messages import Parts, from_content, to_record
from hedgerow.node.config import SiteConfig
from hedgerow.node.deployed import DeployedSite, refuse_bundle, refuse_other_app, refuse_other_versions
from hedgerow.node.gate import Gate, empty_reply, error_reply
from hedgerow.node.handler import MessageHandler, choose_run
from hedgerow.node.ledger import Event, Ledger
from hedgerow.node.local import LocalSite
from hedgerow.node.simulated import SimulatedSite, Simulation
from hedgerow.numerics.threads import one_thread
from hedgerow.storage.records import pack, unpack

SESSION = "session"  # in a deployed site's state: the `hello` of its open session, or none once that is closed

app = ClientApp()
logger = logging.getLogger(__name__)


@app.query()
def greet(message: Message, context: Context) -> Message:
    """Answer the first message of a session."""
    return _handle(message, context, MessageHandler.greet)


@app.query("keys")
def agree_key(message: Message, context: Context) -> Message:
    """Answer the round in which the sites agree their common key."""
    return _handle(message, context, MessageHandler.agree_key)


@app.train()
def advance(message: Message, context: Context) -> Message:
    """Answer an ordinary round with the job's next exchanges, or with its result."""
    return _handle(message, context, MessageHandler.advance)


@app.train("fedavg")
def train(message: Message, context: Context) -> Message:
    """Answer a round of Flower's FedAvg or FedProx."""
    config: dict[str, Any] = dict(message.content.config_records["config"])
    arrays = message.content.array_records["arrays"]
    weights = arrays["weights"].numpy() if arrays else None
    number, proximal_mu = config["server-round"], config.get("proximal-mu", 0.0)
    return _handle(message, context, lambda handler: handler.train(weights, number, proximal_mu))


@app.query("close")
def close(message: Message, context: Context) -> Message:
    """Answer the news that a session is over. That needs no approval, since the reply is empty."""
    return _handle(message, context, MessageHandler.close, closing=True)


@app.query("probe")
def probe(message: Message, _: Context) -> Message:
    """Show the coordinator that the site is there."""
    return empty_reply(message)


def answer_as_installed(message: Message, context: Context) -> Message:
    """Answer as a site's own workers do. The message may be of another version, or not Hedgerow's at all."""
    try:
        refuse_other_app(context.node_config)
        return app(message, context)
    except Exception as error:
        _note_refusal(context, error)
        return error_reply(message, error, deployed=True)


def _handle(
    message: Message, context: Context, handle: Callable[[MessageHandler], None], closing: bool = False
) -> Message:
    deployed = "site" in context.node_config
    site, gate, session = None, None, b""
    try:
        parts = from_content(message.content)
        if deployed and not closing:
            refuse_other_versions(_readable_hello(parts), context.node_config)
        hello = _hello_in(parts)
        site = _deployed_site(context, hello) if deployed else _simulated_site(context, hello)
        run = choose_run(site, hello, parts)
        gate = Gate(message, run)
        with one_thread():
            if not closing:
                session = pack(hello)
                refuse_bundle(site, context.node_config, hello)
                gate.authorise()
            handle(MessageHandler(run, gate))
        return gate.reply
    except AwaitingApproval as error:
        return error_reply(message, error, deployed)
    except Exception as error:
        session = b""
        if site is not None and gate is not None:
            with suppress(OSError, ValueError):
                gate.forget_keys()
            with suppress(OSError):
                site.ledger.note(Event.STOPPED, str(error))
        elif deployed:  # such as settings that the site cannot read
            _note_refusal(context, error)
        if not isinstance(error, BadInput | RunFailed | OSError):
            logger.exception("This site failed.")
        elif isinstance(error, OSError) and deployed:  # the coordinator is not told the path
            logger.warning(f"This site failed: {error}")
        return error_reply(message, error, deployed)
    finally:
        if context.node_config.get("installed"):
            context.state[SESSION] = to_record({"hello": session})


def _hello_in(parts: Parts) -> Hello:
    if "hello" in parts and "turn" in parts:  # the site would judge the one, and act on the other
        raise RunFailed("It was sent a greeting and a round in one message.")
    hello: Hello = unpack(parts["hello"]) if "hello" in parts else unpack(parts["turn"]).hello
    return hello


def _readable_hello(parts: Parts) -> Hello | None:
    """Another protocol may have other buffers, other records or other fields."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        return _hello_in(parts)
    return None


def _deployed_site(context: Context, hello: Hello) -> LocalSite:
    return DeployedSite(Path(str(context.node_config["site"])), context.run_config, hello)


def _simulated_site(context: Context, hello: Hello) -> LocalSite:
    node = context.node_config
    if "partition-id" not in node:
        raise BadInput("A node has no `site` in its node config. Start it with `hedgerow site start`.")
    simulation = Simulation.of(str(node.get("simulation", context.run_id)), context.run_config)
    out = simulation.job.folder(simulation.launch, context.run_id, embedded="simulation" in node)
    return SimulatedSite(simulation, int(node["partition-id"]), hello, out, context.state)


def _note_refusal(context: Context, error: Exception) -> None:
    """Write in a deployed site's ledger why it refused a run that it knows only by Flower's number."""
    with suppress(BadInput, OSError):
        config = SiteConfig.read(Path(str(context.node_config["site"])))
        Ledger(config.ledger, str(context.run_id)).note(Event.STOPPED, str(error))

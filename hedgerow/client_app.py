"""The ClientApp: a message comes in, the site's function is replayed, and its next exchange is the reply."""

import logging
from collections.abc import Callable
from contextlib import suppress

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange.protocol import BAD_INPUT, RUN_FAILED
from hedgerow.node.handler import MessageHandler
from hedgerow.numerics.threads import one_thread

app = ClientApp()
logger = logging.getLogger(__name__)


@app.query()
def greet(message: Message, context: Context) -> Message:
    return _reply(message, context, MessageHandler.greet)


@app.train()
def advance(message: Message, context: Context) -> Message:
    return _reply(message, context, MessageHandler.advance)


@app.train("fedavg")
def train(message: Message, context: Context) -> Message:
    return _reply(message, context, MessageHandler.train)


def _reply(message: Message, context: Context, handle: Callable[[MessageHandler], RecordDict]) -> Message:
    visit = None
    try:
        visit = MessageHandler(message.content, context)
        with one_thread():
            return Message(handle(visit), reply_to=message)
    except Exception as error:
        if visit is not None:
            visit.holding.workspace.last_error = error
            with suppress(OSError):
                visit.note(f"stopped: {error}")
        if not isinstance(error, BadInput | RunFailed | OSError) and "workspace" not in context.node_config:
            logger.exception("This site failed.")
        return Message(_error(error, deployed="site" in context.node_config), reply_to=message)


def _error(error: Exception, deployed: bool) -> Error:
    """Any message but our own might quote a cell, so a deployed site keeps it in its ledger."""
    if isinstance(error, BadInput):
        return Error(BAD_INPUT, error.public if deployed else str(error))
    if isinstance(error, RunFailed):
        return Error(RUN_FAILED, str(error))
    if isinstance(error, OSError) and error.strerror:
        return Error(RUN_FAILED, f"{error.strerror}." if deployed else f"{error}.")
    return Error(RUN_FAILED, f"{type(error).__name__}: {'its ledger has the details.' if deployed else error}")

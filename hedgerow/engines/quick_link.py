"""Flower's SuperLink, with a short way through for the calls that carry messages.

A message and its reply take 17 calls. Flower passes each through eight layers of middleware and several threads, which
cost far more than the call's own work. Here those calls go straight to Flower's own authentication and handlers. A
call that finds nothing yet also waits for it, so that callers need not ask again and again. Every other call takes
Flower's way, and the protocol is unchanged, so a stock SuperNode works too.

The command line of `main` has the options of `flower-superlink`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from hedgerow.engines import flower_private as flower

WAIT_SECONDS = 1.0  # at most, since a stock SuperNode sends no reply while it waits
_SERVER_APP = "ServerApp"
Handler = Callable[[], Any]


class ShortWay:
    """The outermost layer of the SuperLink's web app. It serves the calls that carry messages, and passes on the rest.

    All of it runs on the event loop's thread, so nothing can arrive between a look and the wait that follows.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        # By what is awaited: a node's id for its messages, `_SERVER_APP` for replies, or an object's id.
        self._awaited: WeakValueDictionary[Hashable, asyncio.Event] = WeakValueDictionary()
        for_both = {
            "push-object": self._push_object,
            "pull-object": self._pull_object,
            "confirm-message-received": self._confirm,
        }
        self._steps: dict[str, Callable[[Any, Handler], Awaitable[Any]]] = {
            "/v1/runtime/push-messages": self._push_messages,
            "/v1/fleet/pull-messages": self._pull_message,
            "/v1/fleet/push-messages": self._push_reply,
            "/v1/runtime/pull-messages": self._pull_replies,
            **{f"/v1/{side}/{call}": step for call, step in for_both.items() for side in ("fleet", "runtime")},
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST" or scope["path"] not in self._steps:
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        with suppress(ClientDisconnect):
            await request.body()
            response = await flower.http_error_translator(request, self._serve)
            await response(scope, receive, send)

    async def _serve(self, request: Request) -> Response:
        path, translation = request.scope["path"], flower.ProtobufTranslationMiddleware
        translation._check_request_media_type(request)
        asked = translation._parse_request(await request.body(), flower.PROTOBUF_REQUEST_TYPES["POST", path])
        request.state.protobuf_request = asked
        answer = await self._steps[path](asked, _authenticated(request))
        return Response(answer.SerializeToString(), media_type=flower.PROTOBUF_MEDIA_TYPE)

    async def _push_messages(self, asked: Any, handle: Handler) -> Any:
        self._announce(*(message.metadata.dst_node_id for message in asked.messages_list))
        return handle()

    async def _pull_message(self, asked: Any, handle: Handler) -> Any:
        """After a wait the answer is still empty, and the node asks again.

        Flower delivers a message only once, and the node's link may have been cut during the wait.
        """
        answer = handle()
        if not answer.messages_list:
            await self._wait_for(asked.node.node_id)
        return answer

    async def _push_reply(self, _: Any, handle: Handler) -> Any:
        self._announce(_SERVER_APP)
        return handle()

    async def _pull_replies(self, _: Any, handle: Handler) -> Any:
        answer = handle()
        return handle() if not answer.messages_list and await self._wait_for(_SERVER_APP) else answer

    async def _push_object(self, asked: Any, handle: Handler) -> Any:
        self._announce(asked.object_id)
        return handle()

    async def _pull_object(self, asked: Any, handle: Handler) -> Any:
        answer = handle()
        is_on_its_way = answer.object_found and not answer.object_available
        return handle() if is_on_its_way and await self._wait_for(asked.object_id) else answer

    async def _confirm(self, _: Any, handle: Handler) -> Any:
        return handle()

    async def _wait_for(self, news: Hashable) -> bool:
        """Wait until this is announced, and say whether that was in time."""
        event = self._awaited.setdefault(news, asyncio.Event())
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                await event.wait()
        return event.is_set()

    def _announce(self, *news: Hashable) -> None:
        """Wake the calls that wait for these. They go on only when the present call has been handled."""
        for each in news:
            event = self._awaited.pop(each, None)
            if event is not None:
                event.set()


def _authenticated(request: Request) -> Handler:
    """Give Flower's handler for this call, or raise its error if the caller is not who it claims to be."""
    _, _, side, call = request.scope["path"].replace("-", "_").split("/")
    asked, state = request.state.protobuf_request, flower.get_linkstate(request)
    if side == "runtime":
        task = flower.authenticate_task(request, request.headers.get(flower.TASK_TOKEN_HEADER), state)
        return lambda: getattr(flower.runtime_handlers, call)(asked, state, task)
    flower.authenticate_node(request)
    store = [state.object_store] if call in ("pull_messages", "confirm_message_received") else []
    return lambda: getattr(flower.fleet_handlers, call)(asked, state, *store)


def main(*layers: Middleware) -> None:
    """Run the SuperLink until it is stopped, with these further layers in front of Flower's own."""

    def with_short_way() -> list[Middleware]:
        return [Middleware(ShortWay), *layers, *own_layers()]

    own_layers: Callable[[], list[Middleware]] = flower.replace("_get_middleware", with_short_way)
    flower.flower_superlink()

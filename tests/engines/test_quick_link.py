"""The SuperLink's short way answers as Flower's own does, and wakes the calls that wait. No socket is opened."""

import asyncio
from base64 import b64encode
from datetime import UTC, datetime
from importlib import import_module

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from hedgerow.engines import flower_private as flower
from hedgerow.engines import quick_link

pytestmark = [pytest.mark.slow, pytest.mark.privacy]


def signed_by(key):
    constants, now = import_module("flwr.supercore.constant"), datetime.now(UTC).isoformat()
    signature = import_module("flwr.supercore.primitives.asymmetric").sign_message(key, now.encode())
    return {
        constants.FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(flower.public_key_to_bytes(key.public_key())).decode(),
        constants.FLEET_HTTP_SIGNATURE_HEADER: b64encode(signature).decode(),
        import_module("flwr.common.constant").TIMESTAMP_HEADER: now,
    }


def test_each_call_is_refused_or_answered_as_by_flower(monkeypatch):
    main = import_module("flwr.superlink.main")
    monkeypatch.setattr(quick_link, "WAIT_SECONDS", 0)
    stock, layers = main.create_app(), main._get_middleware()
    monkeypatch.setattr(main, "_get_middleware", lambda: [quick_link.Middleware(quick_link.ShortWay), *layers])
    quick = main.create_app()
    quick.state.linkstate_factory = factory = stock.state.linkstate_factory
    own, other = (ec.generate_private_key(ec.SECP384R1()) for _ in range(2))
    node, _ = (factory.state().create_node("", "", flower.public_key_to_bytes(k.public_key()), 0) for k in (own, other))

    async def answer(app, path, headers):
        asked = flower.PROTOBUF_REQUEST_TYPES["POST", path]()
        if hasattr(asked, "node"):
            asked.node.node_id = node
        headers = {"content-type": flower.PROTOBUF_MEDIA_TYPE} | headers
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://link") as client:
            response = await client.post(path, content=asked.SerializeToString(), headers=headers)
        return response.status_code, response.content

    strangers = [{}, signed_by(other), {flower.TASK_TOKEN_HEADER: "made up"}]
    for path in quick_link.ShortWay(None)._steps:
        for headers in [*strangers, signed_by(own), {"content-type": "text/plain"}]:
            found = asyncio.run(answer(quick, path, headers))
            assert found == asyncio.run(answer(stock, path, headers))
            assert headers not in strangers or found[0] == 401
    assert asyncio.run(answer(quick, "/v1/fleet/pull-messages", signed_by(own)))[0] == 200


def test_a_node_is_woken_by_its_own_message_but_not_handed_it_on_the_call_that_waited(monkeypatch):
    monkeypatch.setattr(quick_link, "WAIT_SECONDS", 600)
    way, inbox = quick_link.ShortWay(None), []

    def pull(node):
        asked = flower.fleet_pb2.PullMessagesRequest(node={"node_id": node})
        return way._pull_message(asked, lambda: flower.fleet_pb2.PullMessagesResponse(messages_list=inbox))

    async def play():
        ours, theirs = asyncio.create_task(pull(7)), asyncio.create_task(pull(8))
        await asyncio.sleep(0)
        pushed = flower.fleet_pb2.PushMessagesRequest(messages_list=[{"metadata": {"dst_node_id": 7}}])
        await way._push_messages(pushed, lambda: inbox.extend(pushed.messages_list))
        return len((await ours).messages_list), len((await pull(7)).messages_list), theirs.done()

    assert asyncio.run(asyncio.wait_for(play(), 60)) == (0, 1, False)

"""Real exchanges with providers, which other projects recorded, and two ways to play them."""

import copy
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

from attractor.llm.calls import Request
from attractor.llm.messages import Message
from tests.support.fake import Fault
from tests.support.needs import corpus


def recordings(protocol):
    """By name. An exchange has a `request` and a `response`, each with a `body`."""
    files = sorted((corpus("wire") / protocol).glob("*.json"))
    return {file.stem: json.loads(file.read_text())["exchanges"] for file in files}


def as_reply(exchange):
    """The recorded response, for `fake.queue`."""
    response = exchange["response"]
    body = response["body"] if isinstance(response["body"], str) else json.dumps(response["body"])
    framing = ("content-type", "content-length", "content-encoding", "transfer-encoding")
    headers = {name.lower(): value for name, value in response["headers"].items() if name.lower() not in framing}
    return Fault(response["status"], body, headers, response["content_type"])


async def feed_bytewise(adapter, exchange):
    """The adapter's `Response` to a body that comes a byte at a time. Its error is raised."""
    adapter = copy.copy(adapter)
    adapter._transport = _Drip(as_reply(exchange))
    request = Request(model=adapter.default_model or "model", messages=[Message.user("Hello")])
    return [event async for event in adapter.stream(request)][-1].response


class _Drip:
    """Stands in for the transport, since a socket joins small writes together."""

    def __init__(self, reply):
        self.status, self.headers = reply.status, reply.headers
        self.content_type = reply.content_type.partition(";")[0]
        self.content = SimpleNamespace(iter_any=self._bytes)
        self._body = reply.body.encode()

    @asynccontextmanager
    async def post(self, url, headers, body):
        yield self

    async def _bytes(self):
        for at in range(len(self._body)):
            yield self._body[at : at + 1]

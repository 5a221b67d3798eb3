"""How middleware wraps a call. Both kinds apply to every call, since `complete` is built on `stream`."""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import cast

from attractor.llm.calls import Request, Response
from attractor.llm.errors import StreamError
from attractor.llm.streaming import StreamEvent, StreamEventType, relay, replay

Send = Callable[[Request], AsyncGenerator[StreamEvent]]
StreamMiddleware = Callable[[Request, Send], AsyncGenerator[StreamEvent]]
"""An async generator, which sees and may change every event."""
ResponseMiddleware = Callable[[Request, Callable[[Request], Awaitable[Response]]], Awaitable[Response]]
"""A coroutine function, which sees the request and the response. Events stream past it."""
Middleware = StreamMiddleware | ResponseMiddleware


def chain(middleware: Sequence[Middleware], send: Send) -> Send:
    """The first middleware sees the request first, and the response last."""
    for layer in reversed(middleware):
        send = partial(_through, layer, send)
    return send


def _through(layer: Middleware, send: Send, request: Request) -> AsyncGenerator[StreamEvent]:
    if not (inspect.iscoroutinefunction(layer) or inspect.iscoroutinefunction(type(layer).__call__)):
        return cast("StreamMiddleware", layer)(request, send)

    async def produce(emit: Callable[[StreamEvent], None]) -> None:
        streamed = False

        async def complete(request: Request) -> Response:
            nonlocal streamed
            async with aclosing(send(request)) as events:
                async for event in events:
                    if event.response:
                        return event.response
                    streamed = True
                    emit(event)
            raise StreamError("the stream ended without a response")

        response = await cast("ResponseMiddleware", layer)(request, complete)
        for event in [StreamEvent(StreamEventType.FINISH, response=response)] if streamed else replay(response):
            emit(event)

    return relay(produce)

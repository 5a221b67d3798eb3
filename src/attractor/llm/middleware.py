"""Middleware for logging, counting, caching and rate limiting."""

import asyncio
import hashlib
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence

import msgspec
from msgspec.structs import replace

from attractor.llm.calls import Request, Response, Usage
from attractor.llm.chain import Middleware
from attractor.llm.client import Client
from attractor.llm.errors import SDKError

Complete = Callable[[Request], Awaitable[Response]]


def apply_middleware(client: Client, middleware: Sequence[Middleware]) -> Client:
    """A client that goes through this middleware and then the given client's own. They share connections."""
    layers = [*middleware, *client.middleware]
    return Client(client.providers, client.default_provider, middleware=layers, models=client.models)


class LoggingMiddleware:
    """Logs a line for each call. It never logs what was said."""

    def __init__(self, logger: logging.Logger | None = None, level: int = logging.INFO) -> None:
        self.logger = logger or logging.getLogger("attractor.llm")
        self.level = level

    async def __call__(self, request: Request, complete: Complete) -> Response:
        began, name = time.monotonic(), f"{request.provider}/{request.model}"
        try:
            response = await complete(request)
        except SDKError as error:
            self.logger.warning("%s: %s after %.2fs", name, type(error).__name__, time.monotonic() - began)
            raise
        facts = (response.finish_reason.reason, response.usage.input_tokens, response.usage.output_tokens)
        self.logger.log(self.level, "%s: %s, %d tokens in, %d out, %.2fs", name, *facts, time.monotonic() - began)
        return response


class TokenCountingMiddleware:
    """Adds up the usage of the calls that reached a provider."""

    def __init__(self) -> None:
        self.calls = 0
        self.usage = Usage()

    async def __call__(self, request: Request, complete: Complete) -> Response:
        response = await complete(request)
        if not response.cached:
            self.calls += 1
            self.usage += response.usage
        return response


class CachingMiddleware:
    """Answers a request that it has seen before from memory. Only replies that ended normally are kept."""

    def __init__(self, max_size: int = 100) -> None:
        self.max_size = max_size
        self.hits = 0
        self.misses = 0
        self._responses: OrderedDict[bytes, Response] = OrderedDict()

    async def __call__(self, request: Request, complete: Complete) -> Response:
        key = hashlib.sha256(msgspec.json.encode(replace(request, tags={}))).digest()
        if key in self._responses:
            self.hits += 1
            self._responses.move_to_end(key)
            return self._responses[key]
        self.misses += 1
        response = await complete(request)
        if response.finish_reason.reason in ("stop", "tool_calls"):
            self._responses[key] = replace(response, cached=True)
            if len(self._responses) > self.max_size:
                self._responses.popitem(last=False)
        return response


class RateLimitMiddleware:
    """Spaces requests evenly, after a first burst."""

    def __init__(self, requests_per_minute: float = 60, burst: int = 1) -> None:
        if requests_per_minute <= 0 or burst < 1:
            raise ValueError("requests_per_minute must be above 0, and burst at least 1")
        self._gap = 60 / requests_per_minute
        self._credit = (burst - 1) * self._gap
        self._next = float("-inf")

    async def __call__(self, request: Request, complete: Complete) -> Response:
        now = time.monotonic()
        turn = max(self._next, now - self._credit)
        self._next = turn + self._gap
        await asyncio.sleep(turn - now)
        return await complete(request)

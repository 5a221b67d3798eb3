"""The one HTTP transport. Its failures leave as the library's own errors."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Mapping
from functools import cache
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.http import HttpProcessingError

from attractor.llm.errors import ConfigurationError, NetworkError, RequestTimeoutError, SDKError, StreamError

_FAILURES = (aiohttp.ClientError, HttpProcessingError, TimeoutError)

_Owner = tuple["Transport", asyncio.AbstractEventLoop]
_sessions: dict[_Owner, tuple[aiohttp.ClientSession, AsyncGenerator[None]]] = {}
"""Kept here so that a session is never collected while it is open."""


class Transport:
    def __init__(self, provider: str, *, connect: float, silence: float, total: float | None) -> None:
        self._provider = provider
        self._timeout = aiohttp.ClientTimeout(total=total, connect=connect, sock_read=silence)
        self._first_byte = connect + silence

    def post(self, url: str, headers: Mapping[str, str], body: bytes) -> "_Exchange":
        """A context for the reply. Leaving before its end closes the connection, which stops the model."""
        return _Exchange(self._provider, self._send(url, headers, body))

    async def _send(self, url: str, headers: Mapping[str, str], body: bytes) -> aiohttp.ClientResponse:
        """Sent once only, even if the connection proves stale: a second try may be billed, so the caller makes it."""
        session = await self._session()
        try:
            # aiohttp times silence only once the request is sent, and a server may never read it.
            async with asyncio.timeout(self._first_byte):
                # A redirect is not followed: it would carry the key to another host.
                return await session.post(url, headers=headers, data=body, proxy=_proxy(url), allow_redirects=False)
        except (*_FAILURES, ValueError) as error:
            failure = _translated(self._provider, error)
        # Raised out here to be chained to nothing, since aiohttp's errors carry the request's URL and headers.
        raise failure

    async def _session(self) -> aiohttp.ClientSession:
        owner = (self, asyncio.get_running_loop())
        if owner not in _sessions:
            session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0), timeout=self._timeout, cookie_jar=aiohttp.DummyCookieJar()
            )
            _sessions[owner] = (session, closer := _closer(owner))
            await anext(closer)
        return _sessions[owner][0]

    async def close(self) -> None:
        if kept := _sessions.get((self, asyncio.get_running_loop())):
            await kept[1].aclose()


async def _closer(owner: _Owner) -> AsyncGenerator[None]:
    """A loop closes its generators when it ends, and so closes the session of a client that nobody closed."""
    try:
        yield
    finally:
        await _sessions.pop(owner)[0].close()


class _Exchange:
    """Not a generator, which an ending loop could close before the abandoned stream that is using it."""

    def __init__(self, provider: str, sending: Awaitable[aiohttp.ClientResponse]) -> None:
        self._provider = provider
        self._sending = sending

    async def __aenter__(self) -> aiohttp.ClientResponse:
        self._reply = await self._sending
        self._watch()
        return self._reply

    def _watch(self) -> None:
        """On a malformed chunk aiohttp stops its silence timer and tells no reader, who would wait for ever."""
        self._timer = asyncio.get_running_loop().call_later(0.5, self._watch)
        protocol = connection.protocol if (connection := self._reply.connection) else None
        if protocol is not None and isinstance(error := protocol.exception(), HttpProcessingError):
            self._reply.content.set_exception(error)

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._timer.cancel()
        self._reply.release()
        if isinstance(error, _FAILURES):
            raise _translated(self._provider, error) from None


def _translated(provider: str, error: Exception) -> SDKError:
    match error:
        case aiohttp.ClientConnectorError():
            return NetworkError(f"cannot reach {provider}: {error}")
        case aiohttp.ConnectionTimeoutError():
            return NetworkError(f"cannot reach {provider}: connecting took too long")
        case aiohttp.ClientHttpProxyError():
            return NetworkError(f"cannot reach {provider}: the proxy answered with HTTP {error.status}")
        case TimeoutError():
            return RequestTimeoutError(f"{provider} did not answer in time")
        case aiohttp.InvalidURL() | aiohttp.NonHttpUrlClientError():
            return ConfigurationError(f"the base URL for {provider}, or its proxy, is not an http(s) URL")
        case ValueError():
            return ConfigurationError(
                f"cannot write a request to {provider}: look for a line break in its key or headers,"
                " a malformed base URL, or a login in the base URL as well as a key"
            )
        case _:
            return StreamError(f"the reply from {provider} broke off ({type(error).__name__})")


@cache
def _proxy(url: str) -> str | None:
    """Looked up once. aiohttp's `trust_env` would use a thread for each request, and send logins from .netrc."""
    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    return None if proxy is None or proxy_bypass(parts.netloc.rpartition("@")[2]) else proxy

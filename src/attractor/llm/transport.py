"""The one HTTP transport. Its failures leave as the library's own errors."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from attractor.llm.errors import ConfigurationError, NetworkError, RequestTimeoutError, StreamError


class Transport:
    def __init__(self, provider: str, *, connect: float, silence: float, total: float | None) -> None:
        self._provider = provider
        self._timeout = aiohttp.ClientTimeout(total=total, sock_connect=connect, sock_read=silence)
        self._sessions: dict[asyncio.AbstractEventLoop, aiohttp.ClientSession] = {}

    @asynccontextmanager
    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> AsyncGenerator[aiohttp.ClientResponse]:
        """Leaving before the reply's end closes the connection, which stops the model."""
        provider = self._provider
        try:
            # A redirect is not followed: it would carry the key to another host.
            async with self._session().post(
                url, headers=headers, data=body, proxy=_proxy(url), allow_redirects=False
            ) as reply:
                yield reply
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError) as error:
            raise ConfigurationError(f"the base URL for {provider} is not an http(s) URL") from error
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise NetworkError(f"cannot reach {provider}: {error}") from error
        except TimeoutError as error:
            raise RequestTimeoutError(f"{provider} did not answer in time") from error
        except aiohttp.ClientError as error:
            # The error is not chained or quoted, since some carry the request's headers.
            raise StreamError(f"the reply from {provider} broke off ({type(error).__name__})") from None

    def _session(self) -> aiohttp.ClientSession:
        loop = asyncio.get_running_loop()
        if loop not in self._sessions:
            self._sessions[loop] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=self._timeout,
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._sessions[loop]

    async def close(self) -> None:
        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.close()


@cache
def _proxy(url: str) -> str | None:
    """Looked up once. aiohttp's `trust_env` would use a thread for each request, and send logins from .netrc."""
    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    return None if proxy is None or proxy_bypass(parts.netloc) else proxy

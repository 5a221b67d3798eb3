"""Whoever gets past here can run shell commands. Faults become `{error}` on the way back out."""

import hmac
import logging
from collections.abc import Collection
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler, Middleware

from attractor.errors import AttractorError
from attractor.graph.source import PipelineError
from attractor.journal.store import StoreError
from attractor.runs.drawing import CannotDraw
from attractor.runs.history import UnknownStage
from attractor.runs.home import UnknownQuestion, UnknownRun
from attractor.runs.locks import Busy
from attractor.runs.manage import Ended
from attractor.server.routes import reply
from attractor.server.service import Conflict, Forbidden, Full
from attractor.server.shapes import Failure

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_OPEN = ("/", "/page", "/health")
"""Routes that tell nothing of any run."""
_STATUSES: dict[type, int] = {
    Forbidden: 403,
    UnknownRun: 404,
    UnknownQuestion: 404,
    UnknownStage: 404,
    CannotDraw: 406,
    Busy: 409,
    Conflict: 409,
    Ended: 409,
    Full: 429,
    StoreError: 503,
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_log = logging.getLogger("attractor")


def guard(token: str, hosts: Collection[str]) -> Middleware:
    """`hosts` are the names, besides loopback's and the address that was connected to, that a client may use."""
    expected, names = f"bearer {token}".encode(), {*_LOOPBACK, *map(str.lower, hosts)}

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            _check_origin(request, names)
            resource = request.match_info.route.resource
            if not ((resource and resource.canonical in _OPEN) or hmac.compare_digest(_credentials(request), expected)):
                refusal = reply(Failure("give the server's token, in the header `Authorization: Bearer TOKEN`"), 401)
                refusal.headers["WWW-Authenticate"] = "Bearer"
                return refusal
            return await handler(request)
        except PipelineError as error:
            return reply(Failure(str(error), error.diagnostics), 400)
        except AttractorError as error:
            return reply(Failure(_as_text(error)), next((n for k, n in _STATUSES.items() if isinstance(error, k)), 400))
        except web.HTTPError as error:
            refusal = reply(Failure(error.text or error.reason), error.status)
            refusal.headers.update({name: value for name, value in error.headers.items() if name == "Allow"})
            return refusal
        except ConnectionError:
            return web.Response(status=400)  # The client has gone.
        except Exception as error:
            _log.exception("%s %r failed", request.method, request.path)
            return reply(Failure(f"the server failed ({type(error).__name__}); its log says more"), 500)

    return middleware


def is_our_fault(entry: logging.LogRecord) -> bool:
    """A request that is not HTTP gets its 400. In the log it would be a traceback, and might quote the token."""
    return not (entry.exc_info and isinstance(entry.exc_info[1], HttpProcessingError))


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _as_text(error: Exception) -> str:
    return str(error).encode(errors="replace").decode()


def _credentials(request: web.Request) -> bytes:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return f"{scheme.lower()} {token.strip()}".encode(errors="replace")


def _check_origin(request: web.Request, names: Collection[str]) -> None:
    host, origin = request.headers.get("Host", "").lower(), request.headers.get("Origin")
    try:
        name = urlsplit(f"//{host}").hostname
    except ValueError:
        name = None
    if name not in names and name != (request.get_extra_info("sockname") or [""])[0]:
        raise Forbidden(f"this server does not go by the name {host!r}; to let it, serve with --allow-host")
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        raise Forbidden("requests from another site's pages are refused")

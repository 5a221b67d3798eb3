"""Puts the server together."""

import gc
import resource
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib import import_module
from pathlib import Path

from aiohttp import web
from aiohttp.log import server_logger
from msgspec import Struct
from msgspec.structs import replace

from attractor.errors import AttractorError
from attractor.journal.records import Remote
from attractor.llm.prices import price_of
from attractor.runs.loading import only_passing
from attractor.runs.queues import FleetQueue
from attractor.runs.runner import Runner
from attractor.runs.settings import Options
from attractor.server.api import route
from attractor.server.guard import add_headers, guard, is_our_fault
from attractor.server.routes import SERVICE
from attractor.server.service import Service
from attractor.server.stream import Audience
from attractor.server.workers import Workers

MOST_BODY_BYTES = 2 * 1024 * 1024

_PAGE = Path(__file__).with_name("page")


class Setup(Struct, kw_only=True):
    token: str
    host: str
    port: int
    allowed_hosts: Sequence[str]
    allowed_env: Sequence[str]
    workdir: Path
    max_concurrent: int
    max_queued: int
    remote: Remote | None
    """With it, new runs go to the fleet."""


@asynccontextmanager
async def serving(setup: Setup, options: Options, fleet: FleetQueue) -> AsyncGenerator[int]:
    """Gives the port that it listens on. `options` are for every run that it starts."""
    if not (workdir := setup.workdir.resolve()).is_dir():
        raise AttractorError(f"the workdir {setup.workdir} is not a folder; create it first")
    _allow_open_files()
    _avoid_stalls()
    server_logger.addFilter(is_our_fault)
    audience = Audience()
    is_confined = any(map(options.get, ("sandbox", "docker", "docker_image")))
    rules = [only_passing(setup.allowed_env)] if is_confined else []
    remote = replace(setup.remote, allowed_env=tuple(setup.allowed_env)) if setup.remote and rules else setup.remote
    async with Runner(observers=[audience.observe], rules=rules) as worker, AsyncExitStack() as stack:
        workers = Workers(f"server in {workdir}", worker, setup.max_concurrent, options.get("on_stop"))
        front = Runner(home=worker.home, client=worker.client, rules=rules, queue=workers, fleet=fleet)
        app = _application(Service(front, audience, workdir, options, setup.max_queued, remote), setup)
        server = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        await server.setup()
        stack.push_async_callback(server.cleanup)
        try:
            await web.TCPSite(server, setup.host, setup.port, backlog=1024).start()
        except (OSError, UnicodeError) as error:
            raise AttractorError(
                f"cannot listen on {setup.host}:{setup.port} ({error}); give another --port or --host"
            ) from error
        stack.callback(setattr, audience, "is_closing", True)
        await stack.enter_async_context(workers.at_work())
        yield server.addresses[0][1]


def _application(service: Service, setup: Setup) -> web.Application:
    async def index(_: web.Request) -> web.FileResponse:
        return web.FileResponse(_PAGE / "index.html")

    middlewares = [guard(setup.token, [setup.host, *setup.allowed_hosts])]
    app = web.Application(middlewares=middlewares, client_max_size=MOST_BODY_BYTES)
    app[SERVICE] = service
    app.on_response_prepare.append(add_headers)
    app.add_routes([web.get("/", index), web.static("/page", _PAGE)])
    app.add_routes(web.RouteDef(each.method, each.path, each.handle, {}) for each in route)
    return app


def _avoid_stalls() -> None:
    """Load now what the first agent would. Make full collections rare: at 500 runs, one takes a quarter of a second."""
    import_module("attractor.engine.agent_backend")
    price_of("anthropic", "")
    gc.freeze()
    gc.set_threshold(2000, 10, 50)


def _allow_open_files() -> None:
    """A run holds two locks and a connection, and its client another. The usual limit is 1,024, or 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else min(10_240, hard)), hard))

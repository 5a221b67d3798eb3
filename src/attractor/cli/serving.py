"""The commands that stay up: the server, and a fleet's worker."""

import asyncio
import logging
import secrets
import signal
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from attractor.cli.options import CONFINING, FLEET, SETTINGS, number_option, remote_from, with_options
from attractor.cli.output import say
from attractor.fleet.queue import Fleet


@click.command()
@click.option("--host", metavar="H", default="127.0.0.1", show_default=True, help="The address to listen on.")
@number_option(
    "--port", metavar="N", type=click.IntRange(0, 65535), default=8080, show_default=True, help="0 takes a free one."
)
@click.option(
    "--token",
    metavar="T",
    envvar="ATTRACTOR_TOKEN",
    help="What clients must send. Also read from ATTRACTOR_TOKEN.  [default: a new one]",
)
@click.option("--allow-host", "allowed_hosts", metavar="NAME", multiple=True, help="Another name that clients use.")
@click.option(
    "--allow-env", "allowed_env", metavar="NAME", multiple=True, help="A variable that confined commands may ask for."
)
@click.option(
    "-w",
    "--workdir",
    metavar="DIR",
    default=".",
    type=click.Path(path_type=Path),
    help="Each run gets a worktree of it, or outside git a folder in it.  [default: here]",
)
@number_option(
    "--max-concurrent",
    metavar="N",
    type=click.IntRange(1, 10_000),
    default=8,
    show_default=True,
    help="Runs at work at once.",
)
@number_option(
    "--max-queued",
    metavar="N",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    help="Runs that may wait their turn.",
)
@with_options(*SETTINGS, *CONFINING, *FLEET)
def serve(token: str | None, **given: Any) -> None:
    """Serve a web page and an HTTP API, to start, watch and steer runs.

    Whoever has the token can run shell commands as you. The limits given here are the most that a request can ask for.
    """
    from attractor.server.app import Setup, serving

    if token and not (token.isascii() and token.isprintable() and " " not in token):
        raise click.BadParameter("use ASCII letters, digits and marks, with no spaces", param_hint="--token")
    if not given["host"]:  # An unset shell variable must not open it to the network.
        raise click.BadParameter("give an address, such as 127.0.0.1", param_hint="--host")
    given["remote"] = remote_from(given)
    own = {name: given.pop(name) for name in Setup.__struct_fields__ if name != "token"}
    setup = Setup(token=token or secrets.token_urlsafe(24), **own)

    async def until_stopped() -> None:
        stopped, fleet = _on_a_signal(), Fleet()
        if setup.remote:
            await fleet.connect()
        async with serving(setup, given, fleet) as port:  # pyright: ignore[reportArgumentType]
            host = f"[{setup.host}]" if ":" in setup.host else setup.host
            # A token that was given may be a lasting one, and must stay out of logs.
            say(f"http://{host}:{port}/" + ("" if token else f"#token={quote(setup.token)}"))
            say("Serving. Ctrl-C stops it, and its runs carry on at the next start.", "dim", err=True)
            await stopped.wait()

    asyncio.run(until_stopped())


@click.command()
@number_option(
    "--max-concurrent",
    metavar="N",
    type=click.IntRange(1, 1000),
    default=4,
    show_default=True,
    help="Runs at work at once.",
)
@number_option(
    "--drain-seconds",
    metavar="S",
    type=click.FloatRange(0, 86_400),
    default=60,
    show_default=True,
    help="How long calls in flight have to finish, once it is told to stop.",
)
@click.option("--on-stop", metavar="COMMAND", help="Run this when a run pauses or ends.")
def worker(max_concurrent: int, drain_seconds: float, on_stop: str | None) -> None:
    """Work on a fleet's runs. SIGTERM or Ctrl-C hands them on to other workers.

    It needs ATTRACTOR_DATABASE_URL, TEMPORAL_ADDRESS, keys for the models, and git access to the runs' repositories.
    """
    from attractor.runs.home import Home

    async def until_stopped() -> None:
        home, fleet = Home(), Fleet()
        home.shared_store()
        await fleet.connect()

        from attractor.fleet.worker import Worker

        await Worker(home, fleet, _on_a_signal(), on_stop).work(max_concurrent, drain_seconds)

    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.WARNING)
    logging.getLogger("attractor").setLevel(logging.INFO)
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)  # It would repeat our own line, with a traceback.
    logging.getLogger("temporalio.worker").setLevel(logging.ERROR)
    asyncio.run(until_stopped())


def _on_a_signal() -> asyncio.Event:
    event = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, event.set)
    return event

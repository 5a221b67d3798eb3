"""The command that starts the server."""

import asyncio
import secrets
import signal
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from attractor.cli.options import CONFINING, SETTINGS, with_options
from attractor.cli.output import say


@click.command()
@click.option("--host", metavar="H", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", metavar="N", type=click.IntRange(0, 65535), default=8080, show_default=True, help="0 takes a free one."
)
@click.option("--token", metavar="T", envvar="ATTRACTOR_TOKEN", help="Or ATTRACTOR_TOKEN.  [default: a new one]")
@click.option("--allow-host", "allowed_hosts", metavar="NAME", multiple=True, help="Another name that clients use.")
@click.option("--allow-env", "allowed_env", metavar="NAME", multiple=True, help="Let confined commands ask for it.")
@click.option(
    "-w",
    "--workdir",
    metavar="DIR",
    default=".",
    type=click.Path(path_type=Path),
    help="Each run gets a worktree of it, or outside git a folder in it.  [default: here]",
)
@click.option(
    "--max-concurrent",
    metavar="N",
    type=click.IntRange(1, 10_000),
    default=8,
    show_default=True,
    help="Runs at work at once.",
)
@click.option(
    "--max-queued",
    metavar="N",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    help="Runs that may wait their turn.",
)
@with_options(*SETTINGS, *CONFINING)
def serve(token: str | None, **given: Any) -> None:
    """Serve an HTTP API, and a web page on which to start, watch and steer runs.

    Whoever has the token can run shell commands as you. The limits given here are the most that a request can ask for.
    """
    from attractor.server.app import Setup, serving

    if token and not (token.isascii() and token.isprintable() and " " not in token):
        raise click.BadParameter("use ASCII letters, digits and marks, with no spaces", param_hint="--token")
    if not given["host"]:  # An unset shell variable must not open it to the network.
        raise click.BadParameter("give an address, such as 127.0.0.1", param_hint="--host")
    own = {name: given.pop(name) for name in Setup.__struct_fields__ if name != "token"}
    setup = Setup(token=token or secrets.token_urlsafe(24), **own)

    async def until_stopped() -> None:
        stopped = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        async with serving(setup, given) as port:  # pyright: ignore[reportArgumentType]
            host = f"[{setup.host}]" if ":" in setup.host else setup.host
            # A token that was given may be a lasting one, and must stay out of logs.
            say(f"http://{host}:{port}/" + ("" if token else f"#token={quote(setup.token)}"))
            say("Serving. Ctrl-C stops it, and its runs carry on at the next start.", "dim", err=True)
            await stopped.wait()

    asyncio.run(until_stopped())

"""Writing to the terminal. Text from a model or a command must not be able to steer it."""

import os
import re
import shutil
import sys
from typing import TextIO

import click

_CONTROL = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # Whole sequences, so that they leave no litter.
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def inert(text: str) -> str:
    return _CONTROL.sub("", text)


def say(text: str = "", colour: str | None = None, *, err: bool = False, newline: bool = True) -> None:
    """`colour` is one of click's, or `dim`."""
    text = inert(text)
    if colour and not os.environ.get("NO_COLOR"):
        text = click.style(text, dim=True) if colour == "dim" else click.style(text, fg=colour)
    try:
        click.echo(text, err=err, nl=newline)
    except OSError:
        if not err:
            raise
        abandon(sys.stderr)


def abandon(stream: TextIO) -> None:
    """Send a stream that nobody reads to nowhere, or Python's last flush of it would change the exit code."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def say_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def table(rows: list[tuple[str, ...]], indent: str = "") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def cropped(text: str) -> str:
    """On a terminal, each line is cut to fit, since a table whose rows wrap cannot be read."""
    if not sys.stdout.isatty():
        return text
    width = shutil.get_terminal_size().columns
    return "\n".join(line if len(line) <= width else line[: width - 1] + "…" for line in text.split("\n"))

"""Commands that look at runs and manage them, from any terminal."""

import asyncio
import re
import sys
import time
from typing import get_args

import click

from attractor.cli import completion
from attractor.cli.narration import Chronicler
from attractor.cli.options import number_option, run_argument
from attractor.cli.output import cropped, inert, json_option, one_line, say, say_json, table
from attractor.cli.summary import print_report
from attractor.errors import AttractorError
from attractor.journal.records import Record, Status
from attractor.runs.history import json_line
from attractor.runs.manage import Manager
from attractor.wording import count, money

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.option(
    "--status",
    "statuses",
    metavar="S",
    multiple=True,
    type=click.Choice(get_args(Status)),
    help=f"Only these: {', '.join(get_args(Status))}. May be repeated.",
)
@number_option(
    "-n", "--limit", metavar="N", type=click.IntRange(0, 10**9), default=50, help="How many; 0 for all.  [default: 50]"
)
@json_option
def runs(statuses: tuple[Status, ...], limit: int, as_json: bool) -> None:
    """List runs, newest first."""
    found = Manager().runs(statuses=statuses, limit=limit + 1 if limit else None)
    shown = found[: limit or None]
    rows = [
        (run.id, run.status, _date(run.created), money(run.cost_usd), _cell(run.name, 30), _cell(run.workdir, 200))
        for run in shown
    ]
    if as_json:
        say_json(shown)
    elif rows:
        say(cropped(table([("ID", "STATUS", "STARTED", "COST", "PIPELINE", "WORKDIR"), *rows])))
    else:
        say(f"No run is {' or '.join(statuses)}." if statuses else "No runs yet. Try: attractor demo", err=True)
    if len(found) > len(shown):
        say("There are more; --limit 0 lists them all.", "dim", err=True)


def _date(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def _cell(text: str, width: int) -> str:
    return one_line(inert(text), width)


@click.command()
@run_argument
@json_option
def show(run_id: str, as_json: bool) -> None:
    """Show how a run stands, and what it has cost. ID may be the start of an id, or `last`."""
    print_report(Manager().report(run_id), as_json, in_full=True)


@click.command()
@run_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the run stops.")
@click.option("--stage", metavar="STAGE", shell_complete=completion.stages, help="Only the visits to this stage.")
@click.option("--json", "as_json", is_flag=True, help="Print one record a line, with its number as `seq`.")
def logs(run_id: str, follow: bool, stage: str | None, as_json: bool) -> None:
    """Print a run's prompts, replies, tool calls and output."""
    if follow and stage is not None:
        raise click.UsageError("give --follow or --stage, not both")
    history, chronicler = Manager().history(run_id), Chronicler()

    def tell(number: int, record: Record) -> None:
        if as_json:
            sys.stdout.buffer.write(f"{json_line(number, record)}\n".encode())
        else:
            for line in chronicler.lines(record):
                say(*line)

    async def keep_up() -> None:
        async for number, record in history.follow():
            tell(number, record)
            sys.stdout.flush()

    if follow:
        asyncio.run(keep_up())
    else:
        for number, record in history.records() if stage is None else history.transcript(stage):
            tell(number, record)
        sys.stdout.flush()
    if not as_json and chronicler.is_running and history.home.report(history.id).status == "interrupted":
        say(f"interrupted: its process has died\nto continue: attractor resume {history.id}", "yellow", err=True)


@click.command()
@run_argument
@click.argument("stage", required=False, shell_complete=completion.stages)
@number_option("--visit", metavar="N", type=click.IntRange(1), help="Which visit to STAGE.  [default: the last]")
@click.option("--stat", is_flag=True, help="Only list the files, and how much each changed.")
def diff(run_id: str, stage: str | None, visit: int | None, stat: bool) -> None:
    """Print what a run, or one of its stages, changed. Piped, it is a patch for `git apply`."""
    if visit and stage is None:
        raise click.UsageError("--visit needs a STAGE")
    history = Manager().history(run_id)
    patch = history.diff(stage, visit=visit, stat=stat)
    if stage is not None and not visit and (visits := len(history.changes(stage))) > 1:
        say(f"The last of {visits:,} visits to `{stage}`; --visit N shows another.", "dim", err=True)
    if not patch:
        say("No files changed.", err=True)
    elif stat or sys.stdout.isatty():
        for line in patch.decode(errors="replace").removesuffix("\n").split("\n"):
            say(line, _DIFF_COLOURS.get(line[:1]))
    else:
        click.echo(patch, nl=False)


@click.command()
@run_argument
@click.argument("text")
def steer(run_id: str, text: str) -> None:
    """Give a message to a run's agent. It comes after the current tool calls, or else in the next LLM stage."""
    manager = Manager()
    run = manager.home.find(run_id)
    if asyncio.run(manager.steer(run, text)):
        say(f"The run {run} has the message.")
    else:
        say(f"The message waits for the run {run} to go on.")


@click.command()
@run_argument
@json_option
def cancel(run_id: str, as_json: bool) -> None:
    """End a run for good, and wait until it has stopped. Its changes to files stay."""
    print_report(asyncio.run(Manager().cancel(run_id)), as_json)


def _age(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text)):
        raise click.BadParameter(f"{text!r} is not a number and one of s, m, h, d or w, such as 30d")
    return float(found[1]) * _SECONDS[found[2]]


@click.command()
@click.argument("names", metavar="[ID]...", nargs=-1, shell_complete=completion.run_ids)
@click.option("--older-than", "age", metavar="AGE", callback=_age, help="Runs that ended this long ago, such as 30d.")
@click.option("--resumable", is_flag=True, help="With --older-than, also paused and interrupted runs.")
def rm(names: tuple[str, ...], age: float | None, resumable: bool) -> None:
    """Remove runs, with their snapshots and worktrees. Your files, a review branch and a --logs-dir stay."""
    if bool(names) == (age is not None):
        raise click.UsageError("give either IDs or --older-than")
    manager, failures = Manager(), list[Exception]()
    chosen = [] if age is None else manager.older_than(age, resumable=resumable)
    for name in names:  # All are found first: a removal changes what `last` or a prefix means.
        try:
            chosen.append(manager.home.find(name))
        except AttractorError as error:
            failures.append(error)
    for run in dict.fromkeys(chosen):
        try:
            say(f"Removed {manager.remove(run)}")
        except (AttractorError, OSError) as error:
            failures.append(error)
    if age is not None and not resumable and (kept := {*manager.older_than(age, resumable=True)} - {*chosen}):
        say(f"Kept {count(len(kept), 'old run')} that could be resumed; --resumable removes those too.", err=True)
    elif not (chosen or names):
        say("No run is that old.", err=True)
    for failure in failures:
        say(f"error: {failure}", err=True)
    if failures:
        raise click.exceptions.Exit(2)

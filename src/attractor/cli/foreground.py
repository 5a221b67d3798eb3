"""A run in the foreground: progress, signals, the report and the exit code."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from functools import partial

import click

from attractor.cli.interviewer import ConsoleInterviewer
from attractor.cli.narration import Narrator
from attractor.cli.output import abandon, say
from attractor.cli.progress import Progress
from attractor.cli.summary import print_answer, print_report
from attractor.fleet.queue import Fleet
from attractor.journal.records import RunQueued
from attractor.journal.store import StoreError
from attractor.runs.history import History
from attractor.runs.report import Report
from attractor.runs.runner import Observer, Runner

EXIT_CODES = {"completed": 0, "failed": 1, "cancelled": 1, "paused": 3, "interrupted": 130}


def attend(
    action: Callable[[Runner], Awaitable[Report]],
    *,
    as_json: bool,
    verbose: bool,
    answer_only: bool = False,
    detach: bool = False,
) -> int:
    """Do what takes a run, report on the run, and give the exit code."""
    report = asyncio.run(_attend(action if detach else partial(_through_the_fleet, action, as_json, verbose), verbose))
    if not as_json:
        say(err=True)
    elif report.next_command and report.status != "pending":
        say(f"{report.status}: {report.error or 'by a signal'}\nto continue: {report.next_command}", err=True)
    try:
        if answer_only and not as_json:
            print_answer(report)
        else:
            print_report(report, as_json)
    except BrokenPipeError:
        abandon(sys.stdout)
    return EXIT_CODES.get(report.status, 0)


async def _through_the_fleet(
    action: Callable[[Runner], Awaitable[Report]], as_json: bool, verbose: bool, runner: Runner
) -> Report:
    """A run that has gone to the fleet is followed until it stops, as if it ran here."""
    if (report := await action(runner)).status != "pending" or not runner.home.created(run := report.id).remote:
        return report
    say(f"{report.name}: run {run} is queued for the fleet. Ctrl-C stops watching it, and leaves it going.", err=True)
    history, narrator = History(runner.home, run), Narrator(verbose)
    queued = max(number for number, record in history.records() if isinstance(record, RunQueued))
    try:
        async for number, record in history.follow():
            for line in narrator.lines(record):
                if number > queued:
                    say(*line, err=True)
    except asyncio.CancelledError:
        say(f"\nThe run goes on without you. To end it: attractor cancel {run}", err=True)
        print_report(runner.home.report(run), as_json)
        raise
    return runner.home.report(run)


async def _attend(action: Callable[[Runner], Awaitable[Report]], verbose: bool) -> Report:
    views: list[Progress] = []
    console = ConsoleInterviewer(lambda: views[-1].held())
    observers: list[Observer] = [lambda run: views.append(Progress(run, verbose))]
    async with Runner(interviewer=console, observers=observers, fleet=Fleet()) as runner:
        work = asyncio.ensure_future(action(runner))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, lambda: work.cancelling() or work.cancel())
        try:
            return await work
        except asyncio.CancelledError:
            if not views:
                raise click.exceptions.Exit(130) from None
            return runner.home.report(views[-1].state.created.id)
        except StoreError as error:
            if not views or not runner.home.store.has(run := views[-1].state.created.id):
                raise
            say(f"error: {error}\nto continue: attractor resume {run}", err=True)
            raise click.exceptions.Exit(130) from None
        finally:
            for view in views:
                view.stop()

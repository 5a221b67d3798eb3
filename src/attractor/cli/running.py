"""Commands that start or continue a run."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from attractor.cli import completion
from attractor.cli.foreground import attend
from attractor.cli.options import (
    CONFINING,
    FLEET,
    SETTINGS,
    SHOWING,
    STARTING,
    number_option,
    pairs,
    remote_from,
    run_argument,
    with_options,
)
from attractor.cli.output import say
from attractor.runs.creation import one_task


@click.command()
@click.argument("file", type=click.Path(readable=False))
@click.option("--goal", metavar="TEXT", help="In place of the pipeline's goal.")
@click.option(
    "--var", "variables", metavar="K=V", multiple=True, callback=pairs, help="Set the value $K. May be repeated."
)
@click.option("--dry-run", is_flag=True, help="Only show what would be run.")
@click.option("--detach", is_flag=True, help="With --fleet: return as soon as the run is queued.")
@with_options(*STARTING, *CONFINING, *SETTINGS, *FLEET, *SHOWING)
def run(file: str, dry_run: bool, detach: bool, as_json: bool, verbose: bool, **options: Any) -> None:
    """Run a pipeline.

    Exits with 0 if it completed, 1 if it failed, 2 if it was refused, 3 if it paused and 130 if interrupted.
    """
    if not (remote := remote_from(options)) and detach:
        raise click.UsageError("--detach needs --fleet")
    if dry_run:
        from attractor.cli.dry_run import show

        sys.exit(show(file, as_json, options))
    sys.exit(
        attend(
            lambda runner: runner.run(file, remote=remote, **options), as_json=as_json, verbose=verbose, detach=detach
        )
    )


@click.command()
@run_argument
@with_options(*SETTINGS, *SHOWING)
def resume(run_id: str, as_json: bool, verbose: bool, **changes: Any) -> None:
    """Carry on a run that paused or was interrupted. Nothing that had finished is done again.

    An option that you leave out stays as the run had it. Limits count from the start of the run.
    """
    sys.exit(attend(lambda runner: runner.resume(run_id, **changes), as_json=as_json, verbose=verbose))


@click.command()
@run_argument
@click.argument("text", shell_complete=completion.choices)
@click.option("--question", metavar="QID", help="Which question, if several are open.")
@with_options(*SHOWING)
def answer(run_id: str, text: str, question: str | None, as_json: bool, verbose: bool) -> None:
    """Answer a run's question with a choice's key or label. Feedback goes after a colon: "Fix: add a test".

    If no process has the run, it is carried on here.
    """
    sys.exit(attend(lambda runner: runner.answer(run_id, text, question), as_json=as_json, verbose=verbose))


@click.command()
@run_argument
@click.option(
    "--from",
    "stage",
    metavar="STAGE",
    required=True,
    shell_complete=completion.stages,
    help="Its last visit; STAGE#2 is its second.",
)
@click.option("--pipeline", metavar="FILE", type=click.Path(), help="An edited pipeline to go on with.")
@click.option("--run-id", "new_id", metavar="ID", help="Name the new run.")
@with_options(*SETTINGS, *SHOWING)
def fork(run_id: str, as_json: bool, verbose: bool, **options: Any) -> None:
    """Start a new run from a stage of an old one.

    It has the context and files of that moment, in a worktree of its own, and pays nothing for the earlier stages.
    An option that you leave out stays as the old run had it.
    """
    sys.exit(attend(lambda runner: runner.fork(run_id, **options), as_json=as_json, verbose=verbose))


@click.command()
@click.argument("prompt")
@click.option("--allowed-tools", metavar="RULES", default="", help="Such as Read,Grep,Bash(git:*).")
@click.option("--mcp", "mcp_servers", metavar="NAMES", default="", help="MCP servers from your config file.")
@number_option("--max-turns", metavar="N", type=click.IntRange(0), default=0, help="Fail after this many replies.")
@with_options(*STARTING, *CONFINING, *SETTINGS, *SHOWING)
def agent(prompt: str, as_json: bool, verbose: bool, **options: Any) -> None:
    """Give the coding agent one task, and print its answer. With - for PROMPT, the task is read from stdin.

    It is a run like any other, with a budget, and can be resumed.
    """
    task = sys.stdin.read() if prompt == "-" else prompt
    attributes = {name: str(options.pop(name)) for name in ("allowed_tools", "mcp_servers", "max_turns")}
    options |= one_task(task, attributes)
    sys.exit(attend(lambda runner: runner.run(**options), as_json=as_json, verbose=verbose, answer_only=True))


@click.command()
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
def demo(folder: Path | None) -> None:
    """Watch a pipeline fix a small repository. Needs no key."""
    from attractor.runs.demo import lay_out

    folder = lay_out(folder)
    pipeline, project = folder / "demo.dot", folder / "project"
    say(f"{project} is a new git repository with failing tests. The pipeline is {pipeline}.", err=True)
    say("The model is scripted. The tools, the tests and the engine are real.\n", "yellow", err=True)
    options: dict[str, Any] = {"script": folder / "script.toml", "variables": {"PYTHON": sys.executable}}
    code = attend(lambda runner: runner.run(pipeline, workdir=project, **options), as_json=False, verbose=False)
    say("\nThe model was scripted. To undo its work and give the job to a real one, set ANTHROPIC_API_KEY and type:")
    say("  " + shlex.join(["git", "-C", str(project), "restore", "."]))
    say("  " + shlex.join(["attractor", "run", str(pipeline), "-w", str(project)]))
    sys.exit(code)

"""Commands that lead from an idea to a pipeline."""

import asyncio
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from attractor.cli.foreground import attend
from attractor.cli.output import say
from attractor.cli.running import run
from attractor.planning import documents

_FILE = click.Path(dir_okay=False, path_type=Path)
_NOT_FOR_PLANNING = (
    "file",
    "goal",
    "variables",
    "dry_run",
    "worktree",
    "auto_approve",
    "workdir",
    "detach",
    "fleet",
    "repo",
    "ref",
    "setup",
)

_workdir = click.option(
    "-w",
    "--workdir",
    metavar="DIR",
    default=".",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The project.  [default: here]",
)
_force = click.option("--force", is_flag=True, help="Replace the file if it exists.")


def _with_run_options(command: click.Command) -> click.Command:
    command.params += [option for option in run.params if option.name not in _NOT_FOR_PLANNING]
    return command


def _run(workdir: Path, as_json: bool, verbose: bool, **options: Any) -> int:
    return attend(
        lambda runner: runner.run(workdir=workdir, **options), as_json=as_json, verbose=verbose, answer_only=True
    )


@_with_run_options
@click.command()
@click.option("--prd", is_flag=True, help="The requirements: what is wanted, and why.")
@click.option("--spec", is_flag=True, help="The specification: how it will be built.")
@click.option("--from-prompt", "idea", metavar="TEXT", help="Have a model write it, from this and the repository.")
@click.option(
    "-o",
    "--output",
    metavar="PATH",
    type=_FILE,
    help="Where to write it.  [default: .attractor/prd.md or .attractor/spec.md]",
)
@_force
@_workdir
def plan(
    prd: bool, spec: bool, idea: str | None, output: Path | None, force: bool, workdir: Path, **options: Any
) -> None:
    """Write a PRD or a specification. It is an outline to fill in, or with --from-prompt a model's draft."""
    if prd == spec:
        raise click.UsageError("give one of --prd and --spec")
    kind = "prd" if prd else "spec"
    documents.refuse_to_overwrite(path := output or documents.default_path(workdir, kind), force)
    if idea is not None:
        sys.exit(_run(workdir, **options, **documents.drafting(kind, idea, path, workdir, force)))
    documents.write(path, documents.blank(kind))
    say(f"Wrote {path}. Fill it in, or have a model draft it: --from-prompt TEXT --force", err=options["as_json"])


@_with_run_options
@click.command()
@click.argument("spec", type=_FILE)
@click.option("--dry-run", is_flag=True, help="Ask the model and show its tasks, but create nothing.")
@_workdir
def decompose(spec: Path, dry_run: bool, workdir: Path, **options: Any) -> None:
    """Break a specification into an epic and tasks. They go in Beads if it is used, else in .attractor/tasks."""
    sys.exit(_run(workdir, **options, **documents.decomposing(spec, workdir, dry_run)))


@click.command()
@click.argument("epic_id", metavar="EPIC_ID")
@click.option("-o", "--output", metavar="PATH", type=_FILE, help="Where to write it.  [default: pipelines/EPIC_ID.dot]")
@click.option("--test-command", metavar="COMMAND", help="What each task must pass.  [default: detected]")
@_force
@_workdir
def scaffold(epic_id: str, output: Path | None, test_command: str | None, force: bool, workdir: Path) -> None:
    """Write the pipeline for an epic. It implements, tests, reviews and closes each task."""
    path = asyncio.run(documents.scaffold(epic_id, workdir, output, test_command, force))
    say(f"Wrote {path}\nNext: {shlex.join(['attractor', 'run', str(path), '-w', str(workdir)])}")

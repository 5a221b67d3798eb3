"""Commands for writing a pipeline. None of them runs it."""

import os
import shlex
from pathlib import Path

import click

from attractor.cli import completion
from attractor.cli.output import cropped, json_option, one_line, say, say_json, table
from attractor.graph.pipeline import Stage
from attractor.runs.loading import Extensions
from attractor.wording import count, money

_FIELDS = ("file", "line", "column", "rule", "severity", "message", "fix", "source_line")
_COLOURS = {"error": "red", "warning": "yellow", "info": None}


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False))
@json_option
def validate(files: tuple[str, ...], as_json: bool) -> None:
    """Check pipelines for mistakes. Exits with 2 if one cannot run."""
    loader = Extensions().loader()
    found = {file: loader.check(file) for file in files}
    every = [diagnostic for diagnostics in found.values() for diagnostic in diagnostics]
    if as_json:
        say_json([{field: getattr(diagnostic, field) for field in _FIELDS} for diagnostic in every])
    else:
        for file, diagnostics in found.items():
            for diagnostic in diagnostics:
                headline, _, detail = str(diagnostic).partition("\n")
                say(headline, _COLOURS[diagnostic.severity])
                say(detail)
            severities = [diagnostic.severity for diagnostic in diagnostics]
            counts = [count(n, severity) for severity in ("error", "warning") if (n := severities.count(severity))]
            say(f"{file}: {', '.join(counts) or 'ok'}")
    if any(diagnostic.severity == "error" for diagnostic in every):
        raise click.exceptions.Exit(2)


@click.command()
@click.argument("file", type=click.Path(readable=False))
@json_option
def info(file: str, as_json: bool) -> None:
    """Show a pipeline's stages, models, inputs and limits. Needs no key."""
    from attractor.runs.outline import outline

    pipeline, _ = Extensions().loader().load(file)
    found = outline(pipeline)
    if as_json:
        say_json(found)
        return
    say(f"{found.name or file}: {count(len(found.nodes), 'stage')}, {count(len(found.edges), 'edge')}")
    if found.goal:
        say(f"Goal: {one_line(found.goal, 300)}")
    say(f"Limits: {money(found.limits.max_budget_usd)}, {count(found.limits.max_steps, 'step')}")
    inputs = [(i.name, "required" if i.default is None else f"default: {one_line(i.default)}") for i in found.inputs]
    stages = [
        (n.id, n.kind, model_name(n.model, n.provider, n.configured), "goal gate" * n.goal_gate, _task(stage))
        for n, stage in zip(found.nodes, pipeline.stages.values(), strict=True)
    ]
    edges = [(edge.source, "->", edge.target, one_line(edge.condition or edge.label)) for edge in found.edges]
    for title, rows in (("Inputs", inputs), ("Stages", stages), ("Edges", edges)):
        if rows:
            say(f"\n{title}\n{cropped(table([*rows], '  '))}")


@click.command()
@click.argument("file", type=click.Path(readable=False))
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="A .svg or .png file.  [default: SVG on stdout]",
)
def draw(file: str, output: str) -> None:
    """Draw a pipeline. Needs the `ui` extra."""
    import asyncio

    from attractor.runs import drawing

    pipeline, _ = Extensions().loader().load(file)
    if output == "-":
        click.echo(asyncio.run(drawing.draw(pipeline)), nl=False)
    else:
        Path(output).write_bytes(asyncio.run(drawing.draw(pipeline, Path(output).suffix[1:].lower())))


@click.command()
@click.argument("name", required=False, shell_complete=completion.starter_names)
@click.option("-o", "--output", metavar="PATH", type=click.Path(), help="A new file, or a folder.  [default: NAME.dot]")
def init(name: str | None, output: str | None) -> None:
    """Copy a starter pipeline, to edit and run. Without NAME, list them."""
    from attractor.runs.starters import copy_starter, starters

    if name is None:
        if output:
            raise click.UsageError(f"-o needs a starter's NAME: {', '.join(starters())}")
        say(f"{table([*starters().items()])}\n\nTo copy one: attractor init NAME")
        return
    if output and output.endswith(os.sep):
        os.makedirs(output, exist_ok=True)
    file = shlex.quote(str(copy_starter(name, Path(output) if output else None)))
    say(f"Wrote {file}. Edit it, then see what it would do: attractor run {file} --dry-run")


def model_name(model: str | None, provider: str | None, configured: bool | None) -> str:
    """A stage's model in words, or nothing for a stage that calls none."""
    if configured is False:
        return f"{model or 'the default model'} ({f'{provider} is not' if provider else 'no provider is'} configured)"
    return model or provider or ""


def _task(stage: Stage) -> str:
    return one_line(stage.tool_command or stage.child_graph or stage.prompt or stage.label, 60)

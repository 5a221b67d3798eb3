"""Commands that read a pipeline without running it."""

import click

from attractor.cli.output import count, json_option, one_line, say, say_json, table
from attractor.graph.pipeline import Pipeline, Stage
from attractor.runs.loading import Extensions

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
    """Show a pipeline's stages and edges."""
    pipeline, _ = Extensions().loader().load(file)
    if as_json:
        say_json(_as_json(pipeline))
        return
    say(f"{pipeline.name or file}: {count(len(pipeline.stages), 'stage')}, {count(len(pipeline.edges), 'edge')}")
    if pipeline.goal:
        say(f"Goal: {one_line(pipeline.goal, 300)}")
    stages = [
        (stage.id, stage.kind, "goal gate" * bool(stage.goal_gate), _task(stage)) for stage in pipeline.stages.values()
    ]
    say(f"\nStages\n{table(stages, '  ')}")
    edges = [(edge.source, "->", edge.target, one_line(edge.condition_text or edge.label)) for edge in pipeline.edges]
    say(f"\nEdges\n{table(edges, '  ')}")


def _task(stage: Stage) -> str:
    return one_line(stage.tool_command or stage.prompt or stage.label, 60)


def _as_json(pipeline: Pipeline) -> dict[str, object]:
    nodes = [
        {
            "id": stage.id,
            "kind": stage.kind,
            "label": stage.title,
            "goal_gate": bool(stage.goal_gate),
            "attributes": {name: text for name, (text, _) in stage.written.items()},
        }
        for stage in pipeline.stages.values()
    ]
    edges = [
        {"source": e.source, "target": e.target, "label": e.label, "condition": e.condition_text, "weight": e.weight}
        for e in pipeline.edges
    ]
    return {"name": pipeline.name, "goal": pipeline.goal, "nodes": nodes, "edges": edges}

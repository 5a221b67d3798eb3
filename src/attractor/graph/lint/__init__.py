"""The built-in lint rules. A rule takes a pipeline and yields diagnostics; custom rules are the same."""

from collections.abc import Collection, Iterator

from attractor.graph.lint import reads, routes, spelling, stages, structure
from attractor.graph.lint.origins import Origins
from attractor.graph.lint.structure import Rule
from attractor.graph.paths import FileReader
from attractor.graph.pipeline import Pipeline
from attractor.graph.source import Diagnostic

__all__ = ["Rule", "doubts", "faults"]


def faults(pipeline: Pipeline, kinds: Collection[str]) -> Iterator[Diagnostic]:
    """What is wrong with the pipeline's structure, or with a stage by itself. `kinds` have custom handlers."""
    for rule in (
        structure.start_node,
        structure.terminal_node,
        structure.ends,
        structure.reachability,
        structure.undeclared,
        structure.empty_prompt_file,
        structure.tool_without_command,
        structure.retry_targets,
        structure.goal_gate_has_retry,
        structure.type_known(kinds),
        stages.forks,
        stages.gates,
        stages.child_named,
        stages.schemas,
        spelling.selectors,
    ):
        yield from rule(pipeline)


def doubts(pipeline: Pipeline, read: FileReader, supplied: Collection[str]) -> Iterator[Diagnostic]:
    """Warnings that follow routes and values. In a pipeline with errors they would mostly be echoes of those."""
    origins = Origins(pipeline)
    yield from routes.ways_out(pipeline)
    yield from routes.success_routes(pipeline)
    yield from routes.bare_edges(pipeline, origins)
    yield from spelling.outcomes(pipeline, origins)
    yield from spelling.labels(pipeline, origins)
    yield from reads.unwritten_values(pipeline, origins, supplied)
    yield from stages.child_exists(pipeline, read)

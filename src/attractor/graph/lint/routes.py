"""Rules for routes that strand a run, or that it never takes."""

from collections import defaultdict
from collections.abc import Iterator

from attractor.graph.branches import may_take
from attractor.graph.lint.origins import Origins, is_mute
from attractor.graph.lint.structure import reachable, successors
from attractor.graph.pipeline import KINDS, Edge, Pipeline
from attractor.graph.source import Diagnostic
from attractor.graph.words import OUTCOMES, is_failure


def ways_out(pipeline: Pipeline) -> Iterator[Diagnostic]:
    """A dead end is reported, and not also each stage that leads only to it."""
    live = reachable(pipeline)
    before: defaultdict[str, list[str]] = defaultdict(list)
    queue: list[str] = []
    for stage in pipeline.stages.values():
        if stage.id not in live:
            continue
        for target in successors(pipeline, stage):
            before[target].append(stage.id)
        if not stage.edges:
            queue.append(stage.id)
            if stage.kind not in ("exit", "human"):
                message = f"no edge leaves `{stage.id}` and it is not an exit, so a run that gets there fails"
                fix = 'add an edge from it; to end in failure on purpose, lead it to an exit with outcome="fail"'
                yield pipeline.diagnostic(stage.at, "dead_end", "warning", message, fix)
    trapped = live.difference(queue)
    for name in queue:
        for source in before[name]:
            if source in trapped:
                trapped.remove(source)
                queue.append(source)
    for name in trapped:
        if not trapped.issuperset(before[name]):
            message = f"no exit can be reached from `{name}`, so a run that gets there loops until a limit stops it"
            fix = "add an edge that leaves the loop"
            yield pipeline.diagnostic(pipeline.stages[name].at, "exit_unreachable", "warning", message, fix)


def success_routes(pipeline: Pipeline) -> Iterator[Diagnostic]:
    stranded = [
        stage
        for stage in pipeline.stages.values()
        if stage.edges and stage.edges[0].condition and stage.kind != "human" and not any(map(_passes, stage.edges))
    ]
    passed_to = {edge.target for edge in pipeline.edges if _passes(edge)} if stranded else set[str]()
    for stage in stranded:
        if stage.kind != "conditional" or stage.id in passed_to:
            message = f"no edge from `{stage.id}` takes a success, so the run fails when the work passes"
            fix = 'add an edge with condition="outcome=success"'
            yield pipeline.diagnostic(stage.at, "outcome_without_route", "warning", message, fix)


def _passes(edge: Edge) -> bool:
    """Whether a success can take the edge, under that name or one that the pipeline invented."""
    if edge.condition is None or may_take(edge, "success"):
        return True
    words = (test.value for test in edge.condition.comparisons() if test.key == "outcome")
    return any(word not in OUTCOMES and not is_failure(word) and may_take(edge, word) for word in words)


def bare_edges(pipeline: Pipeline, origins: Origins) -> Iterator[Diagnostic]:
    for stage in pipeline.stages.values():
        if len(stage.edges) < 2 or stage.kind in ("fork", "human") or stage.picks_edge:
            continue
        if len(bare := [edge for edge in stage.edges if not edge.condition]) < 2:
            continue
        deciders = origins.of(stage)
        if not deciders or any(other.kind == "human" or other.kind not in KINDS for other in deciders):
            continue
        if not all(map(is_mute, deciders)):
            bare = [edge for edge in bare if not edge.label]
        heaviest = max((edge.weight for edge in bare), default=0)
        tied = sorted({edge.target for edge in bare if edge.weight == heaviest})
        if len(tied) > 1:
            message = f"nothing chooses among {len(tied)} edges from `{stage.id}`, so only one is taken: to `{tied[0]}`"
            fix = "give them conditions; to run them all, start them from a fork (shape=component)"
            at = next(edge.at for edge in bare if edge.target == tied[1])
            yield pipeline.diagnostic(at, "ambiguous_edges", "warning", message, fix)

"""Warnings for attributes that have no effect. An ignored limit or permission must never be silent."""

from collections.abc import Iterable

from attractor.graph import dialects
from attractor.graph.attributes import BOUNDS, EDGE_KNOWN, GRAPH_KNOWN, STAGE_KNOWN
from attractor.graph.dot import Attributes, Digraph
from attractor.graph.pipeline import KINDS, Pipeline, Stage
from attractor.graph.source import Findings, did_you_mean

MAX_SUGGESTIONS = 50


def report_unheeded(pipeline: Pipeline, digraph: Digraph, findings: Findings) -> None:
    _Reporter(digraph, findings).unheeded(pipeline)


class _Reporter:
    def __init__(self, digraph: Digraph, findings: Findings) -> None:
        self.digraph = digraph
        self.report = findings.report
        self.heeded = findings.heeded
        self.suggestions = 0

    def unheeded(self, pipeline: Pipeline) -> None:
        for stage in pipeline.stages.values():
            if stage.kind not in KINDS:
                self.heeded.update((name, at) for name, (_, at) in stage.written.items())
        self.unknown(pipeline.written, GRAPH_KNOWN, dialects.GRAPH_ATTRIBUTES, "the graph")
        for edge in pipeline.edges:
            if edge.written:
                self.unknown(edge.written, EDGE_KNOWN, (), "an edge")
        for stage in pipeline.stages.values():
            if stage.kind == "child":
                self.heeded.update(
                    (f"var.{name.lower()}", stage.place(f"var.{name.lower()}")) for name in stage.child_inputs
                )
            self.unknown(stage.written, STAGE_KNOWN, dialects.STAGE_ATTRIBUTES, "a stage")
            if stage.kind in KINDS and not BOUNDS.keys().isdisjoint(stage.written):
                self.idle_bounds(stage)

    def unknown(self, written: Attributes, known: set[str], aliases: Iterable[str], owner: str) -> None:
        for name, (text, at) in written.items():
            if name in known or name in dialects.DRAWING or (name, at) in self.heeded:
                continue
            self.heeded.add((name, at))
            if text and (name, text.lower()) not in dialects.ALWAYS_SO:
                self.suggestions += 1
                near = (*sorted(known), *aliases) if self.suggestions <= MAX_SUGGESTIONS else ()
                homes = {"a stage": STAGE_KNOWN, "an edge": EDGE_KNOWN, "the graph": GRAPH_KNOWN}
                home = next((home for home, theirs in homes.items() if name in theirs), None)
                if f"default_{name}" in known:
                    fix = f"did you mean `default_{name}`?"
                else:
                    fix = f"set it on {home}" if home else did_you_mean(name, near, "remove it")
                message = f"`{name[:60]}` is not an attribute of {owner}, so it is ignored"
                self.report(at, "unknown_attribute", message, fix, "warning")

    def idle_bounds(self, stage: Stage) -> None:
        """Only a stage's own attributes count, since a default is meant for the stages that it fits."""
        own = dialects.canonical(self.digraph.nodes[stage.id].attributes, dialects.STAGE_ATTRIBUTES)
        for name, (text, at) in own.items():
            if text and name in BOUNDS and stage.kind not in BOUNDS[name] and (name, at) not in self.heeded:
                self.heeded.add((name, at))
                message = (
                    f"`{name}` means nothing on `{stage.id}`, a stage of the kind `{stage.kind}`, so it is ignored"
                )
                fix = f"remove it, or set it on a stage of the kind `{BOUNDS[name][0]}`"
                self.report(at, "unknown_attribute", message, fix, "warning")

"""Turns a parsed digraph into a typed pipeline, noting each value that does not fit."""

import posixpath
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec

from attractor.errors import AttractorError
from attractor.graph import dialects
from attractor.graph.branches import find_joins
from attractor.graph.conditions import Condition, parse_condition
from attractor.graph.dot import Attributes, Digraph, Link, Node
from attractor.graph.pipeline import Edge, Pipeline, Stage
from attractor.graph.source import Diagnostic, Severity
from attractor.graph.stylesheet import Stylesheet
from attractor.graph.values import Reader, boolean, names, readers

FileReader = Callable[[str], str]
"""Gives the text at a path, or raises `AttractorError`."""

STAGE_READERS = readers(Stage)
EDGE_READERS = readers(Edge)
GRAPH_READERS = readers(Pipeline)
INHERITED = {"default_fidelity": "fidelity"} | {
    name: name
    for group in (
        ("llm_model", "llm_provider", "fallback_models", "reasoning_effort", "system_prompt", "backend"),
        ("pass_env", "allowed_tools", "mcp_servers", "pre_tool_hook", "post_tool_hook"),
    )
    for name in group
}
"""Graph attributes that are the default of a stage attribute."""

_INCLUDE = re.compile(r"@(?=\S++\Z)(.+[./].+)")


def build(digraph: Digraph, read: FileReader) -> tuple[Pipeline, list[Diagnostic]]:
    builder = _Builder(digraph, read)
    return builder.pipeline(), list(builder.found)


class _Builder:
    def __init__(self, digraph: Digraph, read: FileReader) -> None:
        self.digraph = digraph
        self.read = read
        self.found: dict[Diagnostic, None] = {}
        self.parse_condition = cache(parse_condition)
        self.written = dialects.canonical(digraph.attributes, dialects.GRAPH_ATTRIBUTES)
        self.inherited = {INHERITED[name]: value for name, value in self.written.items() if name in INHERITED}
        self.stylesheet = self.read_stylesheet()
        self.subgraph_classes: dict[str, list[str]] = {}
        for subgraph in digraph.subgraphs:
            if label := subgraph.attributes.get("label"):
                name = re.sub(r"[^\w-]", "", label[0].strip().lower().replace(" ", "-"))
                for member in subgraph.members:
                    self.subgraph_classes.setdefault(member, []).append(name)

    def report(self, at: int, rule: str, message: str, fix: str, severity: Severity = "error") -> None:
        self.found[self.digraph.source.diagnostic(at, rule, severity, message, fix)] = None

    def pipeline(self) -> Pipeline:
        stages = {name: self.stage(node) for name, node in self.digraph.nodes.items()}
        edges = [self.edge(index, link) for index, link in enumerate(self.digraph.links)]
        for edge in edges:
            stages[edge.source].edges.append(edge)
        for kind in dialects.STAND_INS:
            _fill_in(kind, list(stages.values()))
        pipeline = Pipeline(
            name=self.digraph.name,
            source=self.digraph.source,
            written=self.written,
            stages=stages,
            edges=edges,
            **self.typed(self.written, GRAPH_READERS),
        )
        find_joins(pipeline)
        return pipeline

    def stage(self, node: Node) -> Stage:
        written, classes = self.cascade(node)
        fields = self.typed(written, STAGE_READERS)
        shape = fields.get("shape", "").lower()
        named = written["type"][0].strip() if "type" in written else ""
        kind = dialects.KIND_OF_TYPE.get(named, named) or dialects.KIND_OF_SHAPE.get(shape, "llm")
        stage = Stage(
            id=node.id, kind=kind, at=node.at, written=written, declared=node.declared, classes=classes, **fields
        )
        if node.id in self.subgraph_classes:
            stage.subgraph = classes[-1]
        if stage.prompt.startswith("@") and (include := _INCLUDE.fullmatch(stage.prompt.strip())):
            stage.prompt = self.include(include[1], stage.place("prompt"))
        if "goal_gate" in written:
            self.goal_gate(stage, *written["goal_gate"])
        if "output_schema" in written:
            stage.schema = self.schema(*written["output_schema"])
        if stage.child_graph and kind in ("human", "llm", "child"):
            stage.kind = "child"
            stage.child_inputs = {
                name[4:]: text for name, (text, _) in node.attributes.items() if name.startswith("var.")
            }
            stage.stop_condition = self.condition(*written["stop_condition"]) if stage.get("stop_condition") else None
        elif kind == "conditional" and stage.prompt:
            stage.kind, stage.picks_edge = "llm", True
        elif kind == "tool" and not stage.tool_command.strip():
            stage.kind, stage.is_check = "llm", True
        elif kind == "llm" and stage.tool_command.strip() and not (stage.prompt or named):
            stage.kind = "tool"
        return stage

    def cascade(self, node: Node) -> tuple[Attributes, tuple[str, ...]]:
        """A stage's attributes, weakest first: the graph's, `*` rules, node defaults, other rules, its own."""
        own = dialects.canonical(node.attributes, dialects.STAGE_ATTRIBUTES)
        defaults = dialects.canonical(node.defaults, dialects.STAGE_ATTRIBUTES)
        plain = defaults | own
        classes = names(plain["class"][0]) if "class" in plain else ()
        classes += tuple(self.subgraph_classes.get(node.id, ()))
        if self.stylesheet is None:
            return self.inherited | plain, classes
        sheet, at = self.stylesheet, self.written["model_stylesheet"][1]

        def styled(*selectors: str) -> Attributes:
            declared = {name: (value, at) for name, value in sheet.matching(selectors).items()}
            return dialects.canonical(declared, dialects.STAGE_ATTRIBUTES)

        shape = styled(plain.get("shape", ("box",))[0])
        specific = shape | styled(*(f".{name}" for name in classes)) | styled(f"#{node.id}")
        return self.inherited | styled("*") | defaults | specific | own, classes

    def edge(self, index: int, link: Link) -> Edge:
        written = dialects.canonical(link.attributes, {})
        fields = self.typed(written, EDGE_READERS)
        edge = Edge(source=link.source, target=link.target, index=index, at=link.at, written=written, **fields)
        if "condition" in written and (text := written["condition"][0].strip()):
            edge.condition, edge.condition_text = self.condition(text, written["condition"][1]), text
        return edge

    def typed(self, written: Attributes, known: dict[str, Reader]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for name, (text, at) in written.items():
            if text and (read := known.get(name)):
                try:
                    fields[name] = read(text)
                except ValueError as wanted:
                    message, fix = f"`{name}` cannot be {text[:60]!r}", f"write {wanted}"
                    if name == "fidelity":
                        self.report(at, "fidelity_valid", f"{message}, so it is ignored", fix, "warning")
                    else:
                        self.report(at, "attribute_value", message, fix)
        return fields

    def condition(self, text: str, at: int) -> Condition | None:
        try:
            return self.parse_condition(text, dialects.condition_key)
        except ValueError as error:
            fix = "write comparisons such as `outcome=success`, joined by `&&` or `||`"
            self.report(at, "condition_syntax", f"the condition does not parse: {error}", fix)
            return None

    def goal_gate(self, stage: Stage, text: str, at: int) -> None:
        if text.strip().lower() == "required":
            stage.goal_gate = "required"
        elif re.search(r"[=<>]| contains ", text):
            stage.goal_gate, stage.gate_condition = "visited", self.condition(text, at)
        elif text:
            try:
                stage.goal_gate = "visited" if boolean(text) else ""
            except ValueError:
                message = f"`goal_gate` cannot be {text[:60]!r}"
                self.report(at, "attribute_value", message, "write true, false, required or a condition")

    def schema(self, text: str, at: int) -> dict[str, Any] | None:
        text = self.include(text[1:].strip(), at) if text.startswith("@") else text
        try:
            return msgspec.json.decode(text, type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError) as error:
            fix = "write a JSON Schema, or @ and the path of one"
            self.report(at, "attribute_value", f"`output_schema` is not a JSON object: {error}", fix)
            return None

    def include(self, path: str, at: int) -> str:
        try:
            return self.read(beside(self.digraph.source.name, path))
        except AttractorError as error:
            self.report(at, "missing_file", str(error), "the path is relative to the pipeline's folder")
            return f"@{path}"

    def read_stylesheet(self) -> Stylesheet | None:
        text, at = self.written.get("model_stylesheet", ("", 0))
        try:
            return Stylesheet(text) if text else None
        except ValueError as error:
            fix = "write rules such as `.review { llm_model: opus; }`"
            self.report(at, "stylesheet_syntax", f"the stylesheet does not parse: {error}", fix)
            return None


def beside(file: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), path))


def _fill_in(kind: str, stages: list[Stage]) -> None:
    """Where no stage is marked as the start, or as an exit, go by a lesser shape and then by name."""
    if any(stage.kind == kind for stage in stages):
        return
    shape, ids = dialects.STAND_INS[kind]
    plain = [stage for stage in stages if stage.kind == "llm"]
    chosen = [stage for stage in plain if stage.shape.lower() == shape]
    for stage in chosen or [stage for stage in plain if stage.id.lower() in ids]:
        stage.kind = kind

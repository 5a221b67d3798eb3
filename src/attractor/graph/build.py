"""Turns a parsed digraph into a typed pipeline, noting each value that does not fit."""

import re
from functools import cache
from typing import Any

import msgspec

from attractor.errors import AttractorError
from attractor.graph import dialects
from attractor.graph.answers import find_sources
from attractor.graph.attributes import EDGE_READERS, GRAPH_READERS, INHERITED, STAGE_READERS, SUPERVISED
from attractor.graph.branches import find_joins
from attractor.graph.conditions import Condition, Not, parse_condition
from attractor.graph.dot import Attributes, Digraph, Link, Node
from attractor.graph.inputs import find_inputs
from attractor.graph.paths import FileReader, beside
from attractor.graph.pipeline import Edge, Pipeline, Stage
from attractor.graph.source import Diagnostic, Findings
from attractor.graph.stylesheet import Stylesheet
from attractor.graph.unheeded import report_unheeded
from attractor.graph.values import Reader, boolean, names
from attractor.graph.words import OUTCOMES, outcome_word, plain_label

_INCLUDE = re.compile(r"@(?=\S++\Z)(.+[./].+)")


def build(digraph: Digraph, read: FileReader) -> tuple[Pipeline, list[Diagnostic]]:
    builder = _Builder(digraph, read)
    return builder.pipeline(), list(builder.findings.diagnostics)


class _Builder:
    def __init__(self, digraph: Digraph, read: FileReader) -> None:
        self.digraph = digraph
        self.read = cache(read)
        self.findings = Findings(digraph.source)
        self.report = self.findings.report
        self.parse_condition = cache(parse_condition)
        self.written = dialects.canonical(digraph.attributes, dialects.GRAPH_ATTRIBUTES)
        self.inherited = {INHERITED[name]: value for name, value in self.written.items() if name in INHERITED}
        self.stylesheet = self.read_stylesheet()
        self.default_timeout = {"timeout": self.written["default_timeout"]} if "default_timeout" in self.written else {}
        self.subgraph_classes: dict[str, list[str]] = {}
        for subgraph in digraph.subgraphs:
            if label := subgraph.attributes.get("label"):
                name = re.sub(r"[^\w-]", "", label[0].strip().lower().replace(" ", "-"))
                for member in subgraph.members:
                    self.subgraph_classes.setdefault(member, []).append(name)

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
        for stage in stages.values():
            if stage.kind == "conditional" and stage.get("condition").strip():
                self.split_on_condition(stage)
            elif len(stage.edges) > 1 and stage.kind in ("conditional", "tool", "child", "join"):
                self.split_on_outcome(stage)
        find_joins(pipeline)
        find_sources(pipeline)
        find_inputs(pipeline, self.digraph, self.findings)
        report_unheeded(pipeline, self.digraph, self.findings)
        return pipeline

    def stage(self, node: Node) -> Stage:
        written, classes = self.cascade(node)
        if "node_type" in written:
            written.setdefault("type", written["node_type"])
        named = written["type"][0].strip() if "type" in written else ""
        shape = written["shape"][0].strip().lower() if "shape" in written else ""
        kind = dialects.kind_of(named, shape, "child_graph" in written)
        if kind == "child" or (kind == "human" and not named and shape == "house"):
            written = {n: self.written[n] for n in SUPERVISED if n in self.written} | written
        elif self.default_timeout and kind in ("llm", "tool"):
            written = self.default_timeout | written
        fields = self.typed(written, STAGE_READERS)
        stage = Stage(
            id=node.id, kind=kind, at=node.at, written=written, declared=node.declared, classes=classes, **fields
        )
        if node.id in self.subgraph_classes:
            stage.subgraph = classes[-1]
        if stage.prompt.startswith("@") and (include := _INCLUDE.fullmatch(stage.prompt.strip())):
            stage.prompt = self.include(include[1], stage.place("prompt"))
        if "prompt_file" in written and (path := stage.get("prompt_file").strip()):
            included = self.include(path.removeprefix("@"), stage.place("prompt_file"))
            stage.prompt = f"{stage.prompt}\n\n{included}" if stage.prompt else included
        if "goal_gate" in written:
            self.goal_gate(stage, *written["goal_gate"])
        if "output_schema" in written:
            stage.schema = self.schema(*written["output_schema"])
        if stage.child_graph and (kind in ("llm", "child") or (kind == "human" and not named)):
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
                if name in dialects.SETTINGS:
                    text = dialects.SETTINGS[name].get(text.strip().lower(), text)
                elif name == "timeout":
                    text = self.with_unit(text.strip(), at)
                try:
                    fields[name] = read(text)
                except ValueError as wanted:
                    message, fix = f"`{name}` cannot be {text[:60]!r}", f"write {wanted}"
                    if name == "fidelity":
                        self.report(at, "fidelity_valid", f"{message}, so it is ignored", fix, "warning")
                    else:
                        self.report(at, "attribute_value", message, fix)
        return fields

    def with_unit(self, timeout: str, at: int) -> str:
        if not (timeout.isdecimal() and len(timeout) < 10 and int(timeout) >= dialects.MILLISECONDS_FROM):
            return timeout
        message = f"a timeout of {timeout} with no unit is read as milliseconds, {int(timeout) / 1000:g} seconds"
        self.report(at, "timeout_unit", message, f"write {timeout}ms or {timeout}s", "warning")
        return f"{timeout}ms"

    def split_on_condition(self, diamond: Stage) -> None:
        """Move a diamond's own condition to its `true` and `false` edges."""
        text, at = diamond.written["condition"]
        for edge in diamond.edges:
            truth = dialects.TRUTH_OF_LABEL.get(plain_label(edge.condition_text or edge.label))
            if truth is not None and (condition := self.condition(text, at)):
                edge.condition, edge.condition_text = (condition, text) if truth else (Not(condition), f"!({text})")
                edge.written["condition"] = edge.condition_text, at
                self.findings.heeded.add(("condition", at))

    def split_on_outcome(self, stage: Stage) -> None:
        """Where no model or person picks the edge, labels that are all outcomes are conditions."""
        labelled = [edge for edge in stage.edges if edge.label]
        words = [outcome_word(plain_label(edge.label)) for edge in labelled]
        if any(edge.condition for edge in stage.edges) or len(set(words) & set(OUTCOMES)) != len(words):
            return
        for edge, word in zip(labelled, words, strict=True):
            otherwise = word == "fail" and set(words) <= {"success", "fail"}
            text = "outcome!=success" if otherwise else f"outcome={word}"
            edge.condition, edge.condition_text = self.condition(text, edge.at), text
            edge.written["condition"] = text, edge.written["label"][1]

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


def _fill_in(kind: str, stages: list[Stage]) -> None:
    """Where no stage is marked as the start, or as an exit, go by a lesser shape and then by name."""
    if any(stage.kind == kind for stage in stages):
        return
    shape, ids = dialects.STAND_INS[kind]
    plain = [stage for stage in stages if stage.kind == "llm"]
    chosen = [stage for stage in plain if stage.shape.lower() == shape]
    for stage in chosen or [stage for stage in plain if stage.id.lower() in ids]:
        stage.kind = kind

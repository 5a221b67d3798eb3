"""Turns a parsed digraph into a typed pipeline, noting each value that does not fit."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from attractor.errors import AttractorError
from attractor.graph import dialects
from attractor.graph.answers import find_sources, is_engines
from attractor.graph.branches import find_joins
from attractor.graph.conditions import Condition, Not, parse_condition
from attractor.graph.dot import Attributes, Digraph, Link, Node
from attractor.graph.pipeline import KINDS, Edge, Pipeline, Stage
from attractor.graph.source import Diagnostic, Severity, did_you_mean
from attractor.graph.stylesheet import Stylesheet
from attractor.graph.values import Reader, boolean, names, readers
from attractor.graph.variables import prefixes, references
from attractor.graph.words import OUTCOMES, outcome_word, plain_label

FileReader = Callable[[str], str]
"""Gives the text at a path, or raises `AttractorError`."""

STAGE_READERS = readers(Stage)
EDGE_READERS = readers(Edge)
GRAPH_READERS = readers(Pipeline)
INHERITED = {"default_fidelity": "fidelity", "default_thread": "thread_id"} | {
    name: name
    for group in (
        ("llm_model", "llm_provider", "fallback_models", "reasoning_effort", "system_prompt", "backend"),
        ("pass_env", "allowed_tools", "mcp_servers", "pre_tool_hook", "post_tool_hook", "max_visits"),
    )
    for name in group
}
"""Graph attributes that are the default of a stage attribute."""

SUPERVISED = ("child_graph", "child_workdir")
"""Graph attributes that are the default for supervisors alone."""
STAGE_KNOWN = {
    *STAGE_READERS,
    "type",
    "node_type",
    "class",
    "goal_gate",
    "output_schema",
    "prompt_file",
    "stop_condition",
}
EDGE_KNOWN = {*EDGE_READERS, "condition"}
GRAPH_KNOWN = {*GRAPH_READERS, *INHERITED, *dialects.INPUT_LISTS, *SUPERVISED, "model_stylesheet", "default_timeout"}
BOUNDS = {
    **dict.fromkeys(("max_turns", "max_tokens", "allowed_tools", "pre_tool_hook"), ("llm", "join")),
    **dict.fromkeys(("max_iterations", "max_cycles", "stop_condition", "child_graph"), ("child",)),
    "max_budget_usd": ("llm", "join", "fork", "child"),
    "pass_env": ("llm", "join", "tool"),
    "idempotent": ("tool",),
    "max_parallel": ("fork",),
}
"""Limits and permissions, each with the kinds of stage on which it has an effect."""
MAX_SUGGESTIONS = 50

_TEXTS = ("prompt", "system_prompt", "tool_command", "label")
_INPUT_NAME = re.compile(r"[^\W\d][\w.-]*")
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
        self.default_timeout = {"timeout": self.written["default_timeout"]} if "default_timeout" in self.written else {}
        self.custom = {
            name: value
            for name, value in digraph.attributes.items()
            if dialects.GRAPH_ATTRIBUTES.get(name.lower(), name.lower()) not in GRAPH_KNOWN
            and (name.lower() not in dialects.DRAWING or name.lower() in dialects.LIKELY_INPUTS)
        }
        """The graph's other attributes, in the letter case in which they are written."""
        self.heeded: set[tuple[str, int]] = set()
        """Attributes that are not ours but need no warning, or no second one, each with its place."""
        self.suggestions = 0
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
        for stage in stages.values():
            if stage.kind == "conditional" and stage.get("condition").strip():
                self.split_on_condition(stage)
            elif len(stage.edges) > 1 and stage.kind in ("conditional", "tool", "child", "join"):
                self.split_on_outcome(stage)
        find_joins(pipeline)
        find_sources(pipeline)
        self.declared_inputs(pipeline)
        self.templates(pipeline)
        self.implied_inputs(pipeline)
        self.unheeded(pipeline)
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
                self.heeded.add(("condition", at))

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

    def declared_inputs(self, pipeline: Pipeline) -> None:
        for text, at in (self.written[name] for name in dialects.INPUT_LISTS if name in self.written):
            for entry in filter(str.strip, text.split(",") if "=" in text else names(text)):
                name, equals, default = map(str.strip, entry.partition("="))
                if not _INPUT_NAME.fullmatch(name):
                    fix = 'write names between commas, as in "topic, depth=2"; a default cannot hold a comma'
                    self.report(at, "attribute_value", f"{name[:60]!r} is not the name of an input", fix)
                elif name == "goal":
                    pipeline.goal = pipeline.goal or default
                elif equals or name not in self.custom:
                    pipeline.inputs[dialects.value_name(name)] = default if equals else None
                else:
                    self.take_input(pipeline, name)

    def take_input(self, pipeline: Pipeline, name: str) -> None:
        """Make an input of a graph attribute, whose value is the default."""
        text, at = self.custom[name]
        if pipeline.inputs.get(name) is None:
            pipeline.inputs[name] = text
            self.heeded.add((name.lower(), at))

    def templates(self, pipeline: Pipeline) -> None:
        def known(name: str) -> bool:
            roots = (pipeline.inputs, pipeline.supplied)
            if any(prefix in root for prefix in prefixes(name) for root in roots):
                return True
            if name.startswith("graph."):
                return name == "graph.goal" or name[6:] in self.written
            return name in self.custom or (is_engines(name, pipeline.stages) and not dialects.EVERYDAY.fullmatch(name))

        def plain(text: str, at: int) -> str:
            try:
                return dialects.without_templates(text, known, lambda name: pipeline.inputs.setdefault(name, None))
            except ValueError as template:
                message = f"`{str(template)[:60]}` is a Go or Jinja template, and those are not run"
                fix = (
                    "write ${name} or ${name:-default}, and put choices on edges; if it is only text, put \\ before it"
                )
                self.report(at, "foreign_template", message, fix)
                return text

        if "{" in pipeline.goal:
            pipeline.goal = plain(pipeline.goal, self.written.get("goal", ("", 0))[1])
        for stage in pipeline.stages.values():
            for attribute in _TEXTS:
                if "{" in (text := getattr(stage, attribute)):
                    setattr(stage, attribute, plain(text, stage.place(attribute)))
            for attribute in ("llm_model", "child_graph"):
                if "{{" in getattr(stage, attribute):
                    message = f"`{attribute}` holds a template, and those are not run"
                    self.report(stage.place(attribute), "foreign_template", message, "write the value itself")
            for name, text in stage.child_inputs.items():
                stage.child_inputs[name] = plain(text, stage.at)

    def implied_inputs(self, pipeline: Pipeline) -> None:
        """A graph attribute that the pipeline reads by its name alone is an input."""
        for name in _names_read(pipeline) if self.custom else ():
            for prefix in prefixes(dialects.fallback_name(dialects.value_name(name))):
                if prefix in self.custom:
                    self.take_input(pipeline, prefix)
                elif prefix.startswith("graph.") and prefix[6:] in self.written:
                    self.heeded.add((prefix[6:], self.written[prefix[6:]][1]))

    def unheeded(self, pipeline: Pipeline) -> None:
        """An ignored limit or permission must never be silent."""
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


def _names_read(pipeline: Pipeline) -> Iterator[str]:
    texts = [pipeline.goal]
    for stage in pipeline.stages.values():
        texts += (stage.prompt, stage.system_prompt, stage.tool_command, stage.label, stage.child_graph)
        texts += stage.child_inputs.values()
        yield from (*stage.tool_env, stage.for_each)
    for text in texts:
        if "$" in text:
            yield from (reference["braced"] or reference["bare"] for reference in references(text))
    for edge in pipeline.edges:
        if edge.condition:
            yield from (test.key for test in edge.condition.comparisons())


def _fill_in(kind: str, stages: list[Stage]) -> None:
    """Where no stage is marked as the start, or as an exit, go by a lesser shape and then by name."""
    if any(stage.kind == kind for stage in stages):
        return
    shape, ids = dialects.STAND_INS[kind]
    plain = [stage for stage in stages if stage.kind == "llm"]
    chosen = [stage for stage in plain if stage.shape.lower() == shape]
    for stage in chosen or [stage for stage in plain if stage.id.lower() in ids]:
        stage.kind = kind

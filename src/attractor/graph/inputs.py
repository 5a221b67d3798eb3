"""A pipeline's inputs, declared or implied, and the templates that stand for them."""

import re
from collections.abc import Iterator

from attractor.graph import dialects
from attractor.graph.answers import is_engines
from attractor.graph.attributes import GRAPH_KNOWN
from attractor.graph.dot import Digraph
from attractor.graph.pipeline import Pipeline
from attractor.graph.source import Findings
from attractor.graph.values import names
from attractor.graph.variables import prefixes, references

_TEXTS = ("prompt", "system_prompt", "tool_command", "label")
_INPUT_NAME = re.compile(r"[^\W\d][\w.-]*")


def find_inputs(pipeline: Pipeline, digraph: Digraph, findings: Findings) -> None:
    finder = _Finder(pipeline, digraph, findings)
    finder.declared_inputs(pipeline)
    finder.templates(pipeline)
    finder.implied_inputs(pipeline)


class _Finder:
    def __init__(self, pipeline: Pipeline, digraph: Digraph, findings: Findings) -> None:
        self.written = pipeline.written
        self.report = findings.report
        self.heeded = findings.heeded
        self.custom = {
            name: value
            for name, value in digraph.attributes.items()
            if dialects.GRAPH_ATTRIBUTES.get(name.lower(), name.lower()) not in GRAPH_KNOWN
            and (name.lower() not in dialects.DRAWING or name.lower() in dialects.LIKELY_INPUTS)
        }
        """The graph's other attributes, in the letter case in which they are written."""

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


def _names_read(pipeline: Pipeline) -> Iterator[str]:
    texts = [pipeline.goal]
    for stage in pipeline.stages.values():
        texts += (stage.prompt, stage.system_prompt, stage.tool_command, stage.label, stage.child_graph)
        texts += stage.child_inputs.values()
        yield from (*stage.tool_env, stage.for_each)
    for text in dict.fromkeys(texts):
        if "$" in text:
            yield from (reference["braced"] or reference["bare"] for reference in references(text))
    for edge in pipeline.edges:
        if edge.condition:
            yield from (test.key for test in edge.condition.comparisons())

"""Rules for forks, human gates, children and output schemas."""

import posixpath
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NoReturn

import msgspec

from attractor.errors import AttractorError
from attractor.graph.branches import branch_edges
from attractor.graph.choices import Choice, choices_of
from attractor.graph.paths import FileReader, beside
from attractor.graph.pipeline import Pipeline, Stage
from attractor.graph.source import Diagnostic, Speller
from attractor.graph.words import plain_label

_MAX_GATES_SPELT = 20


def forks(pipeline: Pipeline) -> Iterator[Diagnostic]:
    for fork in pipeline.of_kind("fork"):
        if fork.for_each and (count := sum(not edge.condition_text for edge in branch_edges(fork))) > 1:
            message = f"`{fork.id}` runs one branch for each item, but {count} edges leave it"
            fix = "keep one edge; to do several things for each item, lead it to a second fork"
            yield pipeline.diagnostic(fork.place("for_each"), "for_each_branches", "error", message, fix)
        elif fork.for_each and not fork.join:
            message = f"the branch of `{fork.id}` reaches no fan-in, so nothing says where an item's work ends"
            fix = "end the branch at a stage with shape=tripleoctagon"
            yield pipeline.diagnostic(fork.place("for_each"), "for_each_fan_in", "error", message, fix)
        elif fork.edges and not fork.join:
            message = f"the branches of `{fork.id}` never meet"
            fix = "lead them all to one stage with shape=tripleoctagon"
            yield pipeline.diagnostic(fork.at, "branches_join", "warning", message, fix)


def gates(pipeline: Pipeline) -> Iterator[Diagnostic]:
    misspelt = 0
    for gate in pipeline.of_kind("human"):
        if not gate.edges:
            message = f"no edge leaves the gate `{gate.id}`, so no answer leads anywhere"
            fix = 'add an edge for each choice, such as [label="[A] Approve"]'
            yield pipeline.diagnostic(gate.at, "gate_without_edges", "warning", message, fix)
            continue
        choices = choices_of(gate)
        yield from _clashes(pipeline, gate, choices)
        if gate.default_choice and choices and plain_label(gate.default_choice) not in _names(choices):
            misspelt += 1
            fix = "write the label, key or target of one of its edges"
            if misspelt <= _MAX_GATES_SPELT:
                fix = Speller(_names(choices).values()).fix(gate.default_choice, fix)
            message = f"the default choice `{gate.default_choice}` is not a choice of `{gate.id}`"
            yield pipeline.diagnostic(gate.place("default_choice"), "unknown_choice", "warning", message, fix)


def _names(choices: list[Choice]) -> dict[str, str]:
    names = [name for choice in choices for name in (choice.key, choice.label)]
    names += (name for choice in choices if choice.edge for name in (choice.edge.target, choice.edge.label))
    return {plain_label(name): name for name in reversed(names) if name}


def _clashes(pipeline: Pipeline, gate: Stage, choices: list[Choice]) -> Iterator[Diagnostic]:
    owners: dict[str, Choice] = {}
    for choice in choices:
        if (owner := owners.setdefault(choice.key.upper(), choice)) is not choice and choice.edge:
            message = f"`{owner.label}` and `{choice.label}` both have the key `{choice.key}` at `{gate.id}`"
            yield pipeline.diagnostic(choice.edge.at, "accelerator_clash", "warning", message, "give each its own key")


def child_named(pipeline: Pipeline) -> Iterator[Diagnostic]:
    for stage in pipeline.of_kind("child"):
        if not stage.child_graph:
            message = f"`{stage.id}` is to run a child pipeline, but names none"
            yield pipeline.diagnostic(
                stage.place("type"), "child_named", "error", message, 'add child_graph="FILE.dot"'
            )


def child_exists(pipeline: Pipeline, read: FileReader) -> Iterator[Diagnostic]:
    @cache
    def problem(path: str) -> str:
        try:
            read(beside(pipeline.source.name, path))
        except (AttractorError, KeyError) as error:  # A resumed run reads from a mapping of its files.
            return str(error)
        return ""

    children = [stage for stage in pipeline.of_kind("child") if "$" not in stage.child_graph]
    others = (stage for stage in pipeline.stages.values() if children and stage.kind != "child")
    text = "\n".join(f"{stage.prompt or stage.label} {stage.tool_command}" for stage in others)
    spoken_of = {word.rstrip(".") for word in re.findall(r"[\w.-]+", text)}
    for stage in children:
        # A run keeps a copy of what is read here, so a file that a stage may write is not read.
        if posixpath.basename(stage.child_graph) not in spoken_of and problem(stage.child_graph):
            message = f"the child of `{stage.id}` is not beside the pipeline: {problem(stage.child_graph)}"
            fix = "correct the path, unless the file will be in the workdir when the stage is reached"
            yield pipeline.diagnostic(stage.place("child_graph"), "missing_child", "warning", message, fix)


def schemas(pipeline: Pipeline) -> Iterator[Diagnostic]:
    problems: dict[bytes, str] = {}
    for stage in pipeline.stages.values():
        if stage.schema is not None:
            if (text := msgspec.json.encode(stage.schema)) not in problems:
                problems[text] = _schema_problem(stage.schema)
            if problems[text]:
                message = f"the `output_schema` of `{stage.id}` is not a valid JSON Schema: {problems[text]}"
                fix = "correct it; a `$ref` can point only within the schema"
                yield pipeline.diagnostic(stage.place("output_schema"), "output_schema_valid", "error", message, fix)


def _schema_problem(schema: dict[str, Any]) -> str:
    import jsonschema_rs

    def refuse(uri: str) -> NoReturn:
        raise ValueError(f"{uri} is not fetched")

    try:
        jsonschema_rs.validator_for(schema, retriever=refuse)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return str(error).partition("\n")[0][:300]
    return ""

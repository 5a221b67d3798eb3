"""The rule for values that are read and that nothing can write."""

import re
from collections.abc import Collection, Iterator
from functools import cache, cached_property

from attractor.graph.answers import STAGE_RESULTS, is_engines
from attractor.graph.dialects import fallback_name, value_name
from attractor.graph.lint.origins import Origins, is_mute
from attractor.graph.lint.spelling import comparisons
from attractor.graph.pipeline import KINDS, Pipeline
from attractor.graph.source import Diagnostic, Speller
from attractor.graph.variables import REFERENCE, prefixes, references

_OF_THE_RUN = ("goal", "last_response", "last_stage", "outcome", "preferred_label", "run.workdir", "stage.status_file")
_EXPANDED = ("llm_model", "llm_provider", "fallback_models", "thread_id", "system_prompt")
_SETS_VALUES = re.compile(r"context|json|report_outcome", re.IGNORECASE)
_SCRIPT_VARIABLE = re.compile(r"\b(\w++) ?=|\bfor (\w++) in\b")


def unwritten_values(pipeline: Pipeline, origins: Origins, supplied: Collection[str]) -> Iterator[Diagnostic]:
    writers = _Writers(pipeline, supplied)
    reads: dict[tuple[str, int], bool] = {}
    """Each name and place, and whether the name must be a value. If not, only a misspelt stage is reported."""
    for stage, test, at in comparisons(pipeline):
        if test.key != "outcome":
            deciders = origins.of(stage)
            if asked := not deciders or any(other.kind == "llm" for other in deciders):
                writers.asked.add(test.key)
            reads[test.key, at] = not asked
    names_in = cache(_names_in)  # Many stages may share one long prompt.
    for stage in pipeline.stages.values():
        settings = ((name, stage.written[name][0]) for name in _EXPANDED if name in stage.written)
        for attribute, text in (("prompt", stage.prompt), ("tool_command", stage.tool_command), *settings):
            for name, needed in names_in(text) if "$" in text else ():
                key = name, stage.place(attribute)
                reads[key] = (needed and attribute != "tool_command") or reads.get(key, False)
        if stage.for_each:
            reference = REFERENCE.fullmatch(stage.for_each)
            name = reference["braced"] or reference["bare"] if reference else stage.for_each
            reads[name, stage.place("for_each")] = True
        for name in stage.tool_env:
            reads[name, stage.place("tool_env")] = True
    for (name, at), needed in reads.items():
        if (needed or "." in name) and (problem := writers.problem(name, needed)):
            yield pipeline.diagnostic(at, problem[0], "warning", *problem[1:])


def _names_in(text: str) -> dict[tuple[str, bool], None]:
    """Each name, and whether a prompt needs it. Capitals are the custom for the shell's, which prompts often quote."""
    names = ((found["braced"] or found["bare"], found) for found in references(text))
    return {(name, not (found["bare"] or name.isupper()) and found["default"] is None): None for name, found in names}


class _Writers:
    def __init__(self, pipeline: Pipeline, supplied: Collection[str]) -> None:
        self.pipeline = pipeline
        self.supplied = supplied
        self.asked: set[str] = set()
        """What models are asked for, because their edges test it."""
        self.stages = Speller(pipeline.stages)
        self.results = Speller(STAGE_RESULTS)

    def problem(self, written: str, needed: bool) -> tuple[str, str, str] | None:
        """The rule, message and fix, if nothing writes the name."""
        name = value_name(written)
        if any(self.is_declared(prefix) for prefix in (*prefixes(name[:200]), fallback_name(name))):
            return None
        head, _, rest = name.partition(".")
        if rest.partition(".")[0] in STAGE_RESULTS and (meant := self.stages.nearest(head)):
            message = f"`{written}` names the stage `{head}`, and there is none"
            return "unknown_stage", message, f"did you mean `{meant}.{rest}`?"
        if not needed or any(prefix in self.asked for prefix in prefixes(name[:200])):
            return None
        if name.rpartition(".")[2] in self.words:
            return None
        if head in self.pipeline.stages and rest:
            field = self.results.nearest(rest)
            meant = field and f"{head}.{field}"
        else:
            meant = self.values.nearest(name)
        if not meant and self.is_open:
            return None
        fix = f'declare it as an input (vars="{name}"), or have an earlier stage write it (output_key="{name}")'
        return "unwritten_value", f"nothing writes the value `{written}`", f"did you mean `{meant}`?" if meant else fix

    def is_declared(self, name: str) -> bool:
        if name.startswith("graph."):
            return name == "graph.goal" or name[6:] in self.pipeline.written or name in self.names
        return is_engines(name, self.pipeline.stages) or name in self.names

    @cached_property
    def names(self) -> dict[str, None]:
        names = [*_OF_THE_RUN, *self.pipeline.inputs, *map(value_name, self.supplied)]
        names += (f"graph.{name}" for name in self.pipeline.written)
        names += sorted(self.pipeline.supplied)
        return dict.fromkeys(names)

    @cached_property
    def values(self) -> Speller:
        return Speller((*self.names, *sorted(self.asked)))

    @cached_property
    def words(self) -> set[str]:
        """Names that a prompt may have its model set, or that belong to a script quoted in one."""
        words: set[str] = set()
        for prompt in {stage.prompt or stage.label for stage in self.pipeline.of_kind("llm")}:
            text = REFERENCE.sub(" ", prompt)
            if _SETS_VALUES.search(text):
                words.update(re.findall(r"\w+", text), re.findall(r"[\w-]+", text))
            elif "=" in text or "for " in text:
                words.update(assigned or looped for assigned, looped in _SCRIPT_VARIABLE.findall(text))
        return words

    @cached_property
    def is_open(self) -> bool:
        """Whether some stage writes values whose names are not in the file."""
        return any(
            stage.kind not in KINDS
            or (stage.kind == "tool" and not is_mute(stage))
            or (stage.kind == "child" and not stage.outputs)
            or (stage.schema is not None and "properties" not in stage.schema)
            for stage in self.pipeline.stages.values()
        )

"""Loading pipelines, with whatever the user has added to the language."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from attractor.graph.lint import Rule
from attractor.graph.load import Loader, Transform
from attractor.graph.paths import FileReader
from attractor.graph.pipeline import Pipeline
from attractor.graph.source import Diagnostic
from attractor.runs.model_lint import retired_models
from attractor.runs.plugins import declared, installed
from attractor.runs.starters import read_pipeline

if TYPE_CHECKING:
    from attractor.engine.handlers.registry import BackendFunction, CustomHandler


class Extensions(Struct, frozen=True, kw_only=True):
    handlers: "Mapping[str, CustomHandler]" = {}
    """By the `type` that a stage gives."""
    backends: "Mapping[str, BackendFunction]" = {}
    """By the name that `backend` gives."""
    transforms: Sequence[Transform] = ()
    rules: Sequence[Rule] = ()

    def loader(self, read: FileReader = read_pipeline) -> Loader:
        """With what installed packages add, which comes before what was given."""
        transforms = (*installed("transforms").values(), *self.transforms)
        rules = (retired_models, *installed("rules").values(), *self.rules)
        return Loader(read, transforms, rules, (*declared("handlers"), *self.handlers))


def only_passing(allowed: Collection[str]) -> Rule:
    """For a server that confines commands, from which `pass_env` would let a request read its keys."""

    def rule(pipeline: Pipeline) -> Iterator[Diagnostic]:
        for stage in pipeline.stages.values():
            for name in sorted(set(stage.pass_env).difference(allowed)):
                fix = f"leave it out, or serve with --allow-env {name}"
                message = f"this server does not pass {name} to commands"
                yield pipeline.diagnostic(stage.place("pass_env"), "pass_env", "error", message, fix)

    return rule


def validate(file: str | Path) -> list[Diagnostic]:
    """Everything that is wrong with a pipeline, or looks it. One with an `error` cannot run."""
    return Extensions().loader().check(str(file))

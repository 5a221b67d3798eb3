"""Loading pipelines, with whatever the user has added to the language."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from attractor.graph.lint import Rule
from attractor.graph.load import Loader, Transform
from attractor.graph.paths import FileReader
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


def validate(file: str | Path) -> list[Diagnostic]:
    """Everything that is wrong with a pipeline, or looks it. One with an `error` cannot run."""
    return Extensions().loader().check(str(file))

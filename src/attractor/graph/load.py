"""The way in: read, parse, transform, type and lint a pipeline."""

from collections.abc import Callable, Collection, Sequence

from msgspec import Struct

from attractor.errors import AttractorError
from attractor.graph.build import build
from attractor.graph.dot import Digraph, parse
from attractor.graph.lint import Rule, doubts, faults
from attractor.graph.paths import FileReader
from attractor.graph.pipeline import Pipeline
from attractor.graph.source import Diagnostic, PipelineError, Source

Transform = Callable[[Digraph], Digraph]


class Loader(Struct, frozen=True):
    read: FileReader
    transforms: Sequence[Transform] = ()
    rules: Sequence[Rule] = ()
    """Applied after the built-in ones."""
    kinds: Collection[str] = ()
    """The types that have a custom handler."""

    def load(self, file: str, supplied: Collection[str] = ()) -> tuple[Pipeline, list[Diagnostic]]:
        """The pipeline and its warnings. Raises `PipelineError`, with every diagnostic, if it has an error.

        `supplied` names the values that the run is given.
        """
        try:
            text = self.read(file)
        except AttractorError as error:
            fix = "give the path of a DOT file saved as UTF-8"
            raise PipelineError([Diagnostic(file, 1, 1, "unreadable", "error", str(error), fix)]) from error
        digraph = parse(Source(file, text))
        for transform in self.transforms:
            digraph = transform(digraph)
        pipeline, found = build(digraph, self.read)
        found += faults(pipeline, self.kinds)
        if not _has_error(found):
            found += doubts(pipeline, self.read, supplied)
        for rule in self.rules:
            found += rule(pipeline)
        found.sort(key=lambda diagnostic: (diagnostic.line, diagnostic.column))
        if _has_error(found):
            raise PipelineError(found)
        return pipeline, found

    def check(self, file: str) -> list[Diagnostic]:
        try:
            return self.load(file)[1]
        except PipelineError as error:
            return error.diagnostics


def _has_error(found: list[Diagnostic]) -> bool:
    return any(diagnostic.severity == "error" for diagnostic in found)

"""The pipelines of a run, loaded from its own copies of their files."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from attractor.config import read_text
from attractor.engine.run import Pause, StageFailure, Step
from attractor.errors import AttractorError
from attractor.graph.load import Loader
from attractor.graph.paths import FileReader, child_paths
from attractor.graph.pipeline import Pipeline
from attractor.graph.source import PipelineError
from attractor.journal.records import Included
from attractor.workspace.git import git, repository_root

_A_WORKERS_ROOT = re.compile(r".*/\.private/(checkout|worktrees/[^/]+)")


class Sources:
    """A source is a pipeline's path. One that was loaded in mid-run has `#` and a number after it."""

    def __init__(
        self,
        files: dict[str, str],
        included: dict[str, Included],
        loader: Callable[[FileReader], Loader],
        check: Callable[[Pipeline], None],
    ) -> None:
        """`check` raises if the run lacks something that a pipeline needs."""
        self.files = files
        self.included = included
        self.loaded: dict[str, Pipeline] = {}
        self._loader = loader
        self._check = check

    def load(self, source: str) -> Pipeline:
        if source not in self.loaded:
            late = self.included.get(source)
            files, path = (late.files, late.file) if late else (self.files, source)
            self.loaded[source] = self._loader(from_copies(files)).load(path)[0]
        return self.loaded[source]

    def child(self, step: Step) -> str:
        """The source of a stage's child: the run's copy, unless a stage has written the file since."""
        name, state = step.expand(step.stage.child_graph), step.run.state
        parent = self.included[source].file if (source := step.lane.opened.source) in self.included else source
        paths = child_paths(parent, step.workspace.root, name)
        if twin := _in_checkout(step, paths[0], has_copy=paths[0] in self.files):
            return self._include(step, twin)
        twin = _in_worktree(step, paths[0])
        if twin and state.was_running_at(os.path.getmtime(twin)) and read_text(twin) != self.files.get(paths[0]):
            return self._include(step, twin)
        for path in paths:
            written = path == paths[1] or Path(path).is_relative_to(step.workspace.root)
            written = written and os.path.isfile(path) and state.was_running_at(os.path.getmtime(path))
            if path in self.files and not written:
                return path
            if os.path.isfile(path):
                return self._include(step, path)
        raise StageFailure(f"its child pipeline, {name}, is neither beside the pipeline nor in the workdir")

    def _include(self, step: Step, path: str) -> str:
        files: dict[str, str] = {}
        roots = (step.workspace.root, Path(os.path.realpath(Path(step.run.state.created.file).parent)))

        def read(file: str) -> str:
            # A model may have written this pipeline, so it can reach no further than a model could.
            if not any(Path(os.path.realpath(file)).is_relative_to(root) for root in roots):
                raise AttractorError(f"{file} is outside the workdir and the pipeline's folder")
            return files.setdefault(file, step.workspace.secrets.redact(read_text(file)))

        try:
            pipeline = self._loader(read).load(path)[0]
        except PipelineError as error:
            raise StageFailure(f"its child pipeline cannot run:\n{error}") from error
        try:
            self._check(pipeline)
        except AttractorError as error:
            raise Pause(f"the child of `{step.stage.id}` cannot run: {error}") from error
        for source, earlier in self.included.items():
            if (earlier.file, earlier.files) == (path, files):
                return source
        source = f"{path}#{step.run.state.length}"
        step.run.record(Included(source, path, files))
        self.loaded[source] = pipeline
        return source


def _in_worktree(step: Step, path: str) -> str:
    """The lane's own version of a file of the repository, if it works in a worktree that has one."""
    created, worktree = step.run.state.created, step.run.services.places.worktree_of(step.lane.workdir)
    root = worktree and repository_root(Path((created.origin or created).workdir))
    if not (worktree and root and Path(path).is_relative_to(root)):
        return ""
    twin = worktree.path / Path(path).relative_to(root)
    return str(twin) if twin.is_file() and twin.is_relative_to(step.workspace.root) else ""


def _in_checkout(step: Step, path: str, *, has_copy: bool) -> str:
    """A fleet worker's version of a file that the submitter or an earlier worker had, unless the copy will do."""
    if not ((remote := step.run.state.created.remote) and (root := repository_root(step.workspace.root))):
        return ""
    theirs = found[0] if (found := _A_WORKERS_ROOT.match(path)) else remote.clone
    if not (theirs and Path(path).is_relative_to(theirs)):
        return ""
    twin = root / (name := Path(path).relative_to(theirs))
    if not (twin.is_file() and twin.is_relative_to(step.workspace.root)):
        return ""
    first = git(root, "rev-parse", "-q", "--verify", f"{remote.commit}:{name}", allowed=(0, 1))
    return "" if has_copy and first == git(root, "hash-object", str(twin)) else str(twin)


def from_copies(files: Mapping[str, str]) -> FileReader:
    def read(path: str) -> str:
        if path not in files:
            raise AttractorError(f"{path} is not among the files that came with the pipeline")
        return files[path]

    return read

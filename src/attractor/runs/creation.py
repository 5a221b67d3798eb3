"""From a pipeline file and the caller's wishes to a run's first record."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import msgspec

from attractor.engine.sources import from_copies
from attractor.engine.values import first_values
from attractor.errors import AttractorError
from attractor.graph.dialects import value_name
from attractor.graph.dot import quote
from attractor.graph.load import Loader
from attractor.graph.paths import child_paths
from attractor.graph.pipeline import KINDS, Pipeline
from attractor.graph.source import nearest
from attractor.graph.variables import references
from attractor.journal.records import RunCreated
from attractor.nesting import MAX_NESTING, is_shallow
from attractor.runs import settings
from attractor.runs.loading import Extensions
from attractor.runs.settings import Options
from attractor.runs.starters import read_pipeline


class MissingInputs(AttractorError):
    def __init__(self, names: str, how: str = "with --var NAME=VALUE") -> None:
        super().__init__(f"the pipeline needs {names}; give each {how}")
        self.names = names


def create(
    run: str,
    file: str | Path,
    extensions: Extensions,
    *,
    workdir: str | Path,
    goal: str | None,
    variables: Mapping[str, object],
    given_files: Mapping[str, str] | None,
    options: Options,
) -> tuple[RunCreated, dict[str, Pipeline], list[str]]:
    """The record, the pipelines by their paths, and the warnings."""
    if not is_shallow(dict(variables)):
        raise AttractorError(f"a value is nested more than {MAX_NESTING} deep; flatten it, or give it as text")
    files: dict[str, str] = {}

    def read(path: str) -> str:
        return files.setdefault(
            os.path.abspath(path), (read_pipeline if given_files is None else from_copies(given_files))(path)
        )

    pipeline, warnings = extensions.loader(read).load(str(file), variables)
    if not (folder := Path(workdir).resolve()).is_dir():
        raise AttractorError(f"the workdir {workdir} is not a folder; create it first")
    exists = os.path.isfile if given_files is None else given_files.__contains__
    loaded = _load_children(os.path.abspath(file), pipeline, folder, extensions.loader(read), exists)
    inputs = _inputs(pipeline, goal, variables)
    created = RunCreated(
        id=run,
        name=pipeline.name or Path(file).stem,
        goal=str(inputs["graph.goal"]),
        file=os.path.abspath(file),
        files=files,
        workdir=str(folder),
        inputs=inputs,
        settings=settings.for_new_run(pipeline, folder, options),
    )
    try:
        created = msgspec.json.decode(msgspec.json.encode(created), type=RunCreated)
    except (TypeError, UnicodeError) as error:
        raise AttractorError(f"paths and values must be UTF-8 text, or else JSON data: {error}") from error
    unreal = f"{os.path.dirname(file)}/" if given_files else ""  # Given files are in no folder that their author knows.
    doubts = [f"{d.file.removeprefix(unreal)}:{d.line}: {d.message}" for d in warnings if d.severity == "warning"]
    return created, loaded, [*doubts, *unread_values(pipeline, variables).values()]


def unread_values(pipeline: Pipeline, given: Iterable[str]) -> dict[str, str]:
    """A warning for each given value that the pipeline never names.

    A child or a custom stage may read any value, so beside one only a likely misspelling counts.
    """
    if not (names := [name for name in given if not value_name(name).startswith("graph.")]):
        return {}
    stages = pipeline.stages.values()
    text = "\n".join([pipeline.source.text, *(f"{s.prompt} {s.system_prompt} {s.tool_command}" for s in stages)])
    words = set(re.findall(r"\w+", text.replace("KILROY_INPUT_", "")))
    words |= {word.lower() for word in words if word.isupper()}
    read = {*pipeline.inputs, *(found["braced"] or found["bare"] for found in references(text))}
    is_open = any(stage.kind == "child" or stage.kind not in KINDS for stage in stages)
    unread = [name for name in names if name not in read and not words >= {*re.findall(r"\w+", value_name(name))}]
    return {
        name: f"the pipeline never reads the value `{name}`" + f"; did you mean `{meant}`?" * bool(meant)
        for name in unread
        if (meant := nearest(name, read)) or not is_open
    }


def one_task(task: str, attributes: Mapping[str, str]) -> dict[str, object]:
    """The arguments of `Runner.run` for a pipeline whose one stage gives the agent this task."""
    if not task.strip():
        raise AttractorError("the task is empty; say what the agent is to do")
    settings = "".join(f", {name}={quote(value)}" for name, value in attributes.items())
    text = f'digraph Agent {{ agent [prompt="${{task}}"{settings}]; start -> agent -> end }}'
    return {"file": "agent.dot", "files": {"agent.dot": text}, "variables": {"task": task}}


def make_logs_dir(folder: Path) -> None:
    """Refuse now a folder that cannot be made, or in which the run would write over someone else's manifest."""
    if (folder / "manifest.json").exists() and not (folder / "checkpoint.json").exists():
        raise AttractorError(f"{folder} has a manifest.json that is not a run's; give --logs-dir another folder")
    try:
        if not folder.is_dir():
            folder.mkdir(parents=True, exist_ok=True)
            # Inside a repository, the logs would otherwise count as the run's work.
            (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise AttractorError(f"cannot make {folder}: {error.strerror}; give --logs-dir another folder") from error


def _inputs(pipeline: Pipeline, goal: str | None, variables: Mapping[str, object]) -> dict[str, object]:
    try:
        return first_values(pipeline, {**variables, **({} if goal is None else {"goal": goal})})
    except ValueError as missing:
        raise MissingInputs(str(missing)) from missing


def _load_children(
    top: str, pipeline: Pipeline, workdir: Path, loader: Loader, exists: Callable[[str], bool]
) -> dict[str, Pipeline]:
    """The pipeline and each child that exists already, so that a fault in one refuses the run before it starts."""
    loaded, queue = {top: pipeline}, [top]
    for parent in queue:
        for stage in loaded[parent].of_kind("child"):
            paths = child_paths(parent, workdir, stage.child_graph)
            if (path := next(filter(exists, paths), None)) and path not in loaded:
                loaded[path] = loader.load(path)[0]
                queue.append(path)
    return loaded

"""What a run would do. It calls no model, runs no command, asks nobody and writes nothing."""

import os
from collections.abc import Callable, Mapping
from inspect import signature
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from attractor.engine.sources import from_copies
from attractor.errors import AttractorError
from attractor.graph.answers import is_engines
from attractor.graph.choices import choices_of
from attractor.graph.dialects import lookup_in, value_name
from attractor.graph.load import Loader
from attractor.graph.paths import child_paths
from attractor.graph.pipeline import Pipeline, Stage
from attractor.graph.source import Diagnostic, PipelineError
from attractor.graph.variables import Lookup, expand
from attractor.runs import settings
from attractor.runs.creation import unread_values
from attractor.runs.forecast import Forecast, Hop
from attractor.runs.loading import Extensions
from attractor.runs.outline import Models, known_values
from attractor.runs.runner import Runner
from attractor.runs.starters import read_pipeline

MAX_NESTING = 50


class Preview(Struct, kw_only=True):
    """A stage on the route. A value that only a run can supply stays a reference."""

    id: str
    kind: str
    file: str
    depth: int
    """How many forks and children it is inside."""
    via: str
    """The condition or label of the edge that leads to it."""
    goal_gate: bool
    model: str | None = None
    provider: str | None = None
    configured: bool | None = None
    prompt: str = ""
    system_prompt: str = ""
    command: str = ""
    note: str = ""


class DryRun(Struct, kw_only=True):
    id: None = None
    dry_run: bool = True
    name: str
    goal: str
    status: Literal["completed", "failed"]
    """`completed` says that there is a route to an exit, and nothing of the work."""
    error: str | None
    completed_nodes: list[str]
    unresolved: list[str] = []
    cost_usd: float = 0.0
    max_budget_usd: float
    max_steps: int
    stages: list[Preview]
    off_route: list[str]
    missing_inputs: list[str]
    warnings: list[str]
    context: dict[str, object]


def dry_run(
    file: str | Path,
    *,
    workdir: str | Path = ".",
    goal: str | None = None,
    variables: Mapping[str, object] | None = None,
    files: Mapping[str, str] | None = None,
    **options: Any,
) -> DryRun:
    """Each stage along the route that a run takes if all goes well. It takes what `attractor.run` takes."""
    own = {name: options.pop(name, None) for call in (Runner, Runner.run) for name in signature(call).parameters}
    extensions: dict[str, Any] = {name: own[name] for name in Extensions.__struct_fields__ if own.get(name)}
    loader = Extensions(**extensions).loader(read_pipeline if files is None else from_copies(files))
    pipeline, diagnostics = loader.load(str(file), variables or ())
    if not Path(workdir).is_dir():
        raise AttractorError(f"the workdir {workdir} is not a folder; create it first")
    chosen = settings.for_new_run(pipeline, Path(workdir), settings.Options(**options))
    given = {value_name(name): value for name, value in (variables or {}).items()}
    values = known_values(pipeline, given if goal is None else given | {"graph.goal": goal})
    exists = os.path.isfile if files is None else files.__contains__
    tour = _Tour(loader, Models(chosen, own["client"]), Path(workdir), exists)
    passed = tour.pipeline(pipeline, diagnostics, values, 0)
    return DryRun(
        name=pipeline.name or Path(file).stem,
        goal=str(values["graph.goal"]),
        status="failed" if tour.errors else "completed",
        error="\n".join(tour.errors) or None,
        completed_nodes=[stage.id for stage in tour.stages],
        max_budget_usd=chosen.max_budget_usd,
        max_steps=chosen.max_steps,
        stages=tour.stages,
        off_route=[name for name in pipeline.stages if name not in passed],
        missing_inputs=[name for name in pipeline.inputs if name not in values],
        warnings=[*tour.warnings, *unread_values(pipeline, variables or ()).values()],
        context=values,
    )


class _Tour:
    def __init__(self, loader: Loader, models: Models, workdir: Path, exists: Callable[[str], bool]) -> None:
        self.loader = loader
        self.models = models
        self.workdir = workdir
        self.exists = exists
        self.prefix = ""
        """What a run puts before the name of a stage in the child that is being shown."""
        self.stages: list[Preview] = []
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self.files: set[str] = set()

    def pipeline(
        self, pipeline: Pipeline, diagnostics: list[Diagnostic], values: Mapping[str, object], depth: int
    ) -> set[str]:
        """Show a pipeline's route, and give the stages on it."""
        file = pipeline.source.name
        self.files.add(os.path.abspath(file))
        self.warnings += [f"{d.file}:{d.line}: {d.message}" for d in diagnostics if d.severity == "warning"]
        settled = {name: value for name, value in values.items() if not (depth and "$" in str(value))}
        forecast = Forecast(pipeline, lookup_in(settled))
        # An engine's value stays a reference even where it has a default, since a run may well set it.
        lookup = lookup_in(values, lambda name: f"${{{name}}}" if _comes_later(name, pipeline) else None)
        if not self.lane(forecast, Hop(pipeline.start), "", lookup, depth):
            self.errors.append(f"{file}: no route leads from `{pipeline.start.id}` to an exit at which a run succeeds")
        elif missed := [name for name in forecast.required if name not in forecast.claimed]:
            self.errors.append(f"{file}: the route cannot also pass the required goal gate `{missed[0]}`")
        return forecast.claimed

    def lane(self, forecast: Forecast, first: Hop, join: str, lookup: Lookup, depth: int) -> bool:
        if (route := forecast.route(first, join)) is None:
            return False
        for hop in route:
            stage = hop.stage
            self.stages.append(preview := self.preview(forecast.pipeline, hop, lookup, depth))
            if hop.detour:
                self.warnings.append(f"the route reaches `{stage.id}` only by a way that is not for a first success")
            if stage.kind in ("fork", "child") and depth >= MAX_NESTING:
                self.errors.append(f"`{stage.id}` is nested more than {MAX_NESTING} deep")
            elif stage.kind == "fork":
                for branch in forecast.branches(stage):
                    if not self.lane(forecast, branch, stage.join, lookup, depth + 1):
                        self.errors.append(f"the branch `{branch.stage.id}` of `{stage.id}` leads to no join or exit")
            elif stage.kind == "child":
                preview.note = self.child(forecast.pipeline, stage, lookup, depth + 1)
        return True

    def child(self, parent: Pipeline, stage: Stage, lookup: Lookup, depth: int) -> str:
        """Show a child pipeline if it exists, and say what became of it."""
        name = expand(stage.child_graph, lookup)
        paths = child_paths(parent.source.name, self.workdir, name)
        if (file := next(filter(self.exists, paths), None)) is None:
            return f"runs {name}, which is not there yet: an earlier stage must write it"
        note = f"runs {file}" + f", up to {stage.max_iterations} times" * (stage.max_iterations > 1)
        if os.path.abspath(file) in self.files:
            return f"{note} (shown above)"
        try:
            child, diagnostics = self.loader.load(file)
        except PipelineError as error:
            self.errors.append(str(error))
            return note
        given = {key: value for key in child.inputs if (value := lookup(key)) is not None}
        given |= {value_name(key): expand(text, lookup) for key, text in stage.child_inputs.items()}
        if not child.goal:
            given.setdefault("graph.goal", expand("$goal", lookup))
        outer, self.prefix = self.prefix, f"{self.prefix}{stage.id}/"
        self.pipeline(child, diagnostics, known_values(child, given), depth)
        self.prefix = outer
        return note

    def preview(self, pipeline: Pipeline, hop: Hop, lookup: Lookup, depth: int) -> Preview:
        stage, model = hop.stage, self.models.of(hop.stage, lookup)
        preview = Preview(
            id=self.prefix + stage.id,
            kind=stage.kind,
            file=pipeline.source.name,
            depth=depth,
            via=(hop.edge.condition_text or hop.edge.label) if hop.edge else "",
            goal_gate=bool(stage.goal_gate),
            model=model.model,
            provider=model.provider,
            configured=model.configured,
            prompt=expand(stage.prompt or stage.title * (stage.kind in ("llm", "human")), lookup),
        )
        match stage.kind:
            case "llm":
                preview.system_prompt = expand(stage.system_prompt, lookup)
            case "tool":
                preview.prompt, preview.command = "", expand(stage.tool_command, lookup)
            case "human":
                choices = ", ".join(f"[{choice.key}] {choice.label}" for choice in choices_of(stage))
                preview.note = f"asks a person: {choices or 'free text'}"
            case "fork":
                each = f"one branch for each item of {stage.for_each}" if stage.for_each else "branches in parallel"
                preview.note = each + f", joined at {stage.join}" * bool(stage.join)
            case _:
                pass
        return preview


def _comes_later(name: str, pipeline: Pipeline) -> bool:
    return is_engines(name, pipeline.stages) and not name.startswith("graph.")

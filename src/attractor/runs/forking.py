"""A new run that begins in the middle of an old one, with the context and files of that moment."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from attractor.engine.sources import from_copies
from attractor.engine.values import first_values
from attractor.errors import AttractorError
from attractor.graph.pipeline import Pipeline
from attractor.graph.source import did_you_mean
from attractor.journal import records
from attractor.journal.records import Origin, Record, RunCreated, StageStarted
from attractor.journal.state import RunState
from attractor.journal.store import Store
from attractor.llm.transcript import UserInput
from attractor.runs import creation, settings
from attractor.runs.loading import Extensions
from attractor.runs.settings import Changes
from attractor.wording import count

_NOT_INHERITED = (
    records.RunCreated,
    records.RunQueued,
    records.Arrived,
    records.Shipped,
    records.RunStarted,
    records.RunStopped,
    records.CallReserved,
    records.CallSettled,
    records.Warned,
    records.Noted,
    records.SteeringQueued,
)


class Moment(Struct):
    """Just before a visit to a stage."""

    run: str
    start: StageStarted
    history: list[Record]
    """What led there, without what it cost."""
    origin: Origin


def moment_before(store: Store, state: RunState, stage: str) -> Moment:
    """`stage` means its last visit, and `stage#2` its second."""
    name, _, which = (
        stage.rpartition("#") if stage.rpartition("#")[2].isdecimal() and "#" in stage else (stage, "", "0")
    )
    run = state.created.id
    kept = [record for record in store.records(run) if _is_inherited(record)]
    starts = [(at, record) for at, record in enumerate(kept) if isinstance(record, StageStarted)]
    visits = [
        (step, at, start)
        for step, (at, start) in enumerate(starts, 1)
        if not start.lane and start.stage == name and start.attempt == 1
    ]
    if not visits or int(which) > len(visits):
        raise AttractorError(_why_not(state, name, len(visits)))
    step, at, start = visits[int(which) - 1]
    if start.kind == "join":
        raise AttractorError(f"`{name}` is a fan-in, which needs its branches; fork from the stage that starts them")
    snapshots = [record for record in kept if isinstance(record, records.Snapshotted) and not record.lane]
    if not (before := [snapshot for snapshot in snapshots if snapshot.step < step]):
        raise AttractorError(f"the run {run} was not in a git repository, so the files of that moment are not known")
    if before[-1].step < _last_change(kept[:at]):
        raise AttractorError(f"the snapshot before `{name}` failed, so those files are not known; fork from earlier")
    created = state.created
    workdir, head = (
        (created.origin.workdir, created.origin.head) if created.origin else (created.workdir, before[0].commit)
    )
    late = [record for record in kept[at:] if record is before[-1] or record is before[0]]
    return Moment(run, start, kept[:at] + late, Origin(workdir, head, before[-1].commit))


def _last_change(history: list[Record]) -> int:
    """The last step on the main path that may have changed files."""
    steps = current = last = 0
    for record in history:
        if isinstance(record, StageStarted):
            steps += 1
            current = current if record.lane else steps
        elif isinstance(record, records.StageFinished) and record.touched and not record.lane:
            last = current
    return last


def _is_inherited(record: Record) -> bool:
    if isinstance(record, records.Turn):
        return isinstance(record.entry, UserInput) and record.entry.source == "task" and "/" not in record.session
    return not isinstance(record, _NOT_INHERITED)


def _why_not(state: RunState, name: str, visits: int) -> str:
    run = state.created.id
    if visits:
        return f"the run {run} visited `{name}` only {count(visits, 'time')}"
    if name in state.stages:
        return f"`{name}` ran in a branch or a child; fork from the stage that started that"
    advice = did_you_mean(name, state.stages, "`attractor show` gives its path")
    return f"the run {run} never reached `{name}`; {advice}"


def create(
    run: str, old: RunState, moment: Moment, edited: str | Path | None, extensions: Extensions, changes: Changes
) -> tuple[RunCreated, dict[str, Pipeline], list[str]]:
    """As for any new run, but with the old one's inputs and settings."""
    before = old.created
    given = {name: value for name, value in before.inputs.items() if not name.startswith("graph.")}
    file, files = (edited, None) if edited else (before.file, before.files)
    workdir = "/" if before.remote else moment.origin.workdir
    created, loaded, warnings = creation.create(
        run, file, extensions, workdir=workdir, goal=None, variables=given, given_files=files, options={}
    )
    if not edited or created.inputs.get("graph.goal") == _written_goal(before, extensions, given):
        created.goal = created.inputs["graph.goal"] = before.goal  # It may have come from --goal.
    created.settings = settings.changed(replace(old.settings, logs_dir=""), changes)
    return created, loaded, warnings


def _written_goal(created: RunCreated, extensions: Extensions, given: dict[str, object]) -> object:
    pipeline, _ = extensions.loader(from_copies(created.files)).load(created.file)
    return first_values(pipeline, given)["graph.goal"]


def opening(moment: Moment, pipeline: Pipeline, edited: bool) -> Iterator[Record]:
    """The records with which the new run begins, after its first."""
    if (stage := pipeline.stages.get(moment.start.stage)) is None:
        raise AttractorError(f"{pipeline.source.name} has no stage `{moment.start.stage}`")
    yield from moment.history
    yield records.Forked(moment.run)
    # An edge is known by its place in the file, which an edit may have changed.
    edge = None if edited else moment.start.edge
    yield replace(moment.start, kind=stage.kind, edge=edge, why=f"forked from {moment.run}")

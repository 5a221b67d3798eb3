"""The stage types `plan.*` and `tasks.*`. None calls a model, and each is safe to run again after a crash."""

import re
from pathlib import Path
from typing import Any

import msgspec

from attractor.engine.run import Pause, StageFailure, Step
from attractor.errors import AttractorError
from attractor.journal.records import Outcome
from attractor.planning import documents
from attractor.planning.beads import tracker_for
from attractor.planning.checks import check_for
from attractor.planning.tasks import Epic, Task, Tracker, digest_of, in_order

DEFAULT_ATTEMPTS = 3
_FENCED = re.compile(r"(`{3,})(?:markdown|md)?\n(.*)\n\1", re.DOTALL)


async def handle(step: Step) -> Outcome:
    """A fault of the tracker or the disk is no verdict on the work, so it pauses the run."""
    try:
        return await _HANDLERS[step.stage.kind](step)
    except (AttractorError, OSError) as fault:
        raise Pause(f"`{step.stage.id}` could not run: {fault}") from fault


async def _begin(step: Step) -> Outcome:
    """Find out, before anything is spent, whether the work can be checked, and where its documents can go."""
    try:
        command = _test_command(step)
    except AttractorError as problem:
        raise StageFailure(str(problem)) from problem
    taken = any(documents.default_path(step.workspace.root, kind).exists() for kind in ("prd", "spec"))
    folder = Path(".attractor", step.run.state.created.id if taken else "")
    paths = {"prd_path": str(folder / "prd.md"), "spec_path": str(folder / "spec.md")}
    return Outcome(context_updates={"idea": _given(step, "idea"), **paths}, output=f"Tests are run by: {command}")


async def _read(step: Step) -> Outcome:
    text = step.workspace.read_bytes(_given(step, "path")).decode(errors="replace")
    return Outcome(output=step.workspace.secrets.redact(text))


async def _write(step: Step) -> Outcome:
    name, text = _given(step, "path"), _given(step, "text").strip()
    text = (fenced[2] if (fenced := _FENCED.fullmatch(text)) else text) + "\n"
    if not re.search(r"^#+ ", text, re.MULTILINE):
        raise StageFailure("the reply has no Markdown heading, so it is not the document; reply with the whole of it")
    # Only whoever started the run can name a file outside the workdir.
    chosen = name == step.run.state.created.inputs.get("document")
    path = Path(name) if chosen else step.workspace.resolve(name)
    if path.exists() and not _is_set(step, "overwrite") and path.read_bytes() != text.encode():
        raise AttractorError(f"{name} exists, and is left as it is; move it away")
    if path.is_relative_to(step.workspace.root):
        step.workspace.write_bytes(path, text.encode())
    else:
        documents.write(path, text)
    return Outcome(output=f"{text}\n" * _is_set(step, "show") + f"Wrote {name}")


async def _find(step: Step) -> Outcome:
    epic = await _tracker(step).find(digest_of(_given(step, "specification")))
    return _made(epic, "found") if epic else Outcome(preferred_label="new")


async def _create(step: Step) -> Outcome:
    try:
        tasks = in_order(msgspec.json.decode(_given(step, "tasks"), type=list[Task]))
    except (AttractorError, msgspec.DecodeError) as problem:
        raise StageFailure(f"nothing was created, because {problem}") from problem
    title, digest = " ".join(_given(step, "title").split()), digest_of(_given(step, "specification"))
    breakdown = Epic(title=title, spec=_given(step, "path"), spec_digest=digest, tasks=tasks)
    if _is_set(step, "dry_run"):
        return Outcome(output=f"{breakdown.outline()}\n\nNothing was created.")
    tracker = _tracker(step)
    return _made(await tracker.find(digest) or await tracker.create(breakdown))


def _made(epic: Epic, label: str = "") -> Outcome:
    output = f"{epic.outline()}\n\nNext: attractor scaffold {epic.id}"
    return Outcome(preferred_label=label, context_updates={"epic_id": epic.id}, output=output)


async def _scaffold(step: Step) -> Outcome:
    """A pipeline that is there already may have been edited, and is kept."""
    epic_id = _given(step, "epic")
    if not (path := step.workspace.resolve(documents.pipeline_path(epic_id))).exists():
        epic = await _tracker(step, epic_id).read(epic_id)
        step.workspace.write_bytes(path, documents.pipeline_for(epic, _test_command(step)).encode())
    return Outcome(context_updates={"epic_pipeline": str(path)}, output=str(path))


async def _next(step: Step) -> Outcome:
    tracker, epic = await _audited(step)
    if not epic.tasks:
        raise StageFailure(f"`{epic.id}` has no tasks")
    if not (left := epic.unfinished):
        if epic.status != "closed":
            await tracker.set_status(epic, epic, "closed")
        output = f"Every task of {epic.id} is closed."
        return Outcome(preferred_label="finished", context_updates={"task_id": "", "tasks_left": []}, output=output)
    if not (ready := await tracker.ready(epic)):
        odd = "".join(f"; {task.id} is {task.status!r}, not open or closed" for task in left if task.status != "open")
        raise StageFailure(f"no task is ready, and these are left blocked: {_listed(left)}{odd}")
    values = {"epic_id": epic.id, "task_id": ready[0].id, "task_attempt": 0, "tasks_left": [task.id for task in left]}
    return Outcome(preferred_label="ready", context_updates=values, output=step.workspace.secrets.redact(str(ready[0])))


async def _attempt(step: Step) -> Outcome:
    limit = _given(step, "attempts") or str(DEFAULT_ATTEMPTS)
    if not limit.isdecimal():
        raise StageFailure(f"`attempts` must be a whole number, not `{limit}`")
    tracker, epic = await _audited(step)
    task, made = _in_hand(step, epic), _recall(step, "task_attempt")
    if made < int(limit):
        return Outcome(context_updates={"task_attempt": made + 1}, output=f"Attempt {made + 1} of {limit} at {task.id}")
    if task.status == "in_progress":  # An agent claimed it, and the next run would pass it over.
        await tracker.set_status(epic, task, "open")
    raise StageFailure(f"{task.id} did not pass in {limit} attempts. Left undone: {_listed(epic.unfinished)}")


async def _audit(step: Step) -> Outcome:
    await _audited(step)
    return Outcome()


async def _close(step: Step) -> Outcome:
    tracker, epic = await _epic(step)
    if (task := _in_hand(step, epic)).status != "closed":
        await tracker.set_status(epic, task, "closed")
    left = [name for name in _recall(step, "tasks_left") if name != task.id]
    return Outcome(context_updates={"tasks_left": left}, output=f"Closed {task.id}: {task.title}")


async def _epic(step: Step) -> tuple[Tracker, Epic]:
    if not (epic_id := _given(step, "epic") or _recall(step, "epic_id")):
        raise StageFailure('no epic is named; begin with a `tasks.next` stage that has epic="ID"')
    tracker = _tracker(step, epic_id)
    return tracker, await tracker.read(epic_id)


async def _audited(step: Step) -> tuple[Tracker, Epic]:
    """An agent can reach the tracker too, but a task that it closes or deletes has passed nothing."""
    tracker, epic = await _epic(step)
    tasks = {task.id: task for task in epic.tasks}
    for name in _recall(step, "tasks_left") or ():
        if name not in tasks:
            raise StageFailure(f"the task {name} has gone from the epic, and had not passed")
        if tasks[name].status == "closed":
            step.run.warn(f"{name} was closed before it had passed, and has been opened again")
            await tracker.set_status(epic, tasks[name], "open")
    if epic.status == "closed" and epic.unfinished:
        await tracker.set_status(epic, epic, "open")
    return tracker, epic


def _in_hand(step: Step, epic: Epic) -> Task:
    name = _recall(step, "task_id")
    if task := next((task for task in epic.tasks if task.id == name), None):
        return task
    raise StageFailure(f"the task {name} has gone from the epic" if name else "no `tasks.next` stage has picked a task")


def _recall(step: Step, name: str) -> Any:
    """The value as one of these stages last set it. In the context, a model's verdict could have replaced it."""
    for visit in sorted(step.lane.finished.values(), key=lambda visit: -visit.step):
        if visit.start.kind in _HANDLERS and visit.outcome and name in visit.outcome.context_updates:
            return visit.outcome.context_updates[name]
    return None


def _listed(tasks: list[Task]) -> str:
    return "; ".join(f"{task.id} ({task.title})" for task in tasks)


def _tracker(step: Step, epic_id: str = "") -> Tracker:
    return tracker_for(step.workspace, epic_id, step.stage.pass_env)


def _test_command(step: Step) -> str:
    given = str(step.lane.inputs.get("test_command") or "")
    return check_for(step.workspace.root, given, "--var test_command=COMMAND")


def _given(step: Step, attribute: str) -> str:
    return step.expand(step.stage.get(attribute))


def _is_set(step: Step, attribute: str) -> bool:
    return _given(step, attribute) == "true"


_HANDLERS = {
    "plan.begin": _begin,
    "plan.read": _read,
    "plan.write": _write,
    "tasks.find": _find,
    "tasks.create": _create,
    "tasks.scaffold": _scaffold,
    "tasks.next": _next,
    "tasks.attempt": _attempt,
    "tasks.audit": _audit,
    "tasks.close": _close,
}

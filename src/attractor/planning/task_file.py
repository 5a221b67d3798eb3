"""Tasks in a plain file, one for each epic, for projects that have no tracker."""

import json
import re
from pathlib import Path

import msgspec
from msgspec.structs import replace

from attractor.errors import AttractorError
from attractor.planning.tasks import Epic, Task
from attractor.workspace.local import Workspace

FOLDER = Path(".attractor/tasks")


def load(workspace: Workspace, path: Path) -> Epic:
    try:
        data = json.loads(workspace.read_bytes(path))  # Unlike msgspec, it takes a BOM and names the line of a fault.
        epic = msgspec.json.decode(msgspec.json.encode(data), type=Epic)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise AttractorError(f"{path} is not a task file ({error}); mend it") from error
    for item in (epic, *epic.tasks):
        item.status = item.status.strip().lower()
    return epic


def save(workspace: Workspace, path: Path, epic: Epic) -> None:
    workspace.write_bytes(path, msgspec.json.format(msgspec.json.encode(epic)) + b"\n")


class TaskFile:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def epic_ids(self) -> list[str]:
        return sorted(file.stem for file in (self.workspace.root / FOLDER).glob("*.json"))

    async def find(self, spec_digest: str) -> Epic | None:
        epics = [await self.read(name) for name in self.epic_ids() if name.endswith(spec_digest[:6])]
        return next((epic for epic in epics if epic.spec_digest == spec_digest), None)

    async def create(self, breakdown: Epic) -> Epic:
        words = re.findall(r"[a-z0-9]{1,16}", breakdown.title.lower())[:3] or ["epic"]
        name = "-".join([*words, breakdown.spec_digest[:6]])
        ids = {task.id: f"{name}.{number}" for number, task in enumerate(breakdown.tasks, 1)}
        tasks = [replace(t, id=ids[t.id], depends_on=[ids[other] for other in t.depends_on]) for t in breakdown.tasks]
        save(self.workspace, FOLDER / f"{name}.json", epic := replace(breakdown, id=name, tasks=tasks))
        return epic

    async def read(self, epic_id: str) -> Epic:
        if epic_id not in (known := self.epic_ids()):
            hint = f"choose one of {', '.join(known)}" if known else "make one with `attractor decompose SPEC`"
            raise AttractorError(f"there is no epic `{epic_id}` in {FOLDER}; {hint}")
        return replace(load(self.workspace, FOLDER / f"{epic_id}.json"), id=epic_id)

    async def ready(self, epic: Epic) -> list[Task]:
        closed = {task.id for task in epic.tasks if task.status == "closed"}
        return [task for task in epic.tasks if task.status == "open" and closed.issuperset(task.depends_on)]

    async def set_status(self, epic: Epic, item: Epic | Task, status: str) -> None:
        item.status = status
        save(self.workspace, FOLDER / f"{epic.id}.json", epic)

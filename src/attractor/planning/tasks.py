"""Epics and tasks, and a model's breakdown of a specification into them."""

import hashlib
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from typing import Protocol

from msgspec import Struct

from attractor.errors import AttractorError


class Task(Struct, kw_only=True):
    id: str
    title: str
    status: str = "open"
    depends_on: list[str] = []
    description: str = ""
    acceptance: list[str] = []

    def __str__(self) -> str:
        criteria = "".join(f"\n- {criterion}" for criterion in self.acceptance)
        parts = (f"{self.id}: {self.title}", self.description, criteria and f"Acceptance criteria:{criteria}")
        return "\n\n".join(filter(None, parts))


class Epic(Struct, kw_only=True):
    id: str = ""
    """Empty until a tracker has it."""
    title: str
    status: str = "open"
    spec: str = ""
    """The path of the specification that it came from."""
    spec_digest: str = ""
    tasks: list[Task]

    @property
    def unfinished(self) -> list[Task]:
        return [task for task in self.tasks if task.status != "closed"]

    def outline(self) -> str:
        lines = [f"{self.id or 'Epic'}: {self.title}"]
        for task in self.tasks:
            after = f" (after {', '.join(task.depends_on)})" * bool(task.depends_on)
            lines += [f"  {task.id}: {task.title}{after}", *(f"    - {criterion}" for criterion in task.acceptance)]
        return "\n".join(lines)


class Tracker(Protocol):
    """Where tasks are kept. Each change can be made again, after a crash, to no further effect."""

    async def find(self, spec_digest: str) -> Epic | None:
        """The epic of this specification. One whose creation was cut short is completed first."""
        ...

    async def create(self, breakdown: Epic) -> Epic: ...

    async def read(self, epic_id: str) -> Epic: ...

    async def ready(self, epic: Epic) -> list[Task]:
        """The open tasks that wait for nothing, the most urgent first."""
        ...

    async def set_status(self, epic: Epic, item: Epic | Task, status: str) -> None: ...


def digest_of(specification: str) -> str:
    return hashlib.sha256(specification.strip().encode()).hexdigest()[:16]


def in_order(tasks: list[Task]) -> list[Task]:
    """Each task after those it depends on. Raises if the tasks could never all be done."""
    by_id = {task.id: task for task in tasks}
    for task in tasks:
        task.title, task.depends_on = " ".join(task.title.split()), list(dict.fromkeys(task.depends_on))
        if unknown := [name for name in task.depends_on if name not in by_id]:
            raise AttractorError(f"the task `{task.id}` depends on `{unknown[0]}`, and there is no such task")
    for field in ("id", "title"):
        if twice := [name for name, count in Counter(getattr(task, field) for task in tasks).items() if count > 1]:
            raise AttractorError(f"two tasks have the {field} `{twice[0]}`")
    try:
        return [by_id[name] for name in TopologicalSorter({t.id: t.depends_on for t in tasks}).static_order()]
    except CycleError as cycle:
        raise AttractorError(f"the tasks depend on each other in a cycle: {' -> '.join(cycle.args[1])}") from cycle

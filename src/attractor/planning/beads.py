"""Tasks in Beads, through its `bd` command."""

import os
import shlex
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from attractor.errors import AttractorError
from attractor.planning import task_file
from attractor.planning.tasks import Epic, Task, Tracker
from attractor.workspace.local import Workspace

_TIMEOUT = 120
_NOT_FOUND = 127


class _Dependency(Struct):
    depends_on_id: str = ""
    type: str = ""


class _Issue(Struct):
    id: str
    title: str
    status: str
    issue_type: str = "task"
    description: str = ""
    acceptance_criteria: str = ""
    dependencies: list[_Dependency] | None = None

    def as_task(self) -> Task:
        return Task(
            id=self.id,
            title=self.title,
            status=self.status,
            depends_on=[each.depends_on_id for each in self.dependencies or () if each.type == "blocks"],
            description=self.description,
            acceptance=[line.removeprefix("- ") for line in self.acceptance_criteria.splitlines() if line.strip()],
        )


def tracker_for(workspace: Workspace, epic_id: str = "", pass_env: Collection[str] = ()) -> Tracker:
    """Beads if the project uses it, unless the epic is in a plain file."""
    plain, folders = task_file.TaskFile(workspace), [workspace.root, *workspace.root.parents]
    top = next((at for at, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    uses_beads = os.environ.get("BEADS_DIR") or any((folder / ".beads").is_dir() for folder in folders[: top + 1])
    return Beads(workspace, pass_env) if uses_beads and epic_id not in plain.epic_ids() else plain


class Beads:
    """`bd` is confined like any other command, since it runs hooks that an agent could have written."""

    def __init__(self, workspace: Workspace, pass_env: Collection[str]) -> None:
        self.workspace = workspace
        self.pass_env = pass_env

    async def find(self, spec_digest: str) -> Epic | None:
        if (self.workspace.root / _pending(spec_digest)).exists():
            return await self.create(task_file.load(self.workspace, _pending(spec_digest)))
        epic_id = await self._epic_of(spec_digest)
        return await self.read(epic_id) if epic_id else None

    async def create(self, breakdown: Epic) -> Epic:
        """The breakdown is kept until all of it is in Beads, since a model asked again would give another."""
        digest = breakdown.spec_digest
        task_file.save(self.workspace, _pending(digest), breakdown)
        epic_id = await self._epic_of(digest) or await self._create(
            "epic", breakdown.title, f"The work in {breakdown.spec}.", f"--labels=spec-{digest}"
        )
        existing = {task.title: task for task in (await self.read(epic_id)).tasks}
        ids: dict[str, str] = {}
        for task in breakdown.tasks:
            made = existing.get(task.title)
            criteria = "\n".join(f"- {criterion}" for criterion in task.acceptance)
            details = (f"--acceptance={criteria}", f"--parent={epic_id}", "--no-inherit-labels")
            ids[task.id] = made.id if made else await self._create("task", task.title, task.description, *details)
            for other in task.depends_on:
                if not made or ids[other] not in made.depends_on:
                    await self._run("dep", "add", ids[task.id], ids[other])
        epic = await self.read(epic_id)
        self.workspace.remove(_pending(digest))
        return epic

    async def read(self, epic_id: str) -> Epic:
        shown: list[_Issue] | _Issue = await self._ask(list[_Issue] | _Issue, "show", f"--id={epic_id}")
        epic = shown[0] if isinstance(shown, list) else shown
        children = await self._list("list", "--all", f"--parent={epic.id}")
        tasks = [child.as_task() for child in sorted(children, key=_by_number)]
        return Epic(id=epic.id, title=epic.title, status=epic.status, tasks=tasks)

    async def ready(self, epic: Epic) -> list[Task]:
        tasks = {task.id: task for task in epic.unfinished}
        found = await self._list("ready", f"--parent={epic.id}")
        return [tasks[issue.id] for issue in found if issue.id in tasks and issue.issue_type != "epic"]

    async def set_status(self, epic: Epic, item: Epic | Task, status: str) -> None:
        if status == "closed":
            await self._run("close", item.id, "--reason=Passed its tests and review")
        else:
            await self._run("update", item.id, f"--status={status}")
        item.status = status

    async def _epic_of(self, spec_digest: str) -> str:
        found = await self._list("list", "--all", "--type=epic", f"--label=spec-{spec_digest}")
        return found[0].id if found else ""

    async def _create(self, kind: str, title: str, description: str, *details: str) -> str:
        options = (f"--type={kind}", f"--title={title}", f"--description={description}", *details)
        return (await self._ask(_Issue, "create", *options)).id

    async def _list(self, *arguments: str) -> list[_Issue]:
        return await self._ask(list[_Issue] | None, *arguments, "--limit=0") or []

    async def _ask(self, shape: Any, *arguments: str) -> Any:
        try:
            match msgspec.json.decode(await self._run(*arguments)):
                case {"schema_version": _, "data": data} | data:
                    return msgspec.convert(data, shape)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise AttractorError(f"`bd {arguments[0]}` printed something other than its usual JSON: {error}") from error

    async def _run(self, *arguments: str) -> bytes:
        # Through a file, because the middle of a command's long output is dropped.
        output = self.workspace.scratch() / f"bd-{uuid.uuid4().hex}.json"
        output.parent.mkdir(parents=True, exist_ok=True)
        command = f"{shlex.join(['bd', *arguments, '--json'])} > {shlex.quote(str(output))}"
        result = await self.workspace.run(command, timeout=_TIMEOUT, pass_env=self.pass_env)
        printed = self.workspace.read_bytes(output)
        output.unlink()
        if result.exit_code == _NOT_FOUND:
            raise AttractorError("the project uses Beads, but `bd` is not on PATH; install it")
        if result.exit_code != 0:
            said = result.stderr.strip() or self.workspace.secrets.redact(printed.decode(errors="replace"))
            raise AttractorError(f"`bd {arguments[0]}` {'failed' if result.exit_code else 'timed out'}: {said}")
        return printed


def _pending(spec_digest: str) -> Path:
    return Path(f".attractor/pending-{spec_digest}.json")


def _by_number(issue: _Issue) -> tuple[int, str]:
    """So that `.10` follows `.9`."""
    return len(issue.id), issue.id

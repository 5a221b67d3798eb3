"""What `plan`, `decompose` and `scaffold` write, and the small pipelines that do their model work."""

import os
import re
from pathlib import Path
from typing import Any

from attractor.config import read_text
from attractor.errors import AttractorError
from attractor.graph.dot import quote
from attractor.planning.beads import tracker_for
from attractor.planning.checks import check_for
from attractor.planning.tasks import Epic
from attractor.runs.starters import TEMPLATES
from attractor.workspace.local import Workspace

_FILES = TEMPLATES / "planning"


def default_path(workdir: Path, kind: str) -> Path:
    """`kind` is `prd` or `spec`."""
    return workdir / ".attractor" / f"{kind}.md"


def refuse_to_overwrite(path: Path, force: bool) -> None:
    if os.path.lexists(path) and not force:
        raise AttractorError(f"{path} exists, and is left as it is; add --force, or name another file with -o")


def write(path: Path, text: str) -> None:
    path = path.resolve()
    Workspace(path.parent).write_bytes(path, text.encode())


def blank(kind: str) -> str:
    """The outline with which the document's prompt ends."""
    return read_text(_FILES / f"{kind}.md").partition("\n---\n")[2].lstrip()


def drafting(kind: str, idea: str, path: Path, workdir: Path, force: bool) -> dict[str, Any]:
    """The arguments of `Runner.run` for a model to write the document."""
    if not idea.strip():
        raise AttractorError("the prompt is empty; say what is to be built")
    prd = default_path(workdir, "prd")
    requirements = read_text(prd) if kind == "spec" and prd.exists() else ""
    files = {"plan.dot": read_text(_FILES / "plan.dot"), "prompt.md": read_text(_FILES / f"{kind}.md")}
    variables = {"idea": idea, "requirements": requirements, "document": str(path.resolve()), "force": force}
    return {"file": "plan.dot", "files": files, "variables": variables}


def decomposing(spec: Path, workdir: Path, dry_run: bool) -> dict[str, Any]:
    """The arguments of `Runner.run` for a model to break a specification into tasks."""
    if not (text := read_text(spec)).strip():
        raise AttractorError(f"{spec} is empty; write it, or have it written: attractor plan --spec --from-prompt TEXT")
    variables = {"specification": text, "spec": os.path.relpath(spec, workdir), "dry_run": dry_run}
    return {"file": _FILES / "decompose.dot", "variables": variables}


def pipeline_path(epic_id: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*", epic_id):
        raise AttractorError(f"`{epic_id}` is not the id of an epic; give the one that `attractor decompose` printed")
    return Path("pipelines", f"{epic_id}.dot")


def pipeline_for(epic: Epic, test_command: str) -> str:
    """It names no task: they are read from the tracker as the run goes, and reach prompts as values."""
    if not epic.tasks:
        raise AttractorError(f"`{epic.id}` has no tasks; give the id of an epic that has some")
    goal = f"Finish the epic {epic.id}: {epic.title}" + f". It is specified in {epic.spec}" * bool(epic.spec)
    values = {"GOAL": goal.replace("$", "\\$"), "EPIC": epic.id, "TEST_COMMAND": test_command}
    return re.sub(r'"<(\w+)>"', lambda slot: quote(values[slot[1]]), read_text(_FILES / "epic.dot"))


async def scaffold(epic_id: str, workdir: Path, path: Path | None, test_command: str | None, force: bool) -> Path:
    """Write the pipeline that does an epic's tasks, and give its path."""
    default = workdir / pipeline_path(epic_id)
    refuse_to_overwrite(path := path or default, force)
    workspace = Workspace(workdir)
    try:
        epic = await tracker_for(workspace, epic_id).read(epic_id)
    finally:
        await workspace.close()
    write(path, pipeline_for(epic, check_for(workdir, test_command, "--test-command")))
    return path

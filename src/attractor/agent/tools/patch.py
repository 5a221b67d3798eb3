"""The tool that changes several files at once: all of them, or none."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from attractor.agent.tools import editing, hunks
from attractor.agent.tools.base import Toolbox, ToolError, tool
from attractor.agent.tools.patch_formats import Change, parse
from attractor.errors import AttractorError
from attractor.workspace.local import Workspace


class ApplyPatch(Struct):
    patch: Annotated[str, Meta(description="The whole patch.")]


class _File(Struct, frozen=True):
    data: bytes
    mode: int | None


@tool(max_characters=10_000)
async def apply_patch(call: ApplyPatch, toolbox: Toolbox) -> str:
    """Add, change, move and delete files. If any part does not fit, no file is changed.

    The patch stands between the lines `*** Begin Patch` and `*** End Patch`. A file's part starts with
    `*** Add File: PATH` (then its lines, each after +), `*** Delete File: PATH`, or `*** Update File: PATH`
    (then `*** Move to: PATH` if it moves, then hunks). A hunk starts with `@@`, which may quote a line above it,
    such as the function's first. Its lines start with a space (kept), - (removed) or + (added). Give three kept
    lines on each side. A unified diff is taken too.
    """
    plan = _Plan(toolbox.workspace)
    try:
        done = [plan.add(change) for change in parse(call.patch)]
    except (AttractorError, OSError) as error:
        raise ToolError(f"No file was changed. {error}") from error
    plan.carry_out()
    return "\n".join(done)


class _Plan:
    """Each file that a patch touches, as it is and as it will be. None is a file that does not exist."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.before: dict[Path, _File | None] = {}
        self.after: dict[Path, _File | None] = {}

    def _load(self, path: str) -> Path:
        real = self.workspace.resolve(path, writing=True)
        if real not in self.before:
            file = _File(self.workspace.read_bytes(path), stat.S_IMODE(real.stat().st_mode)) if real.exists() else None
            self.before[real] = self.after[real] = file
        return real

    def add(self, change: Change) -> str:
        source, target = (None if path is None else self._load(path) for path in (change.source, change.target))
        file = self.after[source] if source else _File(b"", None)
        if file is None:
            raise ToolError(f"{change.source} does not exist.")
        if target and target != source and self.after[target]:
            raise ToolError(f"{change.target} already exists. Update it, or delete it first.")
        if source == target and not change.hunks and change.executable is None:
            raise ToolError(f"The patch has no hunk for {change.source}.")
        data = self._patched(file.data, change) if change.hunks else file.data
        if source and source != target:
            if (self.workspace.cwd / os.path.expanduser(change.source or "")).is_symlink():
                raise ToolError(f"{change.source} is a link. Move or delete it in a shell.")
            self.after[source] = None
        if not target:
            if change.hunks and editing.decode(data)[1]:
                raise ToolError(f"{change.source} has lines that the patch does not remove, so it cannot be deleted.")
            return f"Deleted {change.source}"
        mode = file.mode
        if change.executable:
            mode = (mode or 0o644) | ((mode or 0o644) & 0o444) >> 2
        elif mode and change.executable is not None:
            mode &= ~0o111
        self.after[target] = _File(data, mode)
        if source and source != target:
            return f"Moved {change.source} to {change.target}"
        return f"{'Updated' if source else 'Added'} {change.target}"

    def _patched(self, data: bytes, change: Change) -> bytes:
        added = (line for hunk in change.hunks for line in hunk.lines if line[0] == "+")
        editing.refuse_marker(self.workspace, "\n".join(added))
        bom, text = editing.decode(data)
        try:
            return editing.encode(bom + hunks.apply(text, change.hunks).removeprefix(bom))
        except hunks.Misfit as misfit:
            editing.refuse_marker(self.workspace, misfit.sought)
            hint = misfit.sought and editing.nearest(self.workspace, text, misfit.sought)
            raise ToolError(f"In {change.source or change.target}, {misfit} {hint}".rstrip()) from None

    def carry_out(self) -> None:
        """Deletions come last, so that a crash in the middle of a move loses no text."""
        changed = [path for path in self.after if self.after[path] != self.before[path]]
        new_folders = {folder for path in changed for folder in path.parents if not folder.exists()}
        begun: list[Path] = []
        try:
            for path in sorted(changed, key=lambda path: self.after[path] is None):
                begun.append(path)
                self._put(path, self.after[path])
        except (AttractorError, OSError) as error:
            stuck = [str(path) for path in reversed(begun) if not self._restore(path)]
            for folder in sorted(new_folders, reverse=True):
                with suppress(OSError):
                    folder.rmdir()
            state = f"These files could not be put back: {', '.join(stuck)}." if stuck else "No file was changed."
            raise ToolError(f"{state} Writing {begun[-1]} failed: {error}") from error

    def _restore(self, path: Path) -> bool:
        file = self.before[path]
        try:
            if (path.read_bytes() if path.is_file() else None) != (file and file.data):
                self._put(path, file)
            elif file and file.mode and stat.S_IMODE(path.stat().st_mode) != file.mode:
                path.chmod(file.mode)
        except (AttractorError, OSError):
            return False
        return True

    def _put(self, path: Path, file: _File | None) -> None:
        if file is None:
            self.workspace.remove(path)
            return
        self.workspace.write_bytes(path, file.data)
        if file.mode is not None:
            path.chmod(file.mode)

"""Finding files and lines, leaving out what git ignores."""

import asyncio
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from attractor.workspace.local import MAX_FILE_BYTES, Workspace, WorkspaceError

MAX_LINE = 500


async def glob(workspace: Workspace, pattern: str, path: str = ".") -> list[str]:
    """The files that match, newest first."""

    def find() -> list[str]:
        files = sorted(_files(workspace, path, pattern), key=lambda file: -file.stat().st_mtime_ns)
        return [os.path.relpath(file, workspace.root) for file in files]

    return await asyncio.to_thread(find)


async def grep(
    workspace: Workspace, pattern: str, path: str, *, only: str | None, ignore_case: bool, limit: int
) -> list[str]:
    """Matching lines, as `file:number:text`."""
    try:
        search = re.compile(pattern, re.IGNORECASE * ignore_case).search
    except re.error as error:
        raise WorkspaceError(f"the pattern is not a regular expression: {error}") from error

    def matches() -> Iterator[str]:
        for file in _files(workspace, path, only):
            if file.stat().st_size <= MAX_FILE_BYTES and b"\0" not in (data := file.read_bytes()):
                name = os.path.relpath(file, workspace.root)
                for number, line in enumerate(data.decode(errors="replace").split("\n"), 1):
                    if search(line):
                        yield f"{name}:{number}:{workspace.secrets.redact(line).rstrip()[:MAX_LINE]}"

    return await asyncio.to_thread(lambda: list(islice(matches(), limit)))


def _files(workspace: Workspace, path: str, pattern: str | None) -> Iterator[Path]:
    top = workspace.resolve(path)
    if not top.exists():
        raise WorkspaceError(f"{path} does not exist")
    wanted = GitIgnoreSpec.from_lines([pattern or "*"])
    files = [top] if top.is_file() else _walk(top, [])
    return (file for file in files if file == top or wanted.match_file(file.relative_to(top)))


def _walk(folder: Path, ignores: list[tuple[Path, GitIgnoreSpec]]) -> Iterator[Path]:
    if (rules := folder / ".gitignore").is_file():
        ignores = [*ignores, (folder, GitIgnoreSpec.from_lines(rules.read_text(errors="replace").splitlines()))]
    for child in sorted(folder.iterdir()):
        slash = "/" * child.is_dir()
        ignored = any(spec.match_file(f"{child.relative_to(base)}{slash}") for base, spec in ignores)
        if ignored or child.name == ".git" or child.is_symlink():
            continue
        if slash:
            yield from _walk(child, ignores)
        elif child.is_file():
            yield child

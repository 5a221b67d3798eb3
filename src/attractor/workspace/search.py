"""Finding files and lines, leaving out what git ignores. Ripgrep does the work where it is installed."""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from attractor.workspace import globs, plain_search
from attractor.workspace.local import Workspace, WorkspaceError
from attractor.workspace.plain_search import MAX_COLUMNS, Query

Mode = Literal["content", "files_with_matches", "count"]

MAX_LINE = 500
MAX_OUTPUT = 64 << 20
TIMEOUT_SECONDS = 60.0
_BATCH = 200
_RECORD = re.compile(r"([^\0]+)\0([^\n]*)\n")
_PLAIN_NAME = re.compile(r"\*?[\w.-]+\*?", re.ASCII)
_FLAGS = (
    *("--no-config", "--no-messages", "--no-ignore-messages", "--null", "--color=never", "--encoding=none"),
    *("--hidden", "--no-ignore-dot", "--no-ignore-global", "--no-ignore-exclude", "--glob=!.[gG][iI][tT]"),
)
_MODE_FLAGS = {
    "files": ["--files"],
    "files_with_matches": ["--files-with-matches"],
    "count": ["--count", "--with-filename"],
    "content": [
        *("--line-number", "--with-filename", "--no-heading", "--threads=1", "--text"),
        *(f"--max-columns={MAX_COLUMNS}", "--max-columns-preview"),
    ],
}


async def glob(workspace: Workspace, pattern: str, path: str = ".") -> list[str]:
    """The files that match, newest first."""
    if not (top := workspace.resolve(path)).is_dir():
        raise WorkspaceError(f"{path} is not a folder")
    if pattern.startswith(("/", "../")):
        fixed = re.split(r"[*?[{]", pattern)[0].rpartition("/")[0]
        return await glob(workspace, "." + pattern[len(fixed) :], str(top / (fixed or "/")))
    listing = await _ask(workspace, top, Query("files"), only=pattern)

    def newest_first() -> list[str]:
        base = os.path.join(top, "")
        names = sorted(globs.select(pattern, _names(listing)))
        return sorted(names, key=lambda name: _modified(base + name), reverse=True)

    return _shown(workspace, top, await asyncio.to_thread(newest_first))


async def grep(
    workspace: Workspace,
    pattern: str,
    path: str = ".",
    *,
    only: str = "",
    ignore_case: bool = False,
    mode: Mode = "content",
    limit: int,
) -> list[str]:
    """In the order of their paths: `file:number:text`, `file`, or `file:count`."""
    top, files = workspace.resolve(path), list[str]()
    if top.is_file():
        if plain_search.is_binary(top):
            raise WorkspaceError(f"{path} is a binary file")
        top, files, only = top.parent, [top.name], ""
    elif not top.is_dir():
        raise WorkspaceError(f"{path} is neither a file nor a folder" if top.exists() else f"{path} does not exist")
    if mode == "count":
        output = await _ask(workspace, top, Query(mode, pattern, ignore_case), files, only)
        counts = {name[2:]: int(count) for name, count in _RECORD.findall(output)}
        return _shown(workspace, top, [f"{name}:{counts[name]}" for name in _first(list(counts), only, limit)])
    # Finding the files runs on every core, in no order. Only the first few are then read for their lines.
    if mode == "files_with_matches" or not files:
        output = await _ask(workspace, top, Query("files_with_matches", pattern, ignore_case), files, only)
        files = _first(_names(output), only, limit)
    if mode == "files_with_matches":
        return _shown(workspace, top, files)
    lines: list[str] = []
    for start in range(0, len(files), _BATCH):
        query = Query(mode, pattern, ignore_case, limit - len(lines))
        output = await _ask(workspace, top, query, files[start : start + _BATCH])
        lines += (f"{name[2:]}:{_clip(workspace, line)}" for name, line in _RECORD.findall(output)[: query.limit])
        if len(lines) >= limit:
            break
    return _shown(workspace, top, lines)


def _names(listing: str) -> list[str]:
    return [name[2:] for name in listing.split("\0")[:-1]]


def _first(names: list[str], only: str, limit: int) -> list[str]:
    return sorted(globs.select(only, names) if only else names)[:limit]


def _modified(path: str) -> int:
    try:
        return os.lstat(path).st_mtime_ns
    except OSError:
        return 0


def _clip(workspace: Workspace, line: str) -> str:
    number, _, text = line.removesuffix("\r").partition(":")
    secrets = workspace.secrets
    # A line this long may have been cut already, in the middle of a secret.
    text = secrets.redact_stream(text)[0] if len(text) >= MAX_COLUMNS // 4 else secrets.redact(text)
    text = text.removeprefix("\ufeff")
    return f"{number}:{text[:MAX_LINE]}{' [...]' * (len(text) > MAX_LINE)}"


def _shown(workspace: Workspace, top: Path, lines: list[str]) -> list[str]:
    """Lines that start with a path under `top`, made fit to show: redacted, and with paths that tools accept."""
    folder = top.relative_to(workspace.cwd) if top.is_relative_to(workspace.cwd) else top
    prefix = os.path.join(folder, "") if folder.parts else ""
    text = os.fsencode(prefix + f"\n{prefix}".join(lines)).decode(errors="replace")
    return workspace.secrets.redact(text).split("\n") if lines else []


def _command(top: Path, query: Query, files: Sequence[str], only: str) -> list[str]:
    paths = [f"./{name}" for name in files]
    if not (ripgrep := shutil.which("rg")):
        return [sys.executable, "-P", plain_search.__file__, *paths]
    flags = [*_FLAGS, *_MODE_FLAGS[query.mode]]
    # With this flag, rules from above a repository would reach into it.
    flags += [] if plain_search.in_repository(top) else ["--no-require-git"]
    # As a --glob it would bring ignored files back. As a type it only saves work.
    if _PLAIN_NAME.fullmatch(name := only.rpartition("/")[2]) and not only.startswith("!"):
        flags += [f"--type-add=wanted:{name}", "--type=wanted"]
    if query.mode != "files":
        flags += ["--crlf", "--ignore-case" if query.ignore_case else "--case-sensitive", "--regexp", query.pattern]
    flags += [f"--max-count={query.limit}"] if query.limit else []
    return [os.path.abspath(ripgrep), *flags, "--", *(paths or ["./"])]


async def _ask(workspace: Workspace, top: Path, query: Query, files: Sequence[str] = (), only: str = "") -> str:
    """What the searching program prints about those files, or about all under `top`."""
    output, errors = bytearray(), bytearray()
    wanted = query.limit or sys.maxsize

    def keep(data: bytes) -> None:
        nonlocal wanted
        if len(output) > MAX_OUTPUT:
            raise WorkspaceError("the search found too much; narrow the pattern or the path")
        if wanted > 0:
            output.extend(data)
            wanted -= data.count(b"\n")

    code = await workspace.processes.run(
        _command(top, query, files, only),
        cwd=top,
        env=workspace.secrets.environment(),
        timeout=TIMEOUT_SECONDS,
        stdout=keep,
        stderr=errors.extend,
        stdin=msgspec.json.encode(query),
    )
    if code is None:
        raise WorkspaceError(f"the search took over {TIMEOUT_SECONDS:g} s; simplify the pattern, or narrow the path")
    # Ripgrep exits 2 without a message when some file could not be read, and what it found still holds.
    if code > 2 or (code and errors and b"No files were searched" not in errors):
        raise WorkspaceError(f"the search failed: {workspace.secrets.redact(errors.decode(errors='replace')).strip()}")
    return os.fsdecode(bytes(output))

"""Tools that read and change files."""

import asyncio
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from attractor.agent.tools import editing, reading
from attractor.agent.tools.base import Toolbox, ToolError, tool
from attractor.errors import AttractorError
from attractor.llm.messages import Image
from attractor.workspace.local import MAX_FILE_BYTES

FilePath = Annotated[str, Meta(description="Absolute, or relative to the working directory.")]

MAX_READ = 50_000
MAX_ENTRIES = 499
_NOTE_ROOM = 500


class ReadFile(Struct):
    file_path: FilePath
    offset: Annotated[int, Meta(ge=0, description="The first line to show, from 1.")] = 1
    limit: Annotated[int, Meta(ge=1, description="How many lines to show.")] = 2000


class ReadManyFiles(Struct):
    paths: Annotated[list[str], Meta(min_length=1, max_length=50, description="The files to read.")]


class ListDir(Struct):
    path: FilePath = "."
    depth: Annotated[int, Meta(ge=1, le=20, description="How many levels to show.")] = 1


class WriteFile(Struct):
    file_path: FilePath
    content: str


class EditFile(Struct):
    file_path: FilePath
    old_string: Annotated[str, Meta(min_length=1, description="The exact text, without line numbers.")]
    new_string: str
    replace_all: bool = False


@tool(read_only=True, max_characters=MAX_READ)
async def read_file(call: ReadFile, toolbox: Toolbox) -> str | Image:
    """Read a text file, or look at a PNG, JPEG, GIF or WebP image.

    Each line is shown after its number and a bar. A long file comes in pages.
    """
    first = max(call.offset, 1)
    return await asyncio.to_thread(
        reading.read, toolbox.workspace, call.file_path, first, call.limit, MAX_READ - _NOTE_ROOM
    )


@tool(read_only=True, max_characters=MAX_READ)
async def read_many_files(call: ReadManyFiles, toolbox: Toolbox) -> str:
    """Read several text files at once. They share the room, so a long one may need read_file for its rest."""
    sections: list[str] = []
    room = MAX_READ
    for index, path in enumerate(call.paths):
        share = room // (len(call.paths) - index) - _NOTE_ROOM
        try:
            page = await asyncio.to_thread(reading.read, toolbox.workspace, path, 1, MAX_READ, max(share, 100))
        except (AttractorError, OSError, ValueError) as error:
            page = f"[Not read: {error}]"
        sections.append(f"==> {path} <==\n{page if isinstance(page, str) else '[An image. Use read_file.]'}")
        room -= len(sections[-1]) + 2
    return "\n\n".join(sections)


@tool(read_only=True, max_lines=MAX_ENTRIES + 1)
async def list_dir(call: ListDir, toolbox: Toolbox) -> str:
    """List a folder, hidden and ignored files included. A folder's name ends in /, and a link's in @."""
    top = toolbox.workspace.resolve(call.path)
    if not top.is_dir():
        raise ToolError(f"{call.path} is not a folder")
    names = await asyncio.to_thread(lambda: list(islice(_entries(top, call.depth), MAX_ENTRIES + 1)))
    more = ["[There are more. List a folder further down, or use glob.]"] * (len(names) > MAX_ENTRIES)
    listing = "\n".join(sorted(names[:MAX_ENTRIES]) + more)
    return toolbox.workspace.secrets.redact(editing.as_shown(listing)) or "The folder is empty."


def _entries(top: Path, depth: int) -> Iterator[str]:
    """Level by level, so that one deep folder cannot crowd out its neighbours."""
    level = [""]
    for _ in range(depth):
        folders, level = level, list[str]()
        for folder in folders:
            if folder and not os.access(top / folder, os.R_OK | os.X_OK):
                continue
            for entry in sorted(os.scandir(top / folder), key=lambda entry: entry.name):
                mark = "@" if entry.is_symlink() else "/" * entry.is_dir()
                if entry.name.lower() != ".git":
                    yield (name := folder + entry.name + mark)
                    level += [name] * (mark == "/")


@tool(max_characters=1_000)
async def write_file(call: WriteFile, toolbox: Toolbox) -> str:
    """Create a file, and any folders above it, or replace all of one that exists, keeping its line ends."""
    workspace, text = toolbox.workspace, call.content
    editing.refuse_marker(workspace, text)
    real = workspace.resolve(call.file_path, writing=True)
    if real.exists() and real.stat().st_size <= MAX_FILE_BYTES:
        bom, old = editing.decode(workspace.read_bytes(call.file_path))
        if "\0" not in old:
            text = editing.carry_over(old, text, editing.line_end(old))
            text = bom + text.removeprefix(bom)
    workspace.write_bytes(call.file_path, data := editing.encode(text))
    return f"Wrote {len(data)} bytes to {call.file_path}."


@tool(max_characters=10_000)
async def edit_file(call: EditFile, toolbox: Toolbox) -> str:
    """Replace text in a file. old_string must occur exactly once, unless replace_all is set."""
    workspace, path = toolbox.workspace, call.file_path
    editing.refuse_marker(workspace, call.new_string)
    if call.old_string == call.new_string:
        raise ToolError("old_string and new_string are the same, so nothing would change.")
    bom, text = editing.decode(workspace.read_bytes(path))
    spans = editing.occurrences(text, call.old_string)
    if not (count := len(spans)):
        editing.refuse_marker(workspace, call.old_string)
        hint = await asyncio.to_thread(editing.nearest, workspace, text, call.old_string)
        raise ToolError(f"old_string is not in {path}. {hint}")
    shown, old = editing.as_shown(text), editing.as_shown(call.old_string)
    # Two occurrences that overlap count as one span.
    if not call.replace_all and shown.find(old, shown.find(old) + 1) >= 0:
        raise ToolError(f"old_string occurs {max(count, 2)} times. Add the lines around it, or set replace_all.")
    workspace.write_bytes(path, editing.encode(bom + editing.replace(text, spans, call.new_string)))
    return f"Made {count} replacement{'s' * (count > 1)} in {path}."

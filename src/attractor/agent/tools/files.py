"""Tools that read and change files."""

from typing import Annotated

from msgspec import Meta, Struct

from attractor.agent.tools.base import Toolbox, ToolError, tool
from attractor.workspace.local import Workspace

FilePath = Annotated[str, Meta(description="Absolute, or relative to the working directory.")]


class ReadFile(Struct):
    file_path: FilePath
    offset: Annotated[int, Meta(ge=0, description="The first line to show, from 1.")] = 1
    limit: Annotated[int, Meta(ge=1, description="How many lines to show.")] = 2000


class WriteFile(Struct):
    file_path: FilePath
    content: str


class EditFile(Struct):
    file_path: FilePath
    old_string: Annotated[str, Meta(min_length=1, description="The exact text, without line numbers.")]
    new_string: str
    replace_all: bool = False


@tool(read_only=True, max_characters=50_000)
async def read_file(call: ReadFile, toolbox: Toolbox) -> str:
    """Read a text file. Each line is shown after its number and a bar."""
    data = toolbox.workspace.read_bytes(call.file_path)
    if b"\0" in data[:8192]:
        raise ToolError(f"{call.file_path} is a binary file")
    text = toolbox.workspace.secrets.redact(data.decode("utf-8-sig", errors="replace"))
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
    first = max(call.offset, 1)
    shown = [f"{number} | {line}" for number, line in enumerate(lines[first - 1 :][: call.limit], first)]
    if (last := first - 1 + len(shown)) < len(lines):
        shown.append(f"[The file has {len(lines)} lines. Read on with offset={last + 1}.]")
    return "\n".join(shown) or f"[The file has {len(lines)} lines.]"


@tool()
async def write_file(call: WriteFile, toolbox: Toolbox) -> str:
    """Create a file, and any folders above it, or replace all of one that exists."""
    _refuse_marker(toolbox.workspace, call.content)
    toolbox.workspace.write_bytes(call.file_path, data := call.content.encode())
    return f"Wrote {len(data)} bytes to {call.file_path}."


@tool()
async def edit_file(call: EditFile, toolbox: Toolbox) -> str:
    """Replace text in a file. old_string must occur exactly once, unless replace_all is set."""
    _refuse_marker(toolbox.workspace, call.new_string)
    data = toolbox.workspace.read_bytes(call.file_path)
    old, new = call.old_string.encode(), call.new_string.encode()
    if b"\r\n" in data and b"\r" not in old + new and old.replace(b"\n", b"\r\n") in data:
        old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
    if not (count := data.count(old)):
        raise ToolError(f"old_string is not in {call.file_path}. Read the file, and copy the text exactly.")
    if count > 1 and not call.replace_all:
        raise ToolError(f"old_string occurs {count} times. Add the lines around it, or set replace_all.")
    toolbox.workspace.write_bytes(call.file_path, data.replace(old, new))
    return f"Made {count} replacement{'s' * (count > 1)} in {call.file_path}."


def _refuse_marker(workspace: Workspace, text: str) -> None:
    if workspace.secrets.holds_marker(text):
        raise ToolError("The text holds a redaction marker, which would overwrite a real secret. Edit around it.")

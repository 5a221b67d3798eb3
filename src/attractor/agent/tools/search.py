"""Tools that find files and lines."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from attractor.agent.tools.base import Toolbox, tool

MAX_FILES = 500
MAX_CHARACTERS = 20_000


class Grep(Struct):
    pattern: Annotated[str, Meta(description="A regular expression, without look-around or backreferences.")]
    path: Annotated[str, Meta(description="A file or folder.")] = "."
    glob_filter: Annotated[str, Meta(description="Search only files that match, such as *.py.")] = ""
    case_insensitive: bool = False
    output_mode: Literal["content", "files_with_matches", "count"] = "content"
    max_results: Annotated[int, Meta(ge=1, le=10_000)] = 100


class Glob(Struct):
    pattern: Annotated[str, Meta(min_length=1, description="Such as src/**/*.{ts,tsx}. With no slash: at any depth.")]
    path: Annotated[str, Meta(description="The folder to look in.")] = "."


@tool(read_only=True, max_characters=MAX_CHARACTERS, max_lines=200)
async def grep(call: Grep, toolbox: Toolbox) -> str:
    """Find the lines that match a pattern, as file:line:text, or only the files, or a count for each file.

    Binary files, and files that git ignores, are left out.
    """
    from attractor.workspace import search

    limit = call.max_results
    lines = await search.grep(
        toolbox.workspace,
        call.pattern,
        call.path,
        only=call.glob_filter,
        ignore_case=call.case_insensitive,
        mode=call.output_mode,
        limit=limit + 1,
    )
    lines[limit:] = ["[There are more. Narrow the search, or raise max_results.]"] * (len(lines) > limit)
    return "\n".join(lines) or "No matches."


@tool(read_only=True, max_characters=MAX_CHARACTERS, max_lines=MAX_FILES)
async def glob(call: Glob, toolbox: Toolbox) -> str:
    """List the files whose paths match a pattern, newest first. Files that git ignores are left out."""
    from attractor.workspace import search

    files = await search.glob(toolbox.workspace, call.pattern, call.path)
    # Left to truncation, a long list would keep its tail: the oldest files.
    shown = "\n".join([*files[: MAX_FILES - 1], ""])[: MAX_CHARACTERS - 100].split("\n")[:-1]
    if older := len(files) - len(shown):
        shown.append(f"[{older:,} older files match too. Narrow the pattern.]")
    return "\n".join(shown) or "No files match."

"""Tools that find files and lines."""

from typing import Annotated

from msgspec import Meta, Struct

from attractor.agent.tools.base import Toolbox, tool


class Grep(Struct):
    pattern: Annotated[str, Meta(description="A regular expression.")]
    path: Annotated[str, Meta(description="A file or folder.")] = "."
    glob_filter: Annotated[str, Meta(description="Search only files that match, such as *.py.")] = ""
    case_insensitive: bool = False
    max_results: Annotated[int, Meta(ge=1)] = 100


class Glob(Struct):
    pattern: Annotated[str, Meta(description="Such as **/*.py.")]
    path: Annotated[str, Meta(description="The folder to look in.")] = "."


@tool(read_only=True)
async def grep(call: Grep, toolbox: Toolbox) -> str:
    """Find the lines that match a pattern, as file:line:text. Files that git ignores are left out."""
    from attractor.workspace import search

    limit = call.max_results
    lines = await search.grep(
        toolbox.workspace,
        call.pattern,
        call.path,
        only=call.glob_filter,
        ignore_case=call.case_insensitive,
        limit=limit + 1,
    )
    lines[limit:] = ["[There are more. Narrow the search, or raise max_results.]"] * (len(lines) > limit)
    return "\n".join(lines) or "No matches."


@tool(read_only=True)
async def glob(call: Glob, toolbox: Toolbox) -> str:
    """List the files whose paths match a pattern, newest first. Files that git ignores are left out."""
    from attractor.workspace import search

    return "\n".join(await search.glob(toolbox.workspace, call.pattern, call.path)) or "No files match."

"""What a tool is, and the ways to make one."""

import inspect
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, get_type_hints

import msgspec
from msgspec import Struct

from attractor.errors import AttractorError
from attractor.llm.calls import ToolDefinition
from attractor.llm.messages import Image, Json
from attractor.llm.shapes import shape_of
from attractor.workspace.local import Workspace

Output = str | Image
Function = Callable[[Any, "Toolbox"], Awaitable[Output]]


class ToolError(AttractorError):
    """The call failed. The model is shown the message, and can try something else."""


class Toolbox(Struct):
    """What a tool works with."""

    workspace: Workspace
    pass_env: tuple[str, ...] = ()
    command_timeout: float = 120
    max_command_timeout: float = 600


class Tool(Struct, frozen=True):
    definition: ToolDefinition
    call: Callable[[Json, Toolbox], Awaitable[Output]]
    """It checks its own arguments, and redacts what it reads."""
    read_only: bool = False
    """Such calls run side by side."""
    repeatable: bool = False
    """Whether a call that a crash interrupted is simply run again."""
    max_characters: int = 20_000
    max_lines: int | None = None
    inheritable: bool = True
    """Whether subagents get it too."""

    @property
    def name(self) -> str:
        return self.definition.name


def tool(
    *, read_only: bool = False, repeatable: bool = False, max_characters: int = 20_000, max_lines: int | None = None
) -> Callable[[Function], Tool]:
    """Make a tool of a function. Its name, docstring and first parameter's struct are what the model sees."""

    def make(run: Function) -> Tool:
        kind = next(iter(get_type_hints(run).values()))
        known: tuple[str, ...] = kind.__struct_encode_fields__
        description = " ".join((inspect.getdoc(run) or "").split())

        async def call(arguments: Json, toolbox: Toolbox) -> Output:
            given = {name: value for name, value in arguments.items() if value is not None}
            if unknown := given.keys() - known:
                raise ToolError(f"{run.__name__} has no argument {min(unknown)!r}. It takes: {', '.join(known)}.")
            try:
                checked = msgspec.convert(given, kind, strict=False)
            except msgspec.ValidationError as error:
                raise ToolError(f"Invalid arguments for {run.__name__}: {error}") from error
            return await run(checked, toolbox)

        definition = ToolDefinition(run.__name__, description, _schema(kind))
        return Tool(definition, call, read_only, repeatable or read_only, max_characters, max_lines)

    return make


@cache
def _schema(kind: type) -> Json:
    return shape_of(kind).schema


def as_tool(given: Any) -> Tool:
    """A tool of an `attractor.llm.Tool` or of a plain typed function, which may take a `workspace` parameter."""
    if isinstance(given, Tool):
        return given
    from attractor.llm import tools

    plain = tools.Tool.of(given)

    async def call(arguments: Json, toolbox: Toolbox) -> Output:
        workspace = toolbox.workspace
        workspace.uses += 1
        try:
            value = await plain.call(arguments, {"workspace": workspace})
        except Exception as error:
            raise ToolError(workspace.secrets.redact(f"{type(error).__name__}: {error}")) from error
        return value if isinstance(value, Image) else workspace.secrets.redact(tools.as_text(value))

    return Tool(plain.definition, call)

"""What a tool is, and how one call of it is checked and run."""

import inspect
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, get_type_hints

import msgspec
from msgspec import Struct

from attractor.errors import AttractorError
from attractor.llm.calls import ToolDefinition
from attractor.llm.messages import Json
from attractor.workspace.local import Workspace

Function = Callable[[Any, "Toolbox"], Awaitable[str]]


class ToolError(AttractorError):
    """The call failed. The model is shown the message, and can try something else."""


class Toolbox(Struct):
    """What a tool works with."""

    workspace: Workspace
    pass_env: tuple[str, ...] = ()
    command_timeout: float = 120
    max_command_timeout: float = 600


class Tool(Struct, frozen=True, dict=True):
    run: Function
    read_only: bool = False
    """Such calls run side by side."""
    max_characters: int = 20_000
    repeatable: bool = False
    """Whether a call that a crash interrupted is simply run again."""

    @property
    def name(self) -> str:
        return self.run.__name__

    @cached_property
    def arguments(self) -> type[Struct]:
        return next(iter(get_type_hints(self.run).values()))

    @cached_property
    def definition(self) -> ToolDefinition:
        schema: Json = msgspec.json.schema(self.arguments)["$defs"][self.arguments.__name__]
        parameters = {key: value for key, value in schema.items() if key not in ("title", "description")}
        return ToolDefinition(self.name, " ".join((inspect.getdoc(self.run) or "").split()), parameters)

    async def call(self, arguments: Json, toolbox: Toolbox) -> str:
        try:
            checked = msgspec.convert(arguments, self.arguments, strict=False)
        except msgspec.ValidationError as error:
            raise ToolError(f"Invalid arguments for {self.name}: {error}") from error
        return await self.run(checked, toolbox)


def tool(*, read_only: bool = False, max_characters: int = 20_000) -> Callable[[Function], Tool]:
    """Make a tool of a function. Its name, docstring and first parameter's type are what the model sees."""
    return lambda run: Tool(run, read_only, max_characters, repeatable=read_only)

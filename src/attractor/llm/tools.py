"""Tools that `generate` and `stream` run for the model."""

import asyncio
import inspect
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, get_type_hints

import msgspec
from msgspec.structs import asdict

from attractor.llm.calls import ToolDefinition
from attractor.llm.errors import ConfigurationError
from attractor.llm.messages import Image, Json, ToolCall, ToolResult
from attractor.llm.shapes import shape_of

OFFERED = ("messages", "abort_signal", "tool_call_id")


class Tool:
    """`execute` gets the checked arguments by name. Without it, calls are left for the caller to answer.

    It may also ask, by a parameter's name, for `messages`, `abort_signal` or `tool_call_id`.
    """

    def __init__(self, name: str, description: str, parameters: Any, execute: Callable[..., Any] | None = None) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
            raise ConfigurationError(f"{name!r} cannot name a tool; use a letter, then up to 63 letters, digits or `_`")
        self.name = name
        self.execute = execute
        self._shape = shape_of(parameters)
        if self._shape.schema.get("type") != "object":
            raise ConfigurationError(f'the parameters of {name} must be a schema with "type": "object"')
        self.definition = ToolDefinition(name, description, self._shape.schema)

    @classmethod
    def of(cls, function: "Tool | Callable[..., Any]", offered: Sequence[str] = (*OFFERED, "workspace")) -> "Tool":
        """A tool from a function's name, docstring and type hints. The model is not asked for what is `offered`."""
        if isinstance(function, Tool):
            return function
        hints = get_type_hints(function, include_extras=True)
        members = [
            (name, hints.get(name, Any), _default(p))
            for name, p in inspect.signature(function).parameters.items()
            if name not in offered and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ]
        try:
            arguments = msgspec.defstruct("Arguments", members, kw_only=True)
            return cls(function.__name__, inspect.getdoc(function) or "", arguments, function)
        except TypeError as error:
            raise ConfigurationError(
                f"a parameter of {function.__name__} has a type with no JSON Schema; use plain types or dataclasses,"
                " or give a pydantic model as the `parameters` of a Tool"
            ) from error

    async def call(self, arguments: Json, offered: Mapping[str, object]) -> object:
        """Check the arguments and run the function. One that is not async runs in a thread."""
        assert self.execute, "a tool with no function is answered by the caller"
        given = _by_name(self._shape.check(arguments))
        wanted = inspect.signature(self.execute).parameters
        given = given | {name: value for name, value in offered.items() if name in wanted and name not in given}
        if inspect.iscoroutinefunction(self.execute):
            return await self.execute(**given)
        result = await asyncio.to_thread(self.execute, **given)
        return await result if inspect.isawaitable(result) else result


def _default(parameter: inspect.Parameter) -> Any:
    default: Any = parameter.default
    if not isinstance(default, Hashable):  # msgspec refuses a default that can be changed.
        return msgspec.field(default_factory=lambda: default)
    return msgspec.NODEFAULT if default is parameter.empty else default


def _by_name(checked: Any) -> Json:
    if isinstance(checked, msgspec.Struct):
        return asdict(checked)
    if is_dataclass(checked):
        return {field.name: getattr(checked, field.name) for field in fields(checked)}
    return dict(getattr(checked, "__dict__", checked))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str).decode()


async def answer(call: ToolCall, tools: Mapping[str, Tool], offered: Mapping[str, object]) -> ToolResult:
    """Whatever goes wrong is the model's to hear, as an error result."""
    try:
        if call.name not in tools:
            raise LookupError(f"there is no tool {call.name}; the tools are {', '.join(tools)}")
        if call.raw_arguments is not None:
            raise ValueError("the arguments are not a JSON object")
        value = await tools[call.name].call(call.arguments, {**offered, "tool_call_id": call.id})
        return call.result(value if isinstance(value, Image) else as_text(value))
    except Exception as error:
        return call.result(f"{type(error).__name__}: {error}", is_error=True)

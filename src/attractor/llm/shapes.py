"""The shape of some data, given as JSON Schema, a dataclass, a msgspec struct or a pydantic model."""

import re
from collections.abc import Callable
from typing import Any, cast

import msgspec
from msgspec import Struct

from attractor.llm.errors import ConfigurationError
from attractor.llm.messages import Json

_TOKEN = re.compile(r'"((?:[^"\\]|\\u[0-9a-fA-F]{4}|\\[^u])*+)(")?|[][{}:,]|\\.*', re.DOTALL)


class Shape(Struct, frozen=True):
    schema: Json
    check: Callable[[Any], Any]
    """Gives parsed JSON its type, or raises `ValueError`."""


def shape_of(kind: Any) -> Shape:
    if isinstance(kind, dict):
        return _from_schema(cast("Json", kind))
    if hasattr(kind, "model_json_schema"):
        return Shape(
            _rooted(kind.model_json_schema()), lambda data: kind.model_validate_json(msgspec.json.encode(data))
        )
    return Shape(_rooted(msgspec.json.schema(kind)), lambda data: _convert(data, kind))


def _convert(data: object, kind: Any) -> Any:
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error


def _from_schema(schema: Json) -> Shape:
    import jsonschema_rs

    def refuse(uri: str) -> Any:
        raise ValueError(f"{uri} is outside the schema")

    try:
        validator = jsonschema_rs.validator_for(schema, retriever=refuse)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ConfigurationError(f"this is not a usable JSON Schema: {str(error).splitlines()[0]}") from error

    def check(data: Any) -> Any:
        for error in validator.iter_errors(data):
            raise ValueError(f"{error.message[:300]} - at `${''.join(f'.{key}' for key in error.instance_path)}`")
        return data

    return Shape(schema, check)


def _rooted(schema: Json) -> Json:
    """Providers want an object at the root, not a reference to one."""
    if "$ref" not in schema:
        return schema
    reference, definitions = schema["$ref"], dict(schema["$defs"])
    name = reference.rpartition("/")[2]
    recursive = msgspec.json.encode(reference) in msgspec.json.encode(definitions)
    root: Json = definitions[name] if recursive else definitions.pop(name)
    return {key: value for key, value in root.items() if key != "title"} | (
        {"$defs": definitions} if definitions else {}
    )


def partial_json(text: str) -> Any:
    """The data in the start of a JSON text, or None. A string may be cut short; a number never is."""
    closers: list[str] = []
    whole, previous = (0, ""), ""
    for token in _TOKEN.finditer(text):
        mark = token[0][0]
        if mark in "[{":
            closers.append("]" if mark == "[" else "}")
        elif mark in "]}":
            closers = closers[:-1]
        is_value = mark == '"' and (previous == ":" or closers[-1:] == ["]"])
        if mark in "[{]}," or is_value:
            end = token.start() if mark == "," else token.end()
            whole = (end, '"' * (is_value and not token[2]) + "".join(reversed(closers[-64:])))
        previous = mark
    try:
        return msgspec.json.decode(text[: whole[0]] + whole[1])
    except (msgspec.DecodeError, RecursionError):
        return None

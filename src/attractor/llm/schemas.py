"""JSON Schemas, rewritten for providers that hold a model to one only in a narrow dialect."""

from typing import Any, cast

from attractor.llm.calls import ResponseFormat
from attractor.llm.messages import Json

_UNENFORCED = ("$schema", "default", "discriminator", "minLength", "maxLength", "uniqueItems")
_INEXPRESSIBLE = ("allOf", "not", "if", "patternProperties", "propertyNames", "prefixItems", "contains")


class _NotStrict(Exception):
    pass


def named_schema(wanted: ResponseFormat, warnings: list[str]) -> Json:
    """The `name`, `schema` and `strict` of both OpenAI protocols. It is strict if that is wanted and possible."""
    if wanted.strict:
        try:
            return {"name": "response", "schema": _strict_root(wanted.json_schema), "strict": True}
        except _NotStrict as error:
            warnings.append(f"the schema was sent as not strict, because it has {error}")
    return {"name": "response", "schema": wanted.json_schema, "strict": False}


def _strict_root(schema: Json) -> Json:
    if root := schema.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/")):
        schema = root | {"$defs": schema["$defs"]}
    if schema.get("type") != "object":
        raise _NotStrict("a root that is not an object")
    return _strict(schema)


def _strict(given: Any) -> Json:
    """Every object is closed and every property required, so what fits this has the shape that was given."""
    if not isinstance(given, dict) or not cast("Json", given).keys() & {
        "type",
        "$ref",
        "anyOf",
        "oneOf",
        "enum",
        "const",
    }:
        raise _NotStrict("a value of no particular type")
    schema = {word: value for word, value in cast("Json", given).items() if word not in _UNENFORCED}
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    if word := next((word for word in _INEXPRESSIBLE if word in schema), None):
        raise _NotStrict(f"`{word}`")
    if "oneOf" in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if "anyOf" in schema:
        schema["anyOf"] = [_strict(option) for option in schema["anyOf"]]
    types = schema.get("type", "")
    if "array" in types:
        schema["items"] = _strict(schema.get("items"))
    for word in ("properties", "$defs", "definitions"):
        if word in schema:
            schema[word] = {name: _strict(inner) for name, inner in schema[word].items()}
    if "object" in types:
        if schema.get("additionalProperties", "properties" not in schema) is not False:
            raise _NotStrict("an object that takes any key")
        schema |= {"additionalProperties": False, "required": list(schema.setdefault("properties", {}))}
    return schema

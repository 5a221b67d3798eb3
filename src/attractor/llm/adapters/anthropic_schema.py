"""JSON Schemas, narrowed to what Anthropic can hold a reply to."""

from typing import Any, cast

import msgspec

from attractor.llm.messages import Json

_KEPT = ("type", "title", "description", "required", "enum", "const")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_UNIONS = {"anyOf": "anyOf", "oneOf": "anyOf", "allOf": "allOf"}
_UNSAID = ("$schema", "$defs", "definitions", "additionalProperties", "discriminator")


class _Inexpressible(Exception):
    pass


def narrowed(schema: Json) -> Json | None:
    """Objects are closed, and limits move to descriptions. None if it is recursive or has a part of no set shape."""
    definitions: dict[str, Json | None] = {}

    def refer(reference: str) -> str:
        folder, _, name = reference.removeprefix("#/").partition("/")
        if name not in definitions:
            definitions[name] = None
            definitions[name] = narrow(schema.get(folder, {}).get(name))
        if definitions[name] is None:
            raise _Inexpressible
        return f"#/$defs/{name}"

    def narrow(given: Any) -> Json:
        node = cast("Json", given) if isinstance(given, dict) else {}
        if node.keys().isdisjoint(("type", "enum", "const", "$ref", *_UNIONS)):
            raise _Inexpressible
        kept: Json = {}
        limits: Json = {}
        for word, value in node.items():
            if word == "$ref":
                kept[word] = refer(value)
            elif word == "properties":
                kept[word] = {name: narrow(member) for name, member in value.items()}
            elif word == "items":
                kept[word] = narrow(value)
            elif word in _UNIONS:
                kept[_UNIONS[word]] = [narrow(member) for member in value]
            elif word in _KEPT or (word == "format" and value in _FORMATS):
                kept[word] = value
            elif word not in _UNSAID:
                limits[word] = value
        if "object" in node.get("type", ()):
            # Closing a map would leave the model nothing to write but `{}`.
            if node.get("additionalProperties", "properties" not in node) is not False:
                raise _Inexpressible
            kept["additionalProperties"] = False
        if limits:
            kept["description"] = f"{kept.get('description', '')} {msgspec.json.encode(limits).decode()}".lstrip()
        return kept

    try:
        root = narrow(schema)
    except _Inexpressible:
        return None
    return root | {"$defs": definitions} if definitions else root

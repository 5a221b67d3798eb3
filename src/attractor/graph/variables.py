"""References to values, such as `$goal` and `${plan.output:-none}`, and their expansion in text."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import cast

import msgspec

Lookup = Callable[[str], object]
"""Gives the value of a name, or None."""

REFERENCE = re.compile(
    r"\$(?:\{(?P<braced>[^\W\d][\w.-]{0,200}?)(?::-(?P<default>[^{}]*+))?\}"
    r"|(?P<bare>[^\W\d]\w*+(?:\.\w++){0,16}))"
)
_REFERENCE_OR_DOLLAR = re.compile(rf"\\\$|{REFERENCE.pattern}")


def find(values: Mapping[str, object], name: str) -> object:
    """Look a name up. Dots that are not part of a key go into objects and lists, as in `item.title`."""
    if (value := values.get(name)) is not None or "." not in name:
        return value
    head, _, field = name.rpartition(".")
    whole = find(values, head) if name.count(".") < 32 else None
    if isinstance(whole, str) and whole.startswith(("{", "[")):
        whole = from_json(whole)
    if isinstance(whole, dict):
        return cast("dict[str, object]", whole).get(field)
    if isinstance(whole, list) and field.isdecimal() and len(field) < 10:
        items = cast("list[object]", whole)
        return items[int(field)] if int(field) < len(items) else None
    return None


def from_json(text: str) -> object:
    """The data that a text holds, or None."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else msgspec.json.encode(value).decode()


def prefixes(name: str) -> Iterator[str]:
    """`a.b.c`, `a.b`, `a`."""
    while name:
        yield name
        name = name.rpartition(".")[0]


def resolve(reference: re.Match[str], lookup: Lookup) -> tuple[str, int] | None:
    """A reference's text and where it ends, or None if nothing has that name.

    A bare reference takes the longest name that is known, so `$name.txt` works.
    """
    if name := reference["braced"]:
        value, default = lookup(name), reference["default"]
        if default is not None and value in (None, ""):
            value = default
        return None if value is None else (as_text(value), reference.end())
    for name in prefixes(reference["bare"]):
        if (value := lookup(name)) is not None:
            return as_text(value), reference.start() + 1 + len(name)
    return None


def expand(text: str, lookup: Lookup) -> str:
    """Replace each known reference, once: what a value holds is never expanded."""

    def replace(reference: re.Match[str]) -> str:
        if reference[0] == "\\$":
            return "$"
        found = resolve(reference, lookup)
        return reference[0] if found is None else found[0] + text[found[1] : reference.end()]

    return _REFERENCE_OR_DOLLAR.sub(replace, text) if "$" in text else text


def references(text: str) -> Iterator[re.Match[str]]:
    return (match for match in _REFERENCE_OR_DOLLAR.finditer(text) if match[0] != "\\$")

"""The limit on data from outside. Near Python's own limit, it could be stored and then not read back."""

from typing import Any, cast

MAX_NESTING = 200


def is_shallow(data: Any, depth: int = MAX_NESTING) -> bool:
    if type(data) not in (dict, list):
        return True
    items: Any = cast("dict[str, Any]", data).values() if isinstance(data, dict) else data
    return depth > 0 and all(is_shallow(item, depth - 1) for item in items)

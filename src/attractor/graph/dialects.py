"""Every other spelling of what a pipeline can say, mapped to the canonical one. No other module knows them."""

import re
from collections.abc import Mapping

from attractor.graph.dot import Attributes
from attractor.graph.variables import Lookup, find

KIND_OF_SHAPE = {
    "mdiamond": "start",
    "msquare": "exit",
    "parallelogram": "tool",
    "diamond": "conditional",
    "hexagon": "human",
    "house": "human",
    "component": "fork",
    "tripleoctagon": "join",
}
KIND_OF_TYPE = {
    "codergen": "llm",
    "wait.human": "human",
    "parallel": "fork",
    "parallel.fan_in": "join",
    "stack.manager_loop": "child",
}
STAND_INS = {"start": ("circle", ("start",)), "exit": ("doublecircle", ("exit", "end"))}
"""The shape, then the stage names, that mark a start or an exit in a file that has no proper one."""

_EITHER = {
    "model": "llm_model",
    "provider": "llm_provider",
    "tool_hooks.pre": "pre_tool_hook",
    "tool_hooks.post": "post_tool_hook",
}
STAGE_ATTRIBUTES = _EITHER | {
    "llm_prompt": "prompt",
    "command": "tool_command",
    "script": "tool_command",
    "handler": "type",
    "max_agent_turns": "max_turns",
    "human.default_choice": "default_choice",
    "stack.child_dotfile": "child_graph",
    "stack.child_workdir": "child_workdir",
    "manager.poll_interval": "poll_interval",
    "manager.max_cycles": "max_cycles",
    "manager.stop_condition": "stop_condition",
    "manager.actions": "actions",
}
GRAPH_ATTRIBUTES = _EITHER | {
    "default_max_retry": "default_max_retries",
}

_VALUES = {"goal": "graph.goal"}
_CONTEXT_PREFIX = re.compile(r"^(?:context|ctx)\.")


def canonical(attributes: Attributes, aliases: Mapping[str, str]) -> Attributes:
    """Rename attributes. Their letter case does not matter."""
    renamed: Attributes = {}
    for name, value in attributes.items():
        key = name.lower()
        renamed[aliases.get(key, key)] = value
    return renamed


def value_name(name: str) -> str:
    """The canonical name of a value in the context."""
    name = _CONTEXT_PREFIX.sub("", name)
    return _VALUES.get(name, name)


def condition_key(key: str) -> str:
    return "outcome" if key.lower() == "outcome" else value_name(key)


def lookup_in(values: Mapping[str, object], otherwise: Lookup | None = None) -> Lookup:
    """Find values by any of their names. Aliases are resolved here so that unknown ones stay as written."""

    def lookup(name: str) -> object:
        if (found := find(values, name)) is None:
            found = find(values, name := value_name(name))
        return otherwise(name) if found is None and otherwise else found

    return lookup


def verdict_fields(fields: Mapping[str, object]) -> dict[str, object]:
    """A verdict written as JSON, with the fields of `report_outcome`."""
    aliases = {
        "status": "outcome",
        "verdict": "outcome",
        "preferred_label": "label",
        "preferred_next_label": "label",
        "context_updates": "context",
        "failure_reason": "notes",
    }
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return {aliases[name]: value for name, value in given.items() if name in aliases} | given

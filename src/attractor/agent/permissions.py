"""Which tools an agent may call, and which commands its shell may run."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from attractor.agent.commands import ASSIGNMENT, Command, split
from attractor.agent.mcp import tool_name
from attractor.errors import AttractorError
from attractor.llm.messages import ToolCall

_EDITING = ("edit_file", "apply_patch")
_DELEGATING = ("spawn_agent", "spawn_subagent", "send_input", "wait", "close_agent")
_MEANINGS = {
    # A profile has only one of these, and a pipeline should work with any model.
    **dict.fromkeys(_EDITING, _EDITING),
    "Read": ("read_file", "read_many_files"),
    "Write": ("write_file",),
    "Edit": _EDITING,
    "MultiEdit": _EDITING,
    "Grep": ("grep",),
    "Glob": ("glob",),
    "LS": ("list_dir",),
    "Task": _DELEGATING,
    "Agent": _DELEGATING,
    "Bash": ("shell",),
}
_LACKING = ("WebFetch", "WebSearch", "NotebookEdit", "NotebookRead", "Skill", "SlashCommand")
_RULE = re.compile(r"(?P<name>[\w.-]+(?:(?<=__)\*)?)(?:\((?P<detail>[^()]*)\))?(?:[,\s]+|$)")
_BETWEEN_WORDS = "\0"


class Permissions:
    def __init__(self, text: str) -> None:
        """Read rules such as `Read,grep,Bash(git:*)`. With none, everything is allowed."""
        self._text = text.strip()
        self._tools = {"report_outcome"}
        self._servers: list[str] = []
        self._commands: list[str] = []
        at = 0
        while at < len(self._text):
            if not (rule := _RULE.match(self._text, at)):
                raise AttractorError(
                    f"allowed_tools: cannot read {self._text[at : at + 60]!r}; write rules like Read,Grep,Bash(git:*)"
                )
            self._allow(rule["name"], rule["detail"])
            at = rule.end()

    def _allow(self, name: str, detail: str | None) -> None:
        server, _, tool = name.removeprefix("mcp__").partition("__")
        if detail not in (None, "*"):
            if name in ("Bash", "shell"):
                self._commands += _patterns(detail or "")
            elif name not in _LACKING:
                raise AttractorError(
                    f"allowed_tools: cannot enforce {name}({detail}), as only Bash takes a pattern; write {name} alone"
                )
        elif tool == "*" or (name.startswith("mcp__") and not tool):
            self._servers.append(f"{server}__")
        elif tool:
            self._tools.add(tool_name(server, tool))
        else:
            self._tools.update(_MEANINGS.get(name, (name,)))

    def unknown(self, tools: Collection[str]) -> list[str]:
        """The names in the rules that are none of these tools, nor one of Claude Code's: most likely misspelt."""
        known = {
            *tools,
            *_LACKING,
            "TodoWrite",
            "report_outcome",
            *(name for group in _MEANINGS.values() for name in group),
        }
        return sorted(self._tools - known)

    def _allows_every_call(self, name: str) -> bool:
        return not self._text or name in self._tools or name.startswith(tuple(self._servers))

    def offers(self, tool_name: str) -> bool:
        """Whether any call of this tool could be allowed."""
        return self._allows_every_call(tool_name) or (tool_name == "shell" and bool(self._commands))

    def refusal(self, call: ToolCall) -> str | None:
        """What to tell the model, if the call is not allowed."""
        if self._allows_every_call(call.name):
            return None
        if not self.offers(call.name):
            return f"The tool {call.name} is not allowed here. What is allowed: {self._text}."
        if objection := self._objection(call.arguments.get("command")):
            return (
                f"The command was not run: {objection}. What is allowed: {self._text}. Every part of a chain or pipe "
                "must be allowed, with no substitution, variable setting or redirection to a file."
            )
        return None

    def _objection(self, text: object) -> str | None:
        if not isinstance(text, str) or re.search(r"[\x00\x01\x7f]", text):
            return "it is not plain text"
        script = split(text)
        if script.doubt:
            return f"it has {script.doubt}"
        for command in script.commands:
            if _opens_a_file(command):
                return "it redirects to or from a file"
            if not self._matches(command.words):
                return f"`{' '.join(command.words)[:200]}` is not allowed"
        return None if script.commands else "it is empty"

    def _matches(self, words: list[str]) -> bool:
        patterns = self._commands
        if words and ASSIGNMENT.match(words[0]):
            # No wildcard may stand for the setting of a variable, after which any program could follow.
            patterns = [pattern for pattern in patterns if pattern.split(_BETWEEN_WORDS)[0] == words[0]]
        return any(fnmatchcase(_BETWEEN_WORDS.join(words), pattern) for pattern in patterns)


def _patterns(rule: str) -> list[str]:
    """What a command's joined words must match. A closing `:*` or ` *` stands for any arguments, or none."""
    stem = re.sub(r"[: ]\*$", "", rule.strip())
    script = split(stem)
    if script.doubt or len(script.commands) != 1 or _opens_a_file(script.commands[0]):
        raise AttractorError(
            f"allowed_tools: cannot enforce Bash({rule}); give each plain command a rule of its own, like Bash(git:*)"
        )
    pattern = re.sub(r"[?\[]", r"[\g<0>]", _BETWEEN_WORDS.join(script.commands[0].words))
    return [pattern] if stem == rule.strip() else [pattern, f"{pattern}{_BETWEEN_WORDS}*"]


def _opens_a_file(command: Command) -> bool:
    return not all(
        target == "/dev/null" or operator == "<<<" or (operator in (">&", "<&") and target in ("0", "1", "2", "-"))
        for operator, target in command.redirects
    )

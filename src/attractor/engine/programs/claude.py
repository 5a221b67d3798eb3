"""Claude Code: `claude -p`."""

import os
import re
import shlex
import sys
from collections.abc import Iterator

import msgspec

from attractor.agent.permissions import Permissions
from attractor.engine.programs.base import (
    TURN_LIMIT,
    Began,
    Ended,
    Event,
    Order,
    Program,
    Returned,
    Said,
    Spent,
    allows_every_command,
)
from attractor.graph.pipeline import Stage
from attractor.llm import catalog
from attractor.llm.calls import Usage
from attractor.llm.messages import Json, ToolCall

_OURS = {
    "Read": "read_file",
    "Write": "write_file",
    "Edit": "edit_file",
    "Grep": "grep",
    "Glob": "glob",
    "Agent": "spawn_agent",
    "Bash": "shell",
}
_ITS_OWN = ("WebFetch", "WebSearch", "NotebookEdit", "Skill")
_CLOUDS = {"CLAUDE_CODE_USE_BEDROCK": "AWS_", "CLAUDE_CODE_USE_VERTEX": "GOOGLE_APPLICATION_CREDENTIALS"}
_UNFINISHED = {
    "refusal": "the model refused, or its reply was filtered",
    "max_tokens": "the model's reply was cut off at its token limit",
}
_NOT_AN_OUTAGE = re.compile(r"prompt is too long|output token maximum", re.IGNORECASE)


class Claude(Program):
    name, vendor = "claude", "anthropic"
    logins = ("ANTHROPIC_", "CLAUDE_")
    enforces = ("allowed_tools", "max_turns", "max_tokens", "reasoning_effort", "--no-tools", "a whole system prompt")
    editing_tools = ("Write", "Edit", "NotebookEdit")
    lost_session = "No conversation found"
    meters_calls = takes_instructions = True

    def __init__(self, order: Order) -> None:
        super().__init__(order)
        self._calls: dict[str | None, Json] = {}
        """The model call that the agent, and each subagent, has under way."""
        self._denied: set[str] = set()

    @classmethod
    def own_variables(cls) -> list[str]:
        clouds = tuple(prefix for switch, prefix in _CLOUDS.items() if os.environ.get(switch))
        return super().own_variables() + [name for name in os.environ if name.startswith(clouds)]

    @classmethod
    def model_for(cls, model: str, stage: Stage) -> str:
        """It knows which model a nickname stands for on this subscription."""
        return model if model in catalog.CURRENT[cls.vendor].values() else super().model_for(model, stage)

    def arguments(self) -> list[str]:
        order, effort = self.order, self.order.stage.reasoning_effort
        whole = order.settings.system_prompt
        options = {
            "--resume" if order.resumes else "--session-id": order.session,
            "--model": order.model,
            "--effort": "low" if effort in ("none", "minimal") else effort,
            "--max-budget-usd": f"{order.budget_usd:.6f}",
            "--max-turns": order.turns,
            "--add-dir": order.scratch,
            "--system-prompt-file": whole and order.file("system", whole),
            "--append-system-prompt-file": order.instructions and order.file("instructions", order.instructions),
            # Otherwise a later stage of a thread would be given the first one's instructions.
            "--system-prompt-snapshot": "off",
        }
        stream = ["-p", "--output-format=stream-json", "--verbose", "--include-partial-messages"]
        return [*stream, *(f"{flag}={value}" for flag, value in options.items() if value), *self._permissions()]

    def _permissions(self) -> list[str]:
        rules = self.order.stage.allowed_tools
        if not rules and not self.order.settings.no_tools:
            # It refuses to skip permissions altogether for root.
            return ["--permission-mode=acceptEdits", f"--allowedTools=Bash,Agent,{','.join(_ITS_OWN)}"]
        # These leave out the user's and the project's settings, which could allow more.
        strict = ["--restricted", "--strict-mcp-config", "--permission-mode=dontAsk"]
        if self.order.settings.no_tools:
            return [*strict, "--tools="]
        permissions = Permissions(rules)
        written = re.findall(r"([\w.-]+)(\([^()]*\))?", rules)
        tools = [tool for tool, ours in _OURS.items() if permissions.offers(ours)]
        allowed = [tool for tool in tools if tool != "Bash" or allows_every_command(permissions)]
        if "Bash" in tools and "Bash" not in allowed:
            allowed += [f"Bash{detail}" for name, detail in written if name in ("Bash", "shell")]
            strict.append(f"--settings={_guarding(rules)}")
        tools += [name for name, _ in written if name in _ITS_OWN]
        allowed += [name + detail for name, detail in written if name in _ITS_OWN]
        return [*strict, f"--tools={','.join(tools)}", f"--allowedTools={','.join(allowed)}"]

    def variables(self) -> dict[str, str]:
        order = self.order
        found = {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(order.stage.max_tokens)} if order.stage.max_tokens else {}
        if order.hidden:
            theirs = os.environ.get("CLAUDE_ENV_FILE")
            script = f". {shlex.quote(theirs)}\n" if theirs else ""
            found["CLAUDE_ENV_FILE"] = order.file("environment", f"{script}unset {shlex.join(order.hidden)}\n")
        return found

    def read(self, line: Json) -> Iterator[Event]:
        kind, parent = line.get("type"), line.get("parent_tool_use_id")
        if kind == "system" and line.get("subtype") == "init":
            yield Began(line["session_id"], line["model"])
        elif kind == "stream_event":
            yield from self._usage(line["event"], parent)
        elif kind == "assistant" and not parent and not line.get("is_api_error_message"):
            for block in line["message"]["content"]:
                if block["type"] == "text":
                    yield Said(block["text"] + "\n\n")
                elif block["type"] == "tool_use":
                    yield ToolCall(block["id"], block["name"], block["input"])
        elif kind == "user" and not parent and not isinstance(line["message"]["content"], str):
            yield from self._results(line)
        elif kind == "result":
            for denial in line.get("permission_denials", ()):
                if (call := denial["tool_use_id"]) not in self._denied:  # A subagent's.
                    yield ToolCall(f"denied-{call}", denial["tool_name"], denial["tool_input"])
                    yield Returned(f"denied-{call}", "Permission was denied.", is_error=True, denied=True)
            yield _ending(line)

    def _usage(self, event: Json, parent: str | None) -> Iterator[Spent]:
        if event["type"] == "message_start":
            self._calls[parent] = event["message"]
        elif event["type"] == "message_delta" and (message := self._calls.pop(parent, None)):
            counts: Json = message["usage"] | {name: count for name, count in event["usage"].items() if count}
            read, written = (counts.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
            usage = Usage(counts["input_tokens"] + read + written, counts["output_tokens"], 0, read, written)
            yield Spent(message["model"], usage, goes_on=event["delta"].get("stop_reason") == "tool_use")

    def _results(self, line: Json) -> Iterator[Returned]:
        rejected = {
            each["id"]
            for each in line.get("tool_result_meta", ())
            if each.get("permission_decision", {}).get("decision") == "reject"
        }
        for block in line["message"]["content"]:
            if block["type"] == "tool_result":
                call, content, failed = block["tool_use_id"], block.get("content", ""), bool(block.get("is_error"))
                text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
                if denied := call in rejected or (failed and "is disabled for this session" in text):
                    self._denied.add(call)
                yield Returned(call, text, failed, denied)


def _guarding(rules: str) -> str:
    """Settings with a hook that checks each command. Left to itself, it allows any that it thinks only reads."""
    command = shlex.join([sys.executable, "-P", "-m", "attractor.engine.programs.guard", rules])
    hook = {"matcher": "Bash", "hooks": [{"type": "command", "command": f"{command} || exit 2"}]}
    return msgspec.json.encode({"hooks": {"PreToolUse": [hook]}}).decode()


def _ending(result: Json) -> Ended:
    ended = Ended(session_usd=result["total_cost_usd"])
    text = result.get("result") or "; ".join(result.get("errors", ())) or result["subtype"]
    if result.get("stop_reason") in _UNFINISHED:
        ended.unfinished = _UNFINISHED[result["stop_reason"]]
    elif result["subtype"] == "error_max_turns":
        ended.unfinished = TURN_LIMIT
    elif result["subtype"] == "error_max_budget_usd":
        ended.out_of_money = result.get("stop_reason") != "end_turn"
    elif not result["is_error"]:
        ended.text = result.get("result", "")
    elif _NOT_AN_OUTAGE.search(text):
        ended.unfinished = text
    else:
        ended.fault = text
    return ended

"""Codex: `codex exec`."""

import json
import re
from collections.abc import Iterator

from attractor.engine.programs.base import Began, Ended, Event, Program, Returned, Said
from attractor.llm.calls import Usage
from attractor.llm.messages import Json, ToolCall

_NOT_AN_OUTAGE = re.compile(r"incomplete response|context window", re.IGNORECASE)
_COUNTS = (
    *("input_tokens", "output_tokens", "reasoning_output_tokens"),
    *("cached_input_tokens", "cache_write_input_tokens"),
)
_TOOLS = {"command_execution": "shell", "file_change": "apply_patch", "mcp_tool_call": "mcp", "web_search": "search"}


class Codex(Program):
    name, vendor = "codex", "openai"
    logins = ("OPENAI_", "CODEX_")
    enforces = ("reasoning_effort",)
    editing_tools = ("apply_patch",)
    lost_session = "no rollout found"

    def arguments(self) -> list[str]:
        order = self.order
        config = {
            "approval_policy": "never",
            "model_reasoning_effort": order.stage.reasoning_effort,
            "shell_environment_policy.exclude": order.hidden,
        }
        return [
            # Commands are as free as the built-in agent's. What its sandbox blocks would not show in the stream.
            *("exec", "--json", "--skip-git-repo-check", "--sandbox=danger-full-access"),
            *(f"--config={key}={json.dumps(value)}" for key, value in config.items() if value),
            *[f"--model={order.model}"] * bool(order.model),
            *["resume", order.session] * order.resumes,
            "-",
        ]

    def read(self, line: Json) -> Iterator[Event]:
        match line.get("type"):
            case "thread.started":
                yield Began(line["thread_id"])
            case "item.started" | "item.completed" as kind:
                yield from _item(line["item"], kind == "item.completed")
            case "turn.completed":
                yield Ended(session_usage=Usage(*(line["usage"].get(name, 0) for name in _COUNTS)))
            case "turn.failed":
                text = line["error"]["message"]
                yield Ended(unfinished=text) if _NOT_AN_OUTAGE.search(text) else Ended(fault=text)
            case _:
                pass


def _item(item: Json, is_complete: bool) -> Iterator[Event]:
    if item["type"] == "agent_message" and is_complete:
        yield Said(item["text"] + "\n\n")
    elif tool := _TOOLS.get(item["type"]):
        arguments = {key: item[key] for key in ("command", "tool", "arguments", "query") if key in item}
        if "changes" in item:
            arguments["paths"] = " ".join(change["path"] for change in item["changes"])
        yield ToolCall(item["id"], tool, arguments)
        if is_complete:
            status = item.get("status", "completed")
            yield Returned(
                item["id"], item.get("aggregated_output", status), status != "completed", status == "declined"
            )

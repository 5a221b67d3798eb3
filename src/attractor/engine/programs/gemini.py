"""Gemini CLI: `gemini`, with the prompt on stdin."""

import json
import os
import shlex
import tempfile
from collections.abc import Iterator

from attractor.agent.permissions import Permissions
from attractor.engine.programs.base import Began, Ended, Event, Program, Returned, Said, allows_every_command
from attractor.errors import AttractorError
from attractor.graph.pipeline import Stage
from attractor.journal.records import Settings
from attractor.llm.calls import Usage
from attractor.llm.messages import Json, ToolCall

_OURS = {
    "read_file": "read_file",
    "write_file": "write_file",
    "replace": "edit_file",
    "grep_search": "grep",
    "glob": "glob",
    "list_directory": "list_dir",
    "run_shell_command": "shell",
    "web_fetch": "WebFetch",
    "google_web_search": "WebSearch",
}


class Gemini(Program):
    name = vendor = "gemini"
    logins = ("GEMINI_", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_")
    enforces = ("allowed_tools", "--no-tools")
    editing_tools = ("write_file", "replace")
    lost_session = "Error resuming session"
    hides_cut_offs = True
    _stopped_by = ""

    @classmethod
    def check(cls, stage: Stage, settings: Settings) -> None:
        super().check(stage, settings)
        if (permissions := Permissions(stage.allowed_tools)).offers("shell") and not allows_every_command(permissions):
            raise AttractorError(
                "it cannot enforce a pattern in allowed_tools; write Bash alone, or use another backend"
            )
        # It splits the policy's path at commas, and without the file allows every tool.
        if (stage.allowed_tools or settings.no_tools) and "," in (folder := tempfile.gettempdir()):
            raise AttractorError(f"it cannot read its list of tools from {folder}; set TMPDIR to a path with no comma")

    def arguments(self) -> list[str]:
        order = self.order
        options = {
            "--resume" if order.resumes else "--session-id": order.session,
            "--model": order.model,
            "--include-directories": order.scratch,
            "--policy": self._policy(),
        }
        fixed = ["--output-format=stream-json", "--skip-trust", "--approval-mode=yolo"]
        return [*fixed, *(f"{flag}={value}" for flag, value in options.items() if value)]

    def _policy(self) -> str:
        rules, no_tools = self.order.stage.allowed_tools, self.order.settings.no_tools
        if not rules and not no_tools:
            return ""
        policy = '[[rule]]\ntoolName = "*"\ndecision = "deny"\npriority = 998\n'
        permissions = Permissions(rules)
        if tools := [tool for tool, ours in _OURS.items() if permissions.offers(ours) and not no_tools]:
            policy += f'[[rule]]\ntoolName = {json.dumps(tools)}\ndecision = "allow"\npriority = 999\n'
        return self.order.file("policy.toml", policy)

    def variables(self) -> dict[str, str]:
        if not self.order.hidden:
            return {}
        theirs = os.environ.get("BASH_ENV")
        script = f". {shlex.quote(theirs)}\n" if theirs else ""
        # It sets GEMINI_CLI for its commands. A script that only starts it must keep the key.
        script += f'[ -z "${{GEMINI_CLI-}}" ] || unset {shlex.join(self.order.hidden)}\n'
        return {"BASH_ENV": self.order.file("environment", script)}

    def read(self, line: Json) -> Iterator[Event]:
        error: Json = line.get("error") or {}
        match line.get("type"):
            case "init":
                yield Began(line["session_id"], line["model"])
            case "message" if line["role"] == "assistant":
                yield Said(line["content"])
            case "tool_use":
                yield ToolCall(line["tool_id"], line["tool_name"], line["parameters"])
            case "tool_result":
                output = line.get("output") or error.get("message") or line["status"]
                denied = error.get("type") in ("policy_violation", "tool_not_registered", "path_not_in_workspace")
                denied |= error.get("message", "").startswith("Path not in workspace")
                yield Returned(line["tool_id"], output, line["status"] != "success", denied)
            case "error" if line["severity"] == "error" or "stopping execution" in line["message"]:
                self._stopped_by = line["message"]
            case "result":
                usage = {model: _usage(counts) for model, counts in line["stats"].get("models", {}).items()}
                problem = error.get("message", "it gave no reason") if line["status"] != "success" else ""
                if "without a finish reason" in self._stopped_by:  # The connection was lost.
                    yield Ended(fault=self._stopped_by, usage=usage)
                elif self._stopped_by or error.get("type") == "FatalTurnLimitedError":
                    yield Ended(unfinished=self._stopped_by or problem, usage=usage)
                else:
                    yield Ended(fault=problem, usage=usage)
            case _:
                pass


def _usage(counts: Json) -> Usage:
    """Thoughts are in the total alone."""
    output = max(counts["output_tokens"], counts["total_tokens"] - counts["input_tokens"])
    return Usage(counts["input_tokens"], output, output - counts["output_tokens"], counts.get("cached", 0))

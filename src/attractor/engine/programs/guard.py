"""A hook that holds Claude Code's commands to `allowed_tools`, by the built-in agent's own check."""

import json
import sys

from attractor.agent.permissions import Permissions
from attractor.llm.messages import ToolCall

if __name__ == "__main__":
    sys.exit(Permissions(sys.argv[1]).refusal(ToolCall("", "shell", json.load(sys.stdin)["tool_input"])))

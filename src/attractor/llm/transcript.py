"""A conversation as a list of entries that can be stored, and the history that they fold to."""

from typing import Literal

from msgspec import Struct

from attractor.llm.calls import Response, ToolDefinition
from attractor.llm.messages import Message, Role, ToolCall, ToolResult


class _Entry(Struct, frozen=True, omit_defaults=True, tag=True):
    pass


class Opened(_Entry, frozen=True):
    """Stored, so that a resumed conversation is sent the very same system prompt and tools."""

    system: str
    tools: list[ToolDefinition]


class UserInput(_Entry, frozen=True):
    text: str
    source: Literal["task", "steering", "notice"] = "task"


class Replied(_Entry, frozen=True):
    response: Response


class ToolStarted(_Entry, frozen=True):
    call_id: str


class ToolFinished(_Entry, frozen=True):
    result: ToolResult


Entry = Opened | UserInput | Replied | ToolStarted | ToolFinished


class Transcript:
    def __init__(self) -> None:
        self.opened: Opened | None = None
        self.system: list[Message] = []
        self.messages: list[Message] = []
        self.response: Response | None = None
        """The model's last reply."""
        self.tasks = 0
        self.turns = 0
        """The model's replies since the last task."""
        self.calls: dict[str, ToolCall] = {}
        """The last reply's tool calls, until all of them have results."""
        self.started: set[str] = set()
        self.results: dict[str, ToolResult] = {}

    def apply(self, entry: Entry) -> None:
        match entry:
            case Opened():
                self.opened, self.system = entry, [Message.system(entry.system)] if entry.system else []
            case UserInput():
                self.messages.append(Message.user(entry.text))
                if entry.source == "task":
                    self.tasks, self.turns = self.tasks + 1, 0
            case Replied():
                self.response = entry.response
                self.messages.append(entry.response.message)
                self.calls = {call.id: call for call in entry.response.tool_calls}
                self.turns += 1
            case ToolStarted():
                self.started.add(entry.call_id)
            case ToolFinished():
                self.results[entry.result.tool_call_id] = entry.result
                if len(self.results) == len(self.calls):
                    self.messages.append(Message(Role.TOOL, [self.results[call] for call in self.calls]))
                    self.calls, self.started, self.results = {}, set(), {}

    @property
    def unanswered(self) -> list[ToolCall]:
        return [call for call in self.calls.values() if call.id not in self.results]

    @property
    def is_models_turn(self) -> bool:
        if not self.messages or self.calls:
            return False
        paused = self.response is not None and self.response.finish_reason.reason == "paused"
        return self.messages[-1].role != Role.ASSISTANT or paused

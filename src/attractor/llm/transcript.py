"""A conversation as a list of entries that can be stored, and the history that they fold to."""

from collections import deque
from typing import Literal

from msgspec import Struct

from attractor.llm.calls import Response, ToolDefinition
from attractor.llm.messages import Message, Role, ToolCall, ToolResult

_REMEMBERED_CALLS = 100
_REMEMBERED_ORDERS = 12


class _Entry(Struct, frozen=True, omit_defaults=True, tag=True):
    pass


class Opened(_Entry, frozen=True):
    """Stored, so that a resumed conversation is sent the very same system prompt and tools."""

    system: str
    tools: list[ToolDefinition]


class UserInput(_Entry, frozen=True):
    text: str
    source: Literal["task", "steering", "notice"] = "task"


class Steered(_Entry, frozen=True):
    """A message that waits for the end of the round, when it becomes a `UserInput`."""

    text: str


class Replied(_Entry, frozen=True):
    response: Response


class ToolStarted(_Entry, frozen=True):
    call_id: str


class ToolFinished(_Entry, frozen=True):
    result: ToolResult


class Compacted(_Entry, frozen=True):
    """The text now stands for all messages but the last `kept`."""

    text: str
    kept: int


class Spawned(_Entry, frozen=True):
    """Begins a subagent's conversation."""

    model: str = ""
    working_dir: str = ""
    max_turns: int = 0


class Dismissed(_Entry, frozen=True):
    """Ends a subagent's conversation, which was closed or could not go on."""

    reason: str


Entry = Opened | UserInput | Steered | Replied | ToolStarted | ToolFinished | Compacted | Spawned | Dismissed


class Transcript:
    def __init__(self) -> None:
        self.opened: Opened | None = None
        self.spawned: Spawned | None = None
        self.dismissed: Dismissed | None = None
        self.system: list[Message] = []
        self.messages: list[Message] = []
        self.response: Response | None = None
        """The model's last reply."""
        self.wants_reply = False
        self.replies = 0
        self.turns = 0
        """The replies since the last task."""
        self.orders: list[UserInput] = []
        """The first task, and the latest tasks and steering. Compaction keeps them word for word."""
        self.steering: deque[str] = deque()
        self.notices: list[str] = []
        """Unlike steering, they wait until the model is to be asked anyway."""
        self.calls: dict[str, ToolCall] = {}
        """The last reply's tool calls, until all of them have results."""
        self.started: set[str] = set()
        self.results: dict[str, ToolResult] = {}
        self.recent_calls: deque[ToolCall] = deque(maxlen=_REMEMBERED_CALLS)
        """Since the last input."""
        self.compactions = 0
        """Since the last reply."""
        self.counted_tokens = 0
        """The conversation's size at the last reply, by the provider's count, cached tokens included."""
        self._counted = 0

    def apply(self, entry: Entry) -> None:
        match entry:
            case Replied(response):
                self._replied(response)
            case ToolStarted():
                self.started.add(entry.call_id)
            case ToolFinished():
                self.results[entry.result.tool_call_id] = entry.result
                if len(self.results) == len(self.calls):
                    self.messages.append(Message(Role.TOOL, [self.results[call] for call in self.calls]))
                    self.calls, self.started, self.results = {}, set(), {}
            case UserInput():
                self._said(entry)
            case Steered():
                self.steering.append(entry.text)
            case Opened():
                self.opened, self.system = entry, [Message.system(entry.system)] if entry.system else []
            case Compacted():
                self.messages = [Message.user(entry.text), *self.messages[len(self.messages) - entry.kept :]]
                self._counted, self.counted_tokens, self.compactions = 0, 0, self.compactions + 1
            case Spawned():
                self.spawned = entry
            case Dismissed():
                self.dismissed = entry

    def _said(self, entry: UserInput) -> None:
        self.messages.append(Message.user(entry.text))
        self.wants_reply = True
        self.recent_calls.clear()
        if entry.source == "task":
            self.turns = 0
        elif entry.source == "steering" and self.steering:
            self.steering.popleft()
        elif self.notices[:1] == [entry.text]:
            del self.notices[0]
        if entry.source != "notice":
            self.orders = [*self.orders[:1], *self.orders[1:][-_REMEMBERED_ORDERS:], entry]

    def _replied(self, response: Response) -> None:
        self.response = response
        self.messages.append(response.message)
        self.calls = {call.id: call for call in response.tool_calls}
        self.recent_calls += self.calls.values()
        reason = response.finish_reason.reason
        self.wants_reply = reason == "paused" or (bool(self.calls) and reason in ("tool_calls", "length"))
        self.replies, self.turns, self.compactions = self.replies + 1, self.turns + 1, 0
        if tokens := response.usage.total_tokens:
            self._counted, self.counted_tokens = len(self.messages), tokens

    @property
    def unanswered(self) -> list[ToolCall]:
        return [call for call in self.calls.values() if call.id not in self.results]

    def uncounted(self) -> list[Message]:
        """The messages since the provider last counted."""
        return self.messages[self._counted :] if self._counted else self.system + self.messages

    def most_tokens(self, added_bytes: int = 0) -> int | None:
        """No fewer than the next prompt has: what was last counted, and a token for each byte since."""
        return self.counted_tokens + sum(m.size for m in self.uncounted()) + added_bytes if self._counted else None

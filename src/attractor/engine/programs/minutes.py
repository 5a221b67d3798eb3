"""Takes down a program's stream as transcript entries, in the order that a transcript needs."""

from typing import Any, cast

import msgspec

from attractor.agent.truncation import shorten
from attractor.engine.backend import Task
from attractor.engine.programs.account import Account, Session
from attractor.engine.programs.base import Returned
from attractor.llm.calls import FinishReason, Response, Usage
from attractor.llm.messages import Message, Opaque, Part, Role, Text, ToolCall
from attractor.llm.transcript import Replied, ToolFinished, ToolStarted, Transcript

_ORIGIN = "agent program"
_OUTPUT_CHARACTERS = 30_000
_NO_RESULT = "The program stopped before it gave this call's result."


def last_session(transcript: Transcript) -> Session | None:
    """The session that gave a conversation's last reply. This is how a thread finds it in a later stage."""
    if (response := transcript.response) and response.message.origin == _ORIGIN:
        return msgspec.convert(response.message.content[-1].native, Session)
    return None


class Minutes:
    def __init__(self, task: Task, account: Account) -> None:
        self._record, self._transcript = task.conversation.record, task.conversation.transcript
        self._redact, self._account = task.step.workspace.secrets.redact, account
        self._said: list[str] = []
        self._waiting: list[tuple[str, ToolCall]] = []
        """Calls, each with the words before it, that are not yet in the transcript."""
        self._results: dict[str, Returned] = {}
        self.tools: dict[str, str] = {}
        """The tool of each call."""

    def say(self, text: str) -> None:
        self._said.append(text)

    def call(self, call: ToolCall) -> None:
        if call.id not in self.tools:
            self.tools[call.id] = call.name
            self._waiting.append((self._take_words(), ToolCall(call.id, call.name, self._redacted(call.arguments))))

    def answer(self, returned: Returned) -> None:
        self._results[returned.call] = returned

    def catch_up(self, finally_: bool = False) -> None:
        """A transcript has one reply's calls open at a time, and a program may start more before they end."""
        while True:
            for call in self._transcript.unanswered:
                if (returned := self._results.pop(call.id, None)) or finally_:
                    output = shorten(self._redact(returned.output), _OUTPUT_CHARACTERS) if returned else _NO_RESULT
                    self._record(ToolFinished(call.result(output, is_error=not returned or returned.is_error)))
            if self._transcript.calls or not self._waiting:
                return
            waiting, self._waiting = self._waiting, []
            self._reply("\n\n".join(words for words, _ in waiting if words), [call for _, call in waiting])
            for _, call in waiting:
                self._record(ToolStarted(call.id))

    def conclude(self, text: str) -> str:
        """Record the closing reply, and give its text."""
        self.catch_up(finally_=True)
        last_words = self._take_words()
        if text := self._redact(text).strip() or last_words:
            self._reply(text, [])
        return text

    def _take_words(self) -> str:
        words, self._said = "".join(self._said), []
        return self._redact(words).strip()

    def _reply(self, text: str, calls: list[ToolCall]) -> None:
        session = self._account.session
        parts: list[Part] = [*[Text(text)] * bool(text), *calls, Opaque(native=msgspec.to_builtins(session))]
        message, reason = Message(Role.ASSISTANT, parts, _ORIGIN), FinishReason("tool_calls" if calls else "stop")
        self._record(Replied(Response(session.id, self._account.model, session.program, message, reason, Usage())))

    def _redacted(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._redacted(each) for key, each in cast(dict[str, Any], value).items()}
        if isinstance(value, list):
            return [self._redacted(each) for each in cast(list[Any], value)]
        return self._redact(value) if isinstance(value, str) else value

"""Those who can answer a question. An answer is text: a choice's key or label, and any feedback after a colon."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import Protocol

from attractor.graph.words import affirms, owns_failure
from attractor.journal.questions import BadAnswer, Question


class Interviewer(Protocol):
    async def ask(self, question: Question, problem: str) -> str | None:
        """None means that nobody can answer. `problem` says what was wrong with the answer before, if any."""
        ...


class AutoApproveInterviewer:
    """Takes the default choice, else one that says yes, else the first. It never approves a failure."""

    def __init__(self, otherwise: Interviewer | None = None) -> None:
        self.otherwise = otherwise

    async def ask(self, question: Question, problem: str) -> str | None:
        if not problem and (answer := self._answer(question)):
            return answer
        return await self.otherwise.ask(question, problem) if self.otherwise else None

    def _answer(self, question: Question) -> str | None:
        if not question.options:
            return None if question.failure else question.default or "auto-approved"
        try:
            option = question.read(question.default)[0] if question.default else None
        except BadAnswer:
            return None
        option = option or next((each for each in question.options if affirms(each.label)), question.options[0])
        if question.failure and not owns_failure(option.label):
            return None
        return option.key if sum(each.key == option.key for each in question.options) == 1 else option.label


class CallbackInterviewer:
    """Asks a function. One that is not async runs in a thread."""

    def __init__(self, callback: Callable[[Question], str | Awaitable[str | None] | None]) -> None:
        self.callback = callback

    async def ask(self, question: Question, problem: str) -> str | None:
        reply: Future[str | Awaitable[str | None] | None] = Future()
        reply.set_running_or_notify_cancel()

        def call() -> None:
            try:
                reply.set_result(self.callback(question))
            except Exception as error:
                reply.set_exception(error)

        if inspect.iscoroutinefunction(self.callback):
            call()
        else:  # Not in the loop's pool, which would keep the program waiting after a timeout.
            threading.Thread(target=call, daemon=True).start()
        answer = await asyncio.wrap_future(reply)
        return await answer if inspect.isawaitable(answer) else answer


class QueueInterviewer:
    """Gives these answers in turn, and then none."""

    def __init__(self, answers: Iterable[str]) -> None:
        self.answers = deque(answers)

    async def ask(self, question: Question, problem: str) -> str | None:
        return self.answers.popleft() if self.answers else None


class RecordingInterviewer:
    """Asks another, and keeps each question with its answer."""

    def __init__(self, inner: Interviewer) -> None:
        self.inner = inner
        self.recordings: list[tuple[Question, str | None]] = []

    async def ask(self, question: Question, problem: str) -> str | None:
        answer = await self.inner.ask(question, problem)
        self.recordings.append((question, answer))
        return answer

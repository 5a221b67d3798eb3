"""Asks questions on the terminal."""

import asyncio
import os
import select
import termios
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from attractor.cli.output import say
from attractor.cli.summary import describe_question
from attractor.engine.asking import MOST_TRIES
from attractor.journal.questions import BadAnswer, Question
from attractor.wording import span

_STDIN, _STDERR = 0, 2
_PIPE_PATIENCE = 0.5
"""Answers may be piped in. A pipe that stays silent has nobody behind it."""


class ConsoleInterviewer:
    def __init__(self, quiet: Callable[[], AbstractContextManager[None]]) -> None:
        """`quiet` holds the progress back while a person reads and types."""
        self.quiet = quiet
        self._turn = asyncio.Lock()
        self._unread = b""

    async def ask(self, question: Question, problem: str) -> str | None:
        async with self._turn:
            with suppress(OSError, termios.error):
                if not os.isatty(_STDIN):
                    return await self._answer(question, prompt="", patience=_PIPE_PATIENCE)
                if os.isatty(_STDERR) and not _in_background():
                    with self.quiet():
                        return await self._converse(question)
        return None

    async def _converse(self, question: Question) -> str | None:
        termios.tcflush(_STDIN, termios.TCIFLUSH)  # What was typed earlier is no answer.
        self._unread = b""
        say(f"\n{describe_question(question)}", err=True)
        if question.timeout is not None:
            ending = f"the answer is {question.default}" if question.default else "the run pauses"
            say(f"After {span(question.timeout)}, {ending}.", "yellow", err=True)
        try:
            return await self._answer(question, prompt="> ", patience=None)
        finally:
            say(err=True)

    async def _answer(self, question: Question, prompt: str, patience: float | None) -> str | None:
        """The question keeps its turn after a bad answer, or the second try would go to another lane's."""
        for _ in range(MOST_TRIES):
            say(prompt, err=True, newline=False)
            if (line := await self._line(patience)) is None:
                break
            try:
                question.read(line)
                return line
            except BadAnswer as error:
                say(str(error), "yellow", err=True)
        return None

    async def _line(self, patience: float | None) -> str | None:
        while b"\n" not in self._unread:
            if not await _readable(patience):
                return None  # Half a line is no answer: "A" may be the start of "Abort".
            if not (data := os.read(_STDIN, 65536)):
                break
            self._unread += data
        line, ended, self._unread = self._unread.partition(b"\n")
        return line.decode("utf-8-sig", errors="replace") if line or ended else None


def _in_background() -> bool:
    """There, reading the terminal would stop the process."""
    try:
        return os.tcgetpgrp(_STDIN) != os.getpgrp()
    except OSError:  # It is not this process's controlling terminal.
        return False


async def _readable(patience: float | None) -> bool:
    """Polled, because an event loop cannot watch a file or /dev/null."""
    loop = asyncio.get_running_loop()
    began = loop.time()
    while not select.select([_STDIN], [], [], 0)[0]:
        if patience is not None and loop.time() - began > patience:
            return False
        await asyncio.sleep(0.02)
    return True

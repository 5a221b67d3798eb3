"""Asks questions on the terminal."""

import asyncio
import os
import select
import termios
from collections.abc import Callable
from contextlib import AbstractContextManager

from attractor.cli.output import say
from attractor.cli.summary import describe_question
from attractor.journal.questions import Question

_STDIN = 0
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
            try:
                on_terminal = os.isatty(_STDIN)
                if on_terminal and os.tcgetpgrp(_STDIN) != os.getpgrp():
                    return None  # In the background, reading would stop the process.
                if not (on_terminal or self._unread or await _readable(_PIPE_PATIENCE)):
                    return None
                with self.quiet():
                    if on_terminal:
                        termios.tcflush(_STDIN, termios.TCIFLUSH)  # What was typed earlier is no answer.
                        say(problem or describe_question(question), "yellow" if problem else None, err=True)
                        say("> ", err=True, newline=False)
                    elif problem:
                        say(problem, "yellow", err=True)
                    return await self._line(None if on_terminal else _PIPE_PATIENCE)
            except OSError:
                return None

    async def _line(self, patience: float | None) -> str | None:
        while b"\n" not in self._unread and await _readable(patience) and (data := os.read(_STDIN, 65536)):
            self._unread += data
        line, ended, self._unread = self._unread.partition(b"\n")
        return line.decode("utf-8-sig", errors="replace") if line or ended else None


async def _readable(patience: float | None) -> bool:
    """Polled, because an event loop cannot watch a file or /dev/null."""
    loop = asyncio.get_running_loop()
    began = loop.time()
    while not select.select([_STDIN], [], [], 0)[0]:
        if patience is not None and loop.time() - began > patience:
            return False
        await asyncio.sleep(0.02)
    return True

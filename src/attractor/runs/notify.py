"""The user's `on_stop` command, with which an unattended run calls for its owner."""

import asyncio
import logging
import os
import re
import tempfile
from collections.abc import Callable, Collection
from typing import Self

import msgspec

from attractor.journal.records import Asked, Record
from attractor.journal.state import RunState
from attractor.journal.writer import Journal
from attractor.runs.home import Home
from attractor.runs.report import Report, report_of
from attractor.workspace import reaper
from attractor.workspace.processes import bash

WAITING_SECONDS = 2.0
"""A question that is answered sooner, or that pauses the run sooner, needs no call of its own."""

_LONGEST_VALUE = 4000
_MODEL_KEY = re.compile(
    r"(ANTHROPIC|OPENAI|CODEX|GEMINI|GOOGLE|OPENROUTER|DEEPSEEK)_API_KEY|ANTHROPIC_AUTH_TOKEN|CLAUDE_CODE_OAUTH_TOKEN"
)
_log = logging.getLogger("attractor")


class StopHook:
    """Enter it before taking a run's locks. It runs the command on the way out, when they are free again."""

    def __init__(self, command: str, timeout: float, home: Home, keys: Callable[[], Collection[str]]) -> None:
        self.command = command
        self.timeout = timeout
        self.home = home
        self.keys = keys
        self._state: RunState | None = None
        self._timers: list[asyncio.TimerHandle] = []
        self._calls: list[asyncio.Task[None]] = []

    def watch(self, journal: Journal) -> None:
        def hear(record: Record) -> None:
            if isinstance(record, Asked):
                loop = asyncio.get_running_loop()
                self._timers.append(loop.call_later(WAITING_SECONDS, self._waiting, journal.state, record.question.id))

        if self.command:
            self._state = journal.state
            journal.listeners.append(hear)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error: object, *_: object) -> None:
        for timer in self._timers:
            timer.cancel()
        if error:
            for call in self._calls:
                call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        if (state := self._state) and not error and state.status != "interrupted":
            report = report_of(state, self.home.folder(state), owned=False)
            await self._call(report.status, report)

    def _waiting(self, state: RunState, question: str) -> None:
        if question in state.questions and state.status == "running":
            report = report_of(state, self.home.folder(state), owned=True)
            self._calls.append(asyncio.create_task(self._call("waiting", report)))

    async def _call(self, status: str, report: Report) -> None:
        try:
            problem = await self._execute(self._environment(status, report), msgspec.json.encode(report) + b"\n")
        except OSError as error:
            problem = f"could not be run: {error.strerror}"
        if problem:
            _log.warning("the on_stop command %s", problem)

    def _environment(self, status: str, report: Report) -> dict[str, str]:
        facts = {
            "STATUS": status,
            "RUN_ID": report.id,
            "NAME": report.name,
            "ERROR": report.error or "",
            "NEXT_COMMAND": report.next_command or "",
            "WORKDIR": report.workdir,
            "HOME": str(self.home.path),
        }
        keys = self.keys()
        own = {
            name: value
            for name, value in os.environ.items()
            if not (_MODEL_KEY.fullmatch(name) or (value and value.strip() in keys))
        }
        return own | {f"ATTRACTOR_{name}": value[:_LONGEST_VALUE].replace("\0", "") for name, value in facts.items()}

    async def _execute(self, environment: dict[str, str], report: bytes) -> str:
        """What went wrong, if anything did."""
        # Files and no watchdog, so that what the command leaves in the background, such as a resume, outlives us.
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
            given.write(report)
            given.seek(0)
            process = await asyncio.create_subprocess_exec(
                *(bash(), "-c", self.command),
                stdin=given,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )
            try:
                code = await asyncio.wait_for(process.wait(), self.timeout)
            except TimeoutError:
                return f"was ended after {self.timeout:g}s; raise on_stop_timeout in your config file"
            finally:
                if process.returncode is None:
                    reaper.kill(reaper.with_offspring({process.pid}))
                    await process.wait()
            if not code:
                return ""
            tail = os.pread(output.fileno(), 500, max(0, os.fstat(output.fileno()).st_size - 500))
            words = tail.decode(errors="replace").strip()
            return f"exited with {code}" + f": {words!r}" * bool(words)

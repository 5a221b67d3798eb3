"""Runs programs with a time limit, and leaves none behind."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from attractor.errors import AttractorError
from attractor.workspace import reaper

GRACE_SECONDS = 2.0
"""Between SIGTERM and SIGKILL."""
_DRAIN_SECONDS = 0.2
"""How long output is awaited after an exit. A server left in the background holds the pipes open for good."""

Sink = Callable[[bytes], None]


@cache
def bash() -> str:
    if found := shutil.which("bash") or shutil.which("bash", path=os.defpath):
        return found
    raise AttractorError("commands need bash, which is not on PATH")


@cache
def _watchdog() -> tuple[int, subprocess.Popen[bytes]]:
    """The pipe to this process's watchdog, which lives exactly as long as the pipe does."""
    read_end, write_end = os.pipe()
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", reaper.__file__],
        stdin=read_end,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        cwd="/",
        start_new_session=True,
    )
    os.close(read_end)
    return write_end, process


class _Output(asyncio.SubprocessProtocol):
    def __init__(self, stdout: Sink, stderr: Sink) -> None:
        self.sinks = {1: stdout, 2: stderr}
        self.exited = asyncio.get_running_loop().create_future()
        self.drained = asyncio.get_running_loop().create_future()
        self.error: Exception | None = None

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        try:
            if sink := self.sinks.get(fd):
                sink(data)
        except Exception as error:
            self.error, self.sinks = error, {}

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set_result(None)


class Processes:
    """The programs of one workspace. What they leave in the background runs until `close`."""

    def __init__(self) -> None:
        self._lingering: dict[int, asyncio.SubprocessTransport] = {}

    async def run(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        timeout: float | None,
        stdout: Sink,
        stderr: Sink,
        stdin: bytes | None = None,
    ) -> int | None:
        """The exit code, or None if the time ran out. Cancelling ends the program too."""
        pipe = _watchdog()[0]
        # The program signs itself in, so that there is no moment at which our death would orphan it.
        sign_in = f'echo "+$$" >&{pipe}; exec "$@" {pipe}>&-'
        transport, output = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Output(stdout, stderr),
            *(bash(), "-c", sign_in, "attractor", *argv),
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            cwd=cwd,
            env=env,
            pass_fds=(pipe,),
            start_new_session=True,
        )
        session = transport.get_pid()
        self._lingering[session] = transport
        if stdin is not None and isinstance(writer := transport.get_pipe_transport(0), asyncio.WriteTransport):
            writer.write(stdin)
            writer.write_eof()
        try:
            await asyncio.wait([output.exited], timeout=timeout)
        finally:
            if not (in_time := output.exited.done()):
                await _end({session})
                await asyncio.wait([output.exited], timeout=GRACE_SECONDS)
            await asyncio.wait([output.drained], timeout=_DRAIN_SECONDS)
            output.sinks = {}
            if not reaper.members({session}):
                self._forget(session)
        if output.error:
            raise output.error
        code = transport.get_returncode() or 0
        return None if not in_time else code if code >= 0 else 128 - code

    def _forget(self, session: int) -> None:
        if transport := self._lingering.pop(session, None):
            transport.close()
            os.write(_watchdog()[0], b"-%d\n" % session)

    async def close(self) -> None:
        if sessions := set(self._lingering):
            # The leader of each has exited, so a process with its id would be a stranger's.
            await _end(sessions.difference(reaper.members(sessions)))
            for session in sessions:
                self._forget(session)


async def _end(sessions: set[int]) -> None:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + GRACE_SECONDS
    try:
        reaper.send(sessions, signal.SIGTERM)
        while loop.time() < deadline and reaper.members(sessions):
            await asyncio.sleep(0.01)
    finally:
        reaper.kill(sessions)

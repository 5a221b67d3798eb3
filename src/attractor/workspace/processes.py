"""Runs programs with a time limit, and leaves none behind."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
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
def watchdog() -> int:
    """The pipe to this process's watchdog, which lives exactly as long as the pipe does."""
    read_end, write_end = os.pipe()
    argv, quiet = [sys.executable, "-I", "-S", reaper.__file__], subprocess.DEVNULL
    # Not posix_spawn, which cannot start a session in a Python built for old systems, as conda's is.
    process = subprocess.Popen(argv, env={}, stdin=read_end, stdout=quiet, stderr=quiet, start_new_session=True)
    process.returncode = 0  # It is meant to outlive us, of which Popen would warn.
    os.close(read_end)
    return write_end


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
        pipe = watchdog()
        # The program signs itself in, so that there is no moment at which our death would orphan it.
        sign_in = f'echo "+$$" >&{pipe}; exec "$@" {pipe}>&-'
        spawn = asyncio.get_running_loop().subprocess_exec(
            lambda: _Output(stdout, stderr),
            *(bash(), "-c", sign_in, "attractor", *argv),
            stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
            cwd=cwd,
            env=env,
            pass_fds=(pipe,),
            start_new_session=True,
        )
        spawning = asyncio.ensure_future(spawn)
        try:
            transport, output = await asyncio.shield(spawning)
        except asyncio.CancelledError:
            # Left to itself, asyncio would kill the program but not what it has already started.
            with suppress(OSError):
                transport, output = await spawning
                await self._wait(transport, output, 0)
            raise
        if stdin is not None and isinstance(writer := transport.get_pipe_transport(0), asyncio.WriteTransport):
            writer.write(stdin)
            writer.write_eof()
        return await self._wait(transport, output, timeout)

    async def _wait(self, transport: asyncio.SubprocessTransport, output: _Output, timeout: float | None) -> int | None:
        session = transport.get_pid()
        self._lingering[session] = transport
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
            os.write(watchdog(), b"-%d\n" % session)

    async def close(self) -> None:
        if sessions := set(self._lingering):
            # Where the leader has exited, a process with its id would be a stranger's.
            exited = {session for session in sessions if self._lingering[session].get_returncode() is not None}
            await _end(sessions - exited.intersection(reaper.members(exited)))
            for session in sessions:
                self._forget(session)


async def _end(sessions: set[int]) -> None:
    loop = asyncio.get_running_loop()
    deadline = loop.time() + GRACE_SECONDS
    sessions = reaper.with_offspring(sessions)
    try:
        reaper.send(sessions, signal.SIGTERM)
        while loop.time() < deadline and reaper.members(sessions):
            await asyncio.sleep(0.01)
    finally:
        reaper.kill(sessions)

"""A workspace on this machine: files kept inside its roots, and commands kept away from secrets."""

import copy
import errno
import os
import stat
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Self

from msgspec import Struct

from attractor.errors import AttractorError
from attractor.workspace.capture import Capture
from attractor.workspace.processes import Processes, Sink, bash
from attractor.workspace.secrets import Secrets

MAX_FILE_BYTES = 50 * 1024 * 1024


class WorkspaceError(AttractorError):
    """Something that the workspace does not allow or cannot do."""


class Command(Struct, frozen=True):
    text: str
    timeout: float | None
    env: dict[str, str]
    pass_env: Collection[str]
    stdin: bytes | None


class CommandResult(Struct, frozen=True):
    stdout: str
    stderr: str
    exit_code: int | None
    """None if the command ran out of time."""
    seconds: float

    @property
    def output(self) -> str:
        return "\n".join(text.rstrip("\n") for text in (self.stdout, self.stderr) if text.strip())


class _Shared(Struct):
    """What changes in a workspace, kept apart so that its views see the change."""

    scratch: Path | None
    temporary: tempfile.TemporaryDirectory[str] | None = None
    uses: int = 0


class Workspace:
    def __init__(self, root: str | Path, *, scratch: Path | None = None, secrets: Secrets | None = None) -> None:
        """`scratch` is a second place that file tools may use, where long output is saved."""
        self.root = Path(root).resolve()
        self.cwd = self.root
        """Where relative paths and commands start."""
        self.secrets = secrets or Secrets(os.environ)
        self.processes = Processes()
        self.before_write: Callable[[Path], None] | None = None
        """Shown each file that a file tool is about to change. It may raise."""
        self._shared = _Shared(scratch and scratch.resolve())

    @property
    def uses(self) -> int:
        """Counts the writes and commands, so that a caller can tell when no file can have changed."""
        return self._shared.uses

    @uses.setter
    def uses(self, count: int) -> None:
        self._shared.uses = count

    def subfolder(self, path: str | Path) -> Self:
        """A view with another `cwd`. It shares everything else, so only the original is to be closed."""
        view = copy.copy(self)
        view.cwd = self.resolve(path)
        if not view.cwd.is_dir():
            raise WorkspaceError(f"{path} is not a folder")
        return view

    def scratch(self) -> Path:
        shared = self._shared
        if shared.scratch is None:
            shared.temporary = tempfile.TemporaryDirectory(prefix="attractor-")
            shared.scratch = Path(shared.temporary.name).resolve()
        return shared.scratch

    def resolve(self, path: str | Path, *, writing: bool = False) -> Path:
        """The real path, with links followed, if it is one that file tools may use."""
        if "\0" in str(path):
            raise WorkspaceError("a path cannot hold a NUL character")
        real = Path(os.path.realpath(self.cwd / os.path.expanduser(path)))
        root = next((root for root in (self.root, self._shared.scratch) if root and real.is_relative_to(root)), None)
        if root is None:
            raise WorkspaceError(f"{path} is outside the working directory, {self.root}")
        if ".git" in (part.lower() for part in real.relative_to(root).parts):
            raise WorkspaceError(f"{path} is inside .git, which file tools leave alone; use git commands")
        if writing and self.before_write:
            self.before_write(real)
        return real

    def existing_file(self, path: str | Path) -> Path:
        """The real path of a regular file."""
        if not (real := self.resolve(path)).is_file():
            raise WorkspaceError(f"{path} is not a regular file" if real.exists() else f"{path} does not exist")
        return real

    def read_bytes(self, path: str | Path) -> bytes:
        """A file's exact contents, not redacted."""
        real = self.existing_file(path)
        if real.stat().st_size > MAX_FILE_BYTES:
            raise WorkspaceError(f"{path} is over {MAX_FILE_BYTES >> 20} MB; use grep, or head and tail in a shell")
        return real.read_bytes()

    def write_bytes(self, path: str | Path, data: bytes) -> None:
        """Replace a file in one step, keeping its mode. It is on disk before the journal can say so."""
        real = self.resolve(path, writing=True)
        if real.is_dir() or str(path).endswith("/"):
            raise WorkspaceError(f"{path} is a folder, not a file")
        real.parent.mkdir(parents=True, exist_ok=True)
        self.uses += 1
        partial = real.with_name(f".{real.name[:100]}.attractor-partial")
        partial.unlink(missing_ok=True)
        try:
            with open(partial, "xb") as file:
                if real.exists():
                    os.fchmod(file.fileno(), stat.S_IMODE(real.stat().st_mode))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, real)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self, path: str | Path) -> None:
        """Delete a file. A link goes itself, and what it points to stays."""
        entry = self.resolve(Path(path).parent) / Path(path).name
        if not entry.is_symlink() and (entry := self.resolve(path, writing=True)).is_dir():
            raise WorkspaceError(f"{path} is a folder, not a file")
        if entry.name.lower() == ".git":
            raise WorkspaceError(f"{path} belongs to git, so file tools leave it alone")
        self.uses += 1
        entry.unlink()

    async def run(
        self,
        command: str,
        *,
        timeout: float | None,
        env: Mapping[str, str] | None = None,
        pass_env: Collection[str] = (),
        stdin: bytes | None = None,
    ) -> CommandResult:
        """Run a command with bash. It sees no secrets but those in `pass_env`, and its output shows none."""
        if any("\0" in text for text in (command, *(env or {}).values())):
            raise WorkspaceError("a command and its values cannot hold a NUL character")
        self.uses += 1
        out, err = Capture(self.secrets, self.scratch), Capture(self.secrets, self.scratch)
        began = time.monotonic()
        try:
            code = await self._execute(Command(command, timeout, dict(env or {}), pass_env, stdin), out.feed, err.feed)
        except OSError as error:
            if error.errno == errno.E2BIG:
                raise WorkspaceError("the command or one of its values is too long; put the text in a file") from error
            raise WorkspaceError(f"cannot run a command in {self.cwd}: {error.strerror}") from error
        finally:
            stdout, stderr = out.finish(), err.finish()
        return CommandResult(stdout, stderr, code, time.monotonic() - began)

    async def _execute(self, command: Command, stdout: Sink, stderr: Sink) -> int | None:
        argv = [bash(), "-c", command.text, "bash"]
        env = self.secrets.environment(command.pass_env) | command.env
        return await self.processes.run(
            argv, cwd=self.cwd, env=env, timeout=command.timeout, stdout=stdout, stderr=stderr, stdin=command.stdin
        )

    async def close(self) -> None:
        """End whatever commands have left running."""
        await self.processes.close()
        if self._shared.temporary:
            self._shared.temporary.cleanup()

"""What the sandbox and Docker have in common: the places that commands see, and the care taken over git."""

import asyncio
import shutil
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from attractor.config import state_home, user_config_path
from attractor.workspace.git import GitError, git
from attractor.workspace.local import Command, Workspace, WorkspaceError
from attractor.workspace.mounts import Mount, same_place
from attractor.workspace.processes import Sink
from attractor.workspace.secrets import Secrets
from attractor.workspace.shield import GitShield

_MAX_REASON = 2000


class ConfinementFault(WorkspaceError):
    """The confinement failed, and not the command in it. The reason is on stderr."""


class ConfinedWorkspace(Workspace, ABC):
    """File tools work as they do locally, since every place is mounted at its own path."""

    def __init__(self, root: str | Path, *, scratch: Path | None, secrets: Secrets | None, network: bool) -> None:
        super().__init__(root, scratch=scratch, secrets=secrets)
        if holds_home(self.root):
            raise WorkspaceError(f"{self.root} holds your home folder, so it cannot be confined; choose a --workdir")
        if Path(tempfile.gettempdir()).resolve().is_relative_to(self.root):
            raise WorkspaceError(f"{self.root} holds the temporary folder, so it cannot be confined; set TMPDIR")
        self.network = network
        self.scratch().mkdir(parents=True, exist_ok=True)
        self._private = Path(tempfile.mkdtemp(prefix="attractor-confined-")).resolve()
        self._home = self._make("home")
        self._shield = GitShield(self.root, self._private)
        self._tending = asyncio.Lock()
        self._configure_git()

    def _make(self, name: str) -> Path:
        (self._private / name).mkdir()
        return self._private / name

    def _configure_git(self) -> None:
        """The user's own config stays hidden, so commits get just the name and address from it."""
        settings = {"safe.directory": "*", "gc.auto": "0"}
        with suppress(GitError):
            for name in ("user.name", "user.email"):
                settings[name] = git(self.root, "config", "--get", name, allowed=(0, 1))
            for name, value in settings.items():
                if value:
                    git(self._home, "config", "--file", ".gitconfig", name, value)

    def _mounts(self, extra: list[Mount]) -> list[Mount]:
        """Those given and those that every command needs, outermost first."""
        trees = [same_place(tree) for tree in self._shield.work_trees if not holds_home(tree)]
        writable = [same_place(place, writable=True) for place in (self.root, self.scratch(), self._home)]
        mounts = {mount.target: mount for mount in (*extra, *trees, *writable, *self._shield.mounts)}
        empty_folder, empty_file = self._make("empty"), self._private / "blank"
        empty_file.touch()
        for place in self._hidden():
            if place.exists() and any(parent in mounts for parent in place.parents):
                cover = Path(tempfile.mkdtemp(dir=empty_folder)) if place.is_dir() else empty_file
                mounts.setdefault(place, Mount(place, cover))
        ordered = sorted(mounts.values(), key=lambda mount: len(mount.target.parts))
        for mount in ordered:
            self._make_mount_point(mount, mounts)
        return ordered

    def _hidden(self) -> list[Path]:
        """What must stay unreadable even where it lies in a mounted folder."""
        return [place.resolve() for place in (Path.home(), state_home(), user_config_path())]

    def _make_mount_point(self, mount: Mount, mounts: dict[Path, Mount]) -> None:
        """In a folder of ours it may be read-only later, and Docker would make it as root."""
        outer = next((mounts[parent] for parent in mount.target.parents if parent in mounts), None)
        if outer and outer.source.is_relative_to(self._private):
            point = outer.source / mount.target.relative_to(outer.target)
            point.parent.mkdir(parents=True, exist_ok=True)
            point.mkdir(exist_ok=True) if mount.source.is_dir() else point.touch()

    @abstractmethod
    async def _execute_inside(self, command: Command, stdout: Sink, stderr: Sink) -> int | None: ...

    async def _execute(self, command: Command, stdout: Sink, stderr: Sink) -> int | None:
        self._shield.carry()
        said = bytearray()

        def errors(data: bytes) -> None:
            said[:] = (said + data)[-_MAX_REASON:]
            stderr(data)

        try:
            return await self._execute_inside(command, stdout, errors)
        except ConfinementFault as fault:
            reason = self.secrets.redact(said.decode(errors="replace")).strip() or "it stopped without a reason"
            raise WorkspaceError(f"{fault}: {reason}") from None
        finally:
            for path in await self._tend():
                stderr(f"\n[This git data could run code outside the sandbox, so it was renamed: {path}]\n".encode())

    async def _tend(self) -> list[Path]:
        self._shield.carry()
        async with self._tending:
            return await asyncio.to_thread(self._shield.set_aside)

    async def close(self) -> None:
        await super().close()
        if self._private.exists():
            await self._tend()
            shutil.rmtree(self._private, ignore_errors=True)


def holds_home(folder: Path) -> bool:
    return Path.home().resolve().is_relative_to(folder)

"""A workspace whose commands run under bubblewrap, seeing the system, the toolchains and the work, and no more."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from uuid import uuid4

from attractor.workspace.confined import ConfinedWorkspace, ConfinementFault, holds_home
from attractor.workspace.local import Command, WorkspaceError
from attractor.workspace.mounts import Mount, same_place
from attractor.workspace.processes import Sink, bash
from attractor.workspace.secrets import Secrets

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/sys")
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")
_TOOLCHAIN_PARTS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg", "versions", "version", "installs")
"""What a program in `bin` may need beside it. The folder above is not shown whole: `~/.cargo` holds a login."""
_MANAGERS = {"RUSTUP_HOME": ".rustup"}
_SESSION_VARIABLES = ("XDG_", "DBUS_", "DOCKER_", "SSH_", "GPG_AGENT_INFO")
_MAX_LINKS = 40
_TMP = Path("/tmp")


def check(network: bool) -> None:
    system = [word for place in _SYSTEM for word in ("--ro-bind-try", place, place)]
    trial = [*_isolation(network), *system, "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", ":"]
    done = subprocess.run(trial, env={}, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode:
        raise WorkspaceError(
            f"--sandbox needs bubblewrap, which does not work here: {done.stderr.strip()}\n"
            "Allow unprivileged user namespaces, or use --docker."
        )


def _isolation(network: bool) -> list[str]:
    if sys.platform != "linux":
        raise WorkspaceError("--sandbox needs bubblewrap, which runs only on Linux; use --docker")
    if not (bwrap := shutil.which("bwrap")):
        raise WorkspaceError("--sandbox needs `bwrap` on PATH; install the bubblewrap package, or use --docker")
    # No --new-session: the command already leads one with no terminal, and staying in it is how it is ended.
    return [bwrap, "--unshare-all", *["--share-net"] * network, "--cap-drop", "ALL"]


class SandboxWorkspace(ConfinedWorkspace):
    """Each command has a sandbox of its own. They share files, `/tmp` among them, but not processes."""

    def __init__(self, root: str | Path, *, scratch: Path | None, secrets: Secrets | None, network: bool) -> None:
        isolation = _isolation(network)
        super().__init__(root, scratch=scratch, secrets=secrets, network=network)
        self._started = self._make("started")
        managers = {name: Path(os.environ.get(name) or Path.home() / usual) for name, usual in _MANAGERS.items()}
        managers = {name: place for name, place in managers.items() if place.is_dir()}
        self._settings = {"HOME": str(self._home), "TMPDIR": str(_TMP)}
        self._settings |= {name: str(place) for name, place in managers.items()}
        shown = [Path(place) for place in _SYSTEM] + [Path("/etc/resolv.conf").resolve()] * network
        shown += [*managers.values(), *_toolchains()]
        extra = [*map(same_place, _outermost(shown, self.root)), same_place(self._started, writable=True)]
        mounts = self._mounts(extra)
        # Commands could swap a folder in their /tmp for a link, so those that lead to mounts are mounts too.
        stems = {Path(*mount.target.parts[:3]) for mount in mounts if mount.target.is_relative_to(_TMP)}
        stems -= {mount.target for mount in mounts}
        self._argv = [*isolation, "--proc", "/proc", "--dev", "/dev", "--bind", str(self._make("tmp")), str(_TMP)]
        self._argv += [word for stem in stems for word in ("--tmpfs", str(stem))]
        self._argv += [word for mount in mounts for word in _bind(mount)]
        self._argv += [word for stem in (*stems, "/") for word in ("--remount-ro", str(stem))]

    def _hidden(self) -> list[Path]:
        return [*super()._hidden(), *map(Path, _SYSTEM_SECRETS)]

    async def _execute_inside(self, command: Command, stdout: Sink, stderr: Sink) -> int | None:
        env = {
            name: value
            for name, value in self.secrets.environment(command.pass_env).items()
            if name in command.pass_env or not name.startswith(_SESSION_VARIABLES)
        }
        # Bubblewrap's own failures exit with 1, as a command's may. This file tells them apart.
        started = self._started / uuid4().hex
        shell = [bash(), "-c", ': >"$1" && exec "$0" -c "$2" bash', bash(), str(started), command.text]
        code = await self.processes.run(
            [*self._argv, "--chdir", str(self.cwd), "--", *shell],
            cwd=self.cwd,
            env=env | self._settings | command.env,
            timeout=command.timeout,
            stdout=stdout,
            stderr=stderr,
            stdin=command.stdin,
        )
        if code is not None and not os.path.lexists(started):
            raise ConfinementFault("the sandbox did not start")
        started.unlink(missing_ok=True)
        return code


def _bind(mount: Mount) -> tuple[str, str, str]:
    return "--bind" if mount.writable else "--ro-bind-try", str(mount.source), str(mount.target)


def _outermost(places: list[Path], root: Path) -> list[Path]:
    """Those that exist, are safe to show whole, and lie in no other and not in the root."""
    usable = {place for place in places if place.exists() and place.resolve() != _TMP}
    usable = {place for place in usable if str(place) in _SYSTEM or not holds_home(place.resolve())}
    home = Path.home().resolve()  # What lies in it is hidden, even where a system folder holds it.
    return [
        place
        for place in usable
        if not place.is_relative_to(root)
        and not any(parent in usable and not (holds_home(parent) and home in place.parents) for parent in place.parents)
    ]


def _toolchains() -> Iterator[Path]:
    """The folders on PATH, the programs that links in them lead to, and what those need beside them."""
    folders = {Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry) and os.path.isdir(entry)}
    for folder in [folder for folder in folders if not _is_system(str(folder)) and os.access(folder, os.R_OK)]:
        # Only programs count: a command may have left a link here, to bring a secret into view after a resume.
        for name in os.listdir(folder):
            for program in _link_chain(os.path.join(folder, name)):
                if not _is_system(program) and os.path.isfile(program) and os.access(program, os.X_OK):
                    yield Path(program)
                    folders |= {parent for parent in [Path(program).parent] if parent.name == "bin"}
    for folder in folders:
        yield folder
        if folder.name in ("bin", "shims") and not holds_home(folder.parent):
            yield from (folder.parent / part for part in _TOOLCHAIN_PARTS)


def _link_chain(path: str) -> Iterator[str]:
    for _ in range(_MAX_LINKS):
        if _is_system(path) or not os.path.islink(path):
            return
        yield (path := os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path))))


def _is_system(path: str) -> bool:
    return f"{path}/".startswith(tuple(f"{place}/" for place in _SYSTEM))

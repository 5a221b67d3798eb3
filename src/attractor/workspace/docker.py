"""A workspace whose commands run in one Docker container, which lasts only as long as this process holds its input."""

import asyncio
import csv
import io
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from msgspec import Struct

from attractor.workspace.confined import ConfinedWorkspace, ConfinementFault
from attractor.workspace.local import Command, WorkspaceError
from attractor.workspace.mounts import Mount, same_place
from attractor.workspace.processes import GRACE_SECONDS, Sink
from attractor.workspace.secrets import Secrets

_PATIENCE_SECONDS = 60
_CARRIER = "ATTRACTOR_PASSED_"
"""Values reach the client under this prefix, so that one named PATH or DOCKER_HOST does not steer it."""

# $1 is a stem for the files through which we learn that the exit code is the command's, and end it.
_RUN = """
echo $$ >"$1.session"; [ -e "$1.ended" ] && exit 1
trap : TERM INT HUP
(set -- "$2" "$(command -v bash || command -v sh)"; {exports} exec "$2" -c "$1" bash)
code=$?; : >"$1.exit-$code"; exit $code
"""
_END = """
: >"$1.ended"; read session <"$1.session" || exit 0
tries=$2
send() {
    signal=$1 found=1
    for file in /proc/[0-9]*/stat; do
        read -r line <"$file" || continue
        set -- ${line##*) }
        case " $session " in
            *" $4 "*) [ "$1" = Z ] || { members="$members ${line%% *}"; kill -$signal "${line%% *}"; found=0; } ;;
            *) case " $members " in *" $2 "*) session="$session $4" ;; esac ;;
        esac
    done
    return $found
}
send 0; send TERM
while [ $tries -gt 0 ] && send 0; do sleep 0.1; tries=$((tries - 1)); done
while send KILL; do :; done
exit 0
"""


def check(image: str) -> None:
    """The engine must answer and have the image, which is pulled if need be."""
    _ask("info", "--format", "{{.ServerVersion}}", fault="--docker needs a running Docker engine")
    try:
        _ask("image", "inspect", "--", image, fault="")
    except WorkspaceError:
        fault = f"Docker has no image {image} and cannot pull it; build it, or give another with --docker-image"
        _ask("pull", "--quiet", "--", image, fault=fault, timeout=None)


def _client() -> str:
    if found := shutil.which("docker"):
        return found
    raise WorkspaceError("--docker needs `docker` on PATH; install Docker, or use --sandbox")


def _ask(*arguments: str, fault: str, timeout: float | None = _PATIENCE_SECONDS) -> str:
    argv = [_client(), *arguments]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=timeout)
    except subprocess.TimeoutExpired as error:
        raise WorkspaceError(f"{fault}: Docker did not answer in {timeout}s") from error
    # Some clients exit with 0 from `info` when no engine answers.
    if done.returncode or (done.stderr and not done.stdout.strip() and arguments[0] == "info"):
        raise WorkspaceError(f"{fault}: {done.stderr.strip()}")
    return done.stdout


class _Container(Struct):
    name: str = ""
    holder: subprocess.Popen[bytes] | None = None
    """The client that started it. When its input closes, the container exits and the engine removes it."""


class DockerWorkspace(ConfinedWorkspace):
    def __init__(
        self, root: str | Path, *, scratch: Path | None, secrets: Secrets | None, network: bool, image: str
    ) -> None:
        self._docker = _client()
        super().__init__(root, scratch=scratch, secrets=secrets, network=network)
        self.image = image
        self._control = self._make("control")
        self._volumes = [_volume(mount) for mount in self._mounts([same_place(self._control, writable=True)])]
        self._container = _Container()
        self._starting = asyncio.Lock()

    async def _running(self) -> str:
        """The container's name. It starts with the first command, and again if it has died."""

        async def start() -> str:
            async with self._starting:
                if not (holder := self._container.holder) or holder.poll() is not None:
                    await asyncio.to_thread(self._start)
                return self._container.name

        return await asyncio.shield(start())

    def _start(self) -> None:
        self._remove()
        fault = f"Docker could not start {self.image}, which must have `sh`"
        # A rootless engine maps the container's root to the user.
        rootless = "rootless" in _ask("info", "--format", "{{.SecurityOptions}}", fault="Docker is not running")
        self._container.name = f"attractor-{uuid4().hex[:12]}"
        argv = [self._docker, "run", "--rm", "--interactive", "--init", "--name", self._container.name]
        argv += ["--user", "0:0" if rootless else f"{os.getuid()}:{os.getgid()}", "--env", f"HOME={self._home}"]
        argv += ["--cap-drop", "ALL", "--security-opt", "no-new-privileges", *["--network=none"] * (not self.network)]
        argv += [*self._volumes, "--entrypoint", "sh", "--", self.image, "-c", "echo ready; read _"]
        with open(log := self._private / "docker.log", "wb") as errors:
            pipe = subprocess.PIPE
            holder = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=errors, start_new_session=True)
        self._container.holder = holder
        if not holder.stdout or holder.stdout.readline() != b"ready\n":
            self._remove()
            raise WorkspaceError(f"{fault}: {log.read_text(errors='replace').strip()}")

    def _remove(self) -> None:
        if holder := self._container.holder:
            self._container.holder = None
            try:
                holder.communicate(timeout=GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                with suppress(WorkspaceError):
                    _ask("rm", "--force", "--volumes", self._container.name, fault="")
                holder.kill()
                holder.communicate()

    async def _execute_inside(self, command: Command, stdout: Sink, stderr: Sink) -> int | None:
        host = self.secrets.environment(command.pass_env)
        values = {name: host[name] for name in command.pass_env if name in host} | command.env
        if odd := [name for name in values if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
            raise WorkspaceError(f"`{odd[0]}` cannot be the name of a variable in a container")
        exports = "".join(f'export {name}="${_CARRIER}{name}"; unset {_CARRIER}{name}\n' for name in values)
        carried = {_CARRIER + name: value for name, value in values.items()}
        container, stem = await self._running(), self._control / uuid4().hex
        argv = [self._docker, "exec", *["--interactive"] * (command.stdin is not None), "--workdir", str(self.cwd)]
        argv += [*(f"--env={name}" for name in carried), container, "sh", "-c"]
        code = None
        try:
            code = await self.processes.run(
                [*argv, _RUN.format(exports=exports), "sh", str(stem), command.text],
                cwd=self.cwd,
                env=dict(os.environ) | carried,
                timeout=command.timeout,
                stdout=stdout,
                stderr=stderr,
                stdin=command.stdin,
            )
        finally:
            if not (finished := os.path.lexists(f"{stem}.exit-{code}")):
                await asyncio.to_thread(self._end, container, stem)
        if code is not None and not finished:
            raise ConfinementFault("Docker failed while running a command")
        return code

    def _end(self, container: str, stem: Path) -> None:
        """End a command inside the container, where killing its client does not reach; failing that, end them all."""
        try:
            _ask("exec", container, "sh", "-c", _END, "sh", str(stem), str(int(GRACE_SECONDS * 10)), fault="")
        except WorkspaceError:
            if container == self._container.name:
                self._remove()

    async def close(self) -> None:
        async with self._starting:
            await asyncio.to_thread(self._remove)
        await super().close()


def _volume(mount: Mount) -> str:
    """The client reads this option as a line of CSV, so a path may hold commas and quotes."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}", *["readonly"] * (not mount.writable)]
    csv.writer(line := io.StringIO()).writerow(fields)
    return f"--mount={line.getvalue().rstrip()}"

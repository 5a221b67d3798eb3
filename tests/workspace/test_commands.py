"""What holds for commands in every kind of workspace."""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import pytest

from attractor.workspace.local import WorkspaceError
from tests.support.docker import IMAGE
from tests.support.project import wait_until

KEY = "sk-dummy-0123456789"


@pytest.fixture
def nap():
    """A long sleep that no other process is taking."""
    return f"sleep 600.{uuid4().int % 10**9}"


def command_lines():
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            yield file.read_bytes().replace(b"\0", b" ").decode(errors="replace").strip()


def count(nap):
    return list(command_lines()).count(nap)


async def test_a_command_has_its_streams_code_folder_and_values(opened, project, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    workspace = opened()
    workspace.write_bytes("sub/in.txt", b"from a tool ")
    awkward = 'it\'s $(a) "b"\nc'
    script = 'cat in.txt - >out.txt; printf %s "$VALUE"; echo "$PWD $MY_API_KEY" >&2; exit 125'
    result = await workspace.subfolder("sub").run(script, timeout=30, env={"VALUE": awkward}, stdin=b"and stdin")
    assert (result.stdout, result.stderr, result.exit_code) == (awkward, f"{project.workdir}/sub \n", 125)
    assert workspace.read_bytes("sub/out.txt") == b"from a tool and stdin"
    assert (project.workdir / "sub/out.txt").stat().st_uid == os.getuid()
    assert workspace.uses == 2

    result = await workspace.run("echo $MY_API_KEY", timeout=30, pass_env=["MY_API_KEY"])
    assert result.stdout == "[REDACTED:MY_API_KEY]\n"

    long = await workspace.run("seq 100000", timeout=30)
    saved = next(workspace.scratch().glob("output-*"))
    assert str(saved) in long.stdout and long.stdout.endswith("\n100000\n")
    assert (await workspace.run(f"wc -l <{saved}", timeout=30)).stdout.strip() == "100000"

    with pytest.raises(WorkspaceError, match="too long"):
        await workspace.run(": " + "x" * 3_000_000, timeout=30)
    with pytest.raises(WorkspaceError, match="NUL"):
        await workspace.run("echo \0", timeout=30)


async def test_a_timeout_asks_and_then_kills_the_whole_tree(opened, project, nap):
    workspace = opened()
    await workspace.run("true", timeout=30)
    script = f"(trap '' TERM; {nap}) & setsid {nap} & trap 'echo >asked; exit' TERM; echo begun; {nap} & wait"
    result = await workspace.run(script, timeout=0.7)
    assert (result.exit_code, result.stdout) == (None, "begun\n")
    assert (project.workdir / "asked").exists()
    wait_until(lambda: not count(nap), 5)


async def test_cancelling_ends_the_command_at_any_moment(opened, nap):
    workspace = opened()
    for turns in (1, 2, 3, None):
        task = asyncio.create_task(workspace.run(f"{nap} & {nap}; true", timeout=None, env={"SHY": nap + "1"}))
        for _ in range(turns or 0):
            await asyncio.sleep(0)
        if turns is None:
            await asyncio.to_thread(wait_until, lambda: count(nap) == 2)
            assert not any(nap + "1" in line for line in command_lines()), "a value is in some argv"
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        wait_until(lambda: not count(nap), 5)


async def test_a_background_program_does_not_hang_the_command_and_ends_at_close(opened, kind, nap):
    workspace = opened()
    quiet = ">/dev/null 2>&1" * (kind == "docker")  # Docker waits two seconds for the streams.
    assert (await workspace.run(f"{nap} {quiet} & echo left", timeout=30)).stdout == "left\n"
    await workspace.run("true", timeout=30)
    wait_until(lambda: count(nap) == 1)
    await workspace.close()
    wait_until(lambda: not count(nap), 5)


def program(kind, project, command):
    return f"""
import asyncio, pathlib
from attractor.workspace.confinement import Confinement, open_workspace
async def main():
    workspace = open_workspace(pathlib.Path({str(project.workdir)!r}), None, None, Confinement({kind!r}, {IMAGE!r}))
    await workspace.run({command!r}, timeout=60)
    await workspace.close()
asyncio.run(main())
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def test_nothing_outlives_an_owner_that_is_killed(kind, project, nap, request, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(project.folder))
    with subprocess.Popen([sys.executable, "-c", program(kind, project, f"{nap} & {nap}; true")]) as owner:
        try:
            wait_until(lambda: count(nap) == 2)
        finally:
            owner.kill()
    wait_until(lambda: not count(nap))
    if kind == "docker":
        wait_until(lambda: not request.getfixturevalue("engine").containers())


def test_a_flood_of_output_takes_little_memory_and_the_exit_is_quiet(project, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    flood = program("local", project, "yes 0123456789abcdef | head -c 300000000")
    done = subprocess.run([sys.executable, "-W", "error", "-c", flood], capture_output=True, text=True)
    assert done.stderr == ""
    assert int(done.stdout) < 150_000

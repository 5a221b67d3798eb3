"""What the sandbox and Docker keep from commands."""

import asyncio
import os
import shutil
import socket
from pathlib import Path

import pytest

from attractor.errors import AttractorError
from attractor.workspace.confinement import Confinement, check
from attractor.workspace.local import WorkspaceError
from attractor.workspace.snapshots import Snapshots
from tests.support.docker import IMAGE, IMAGE_WITHOUT_BASH, TOOLS
from tests.support.project import wait_until

confined = pytest.mark.parametrize("kind", ["sandbox", "docker"], indirect=True)
sandbox = pytest.mark.parametrize("kind", ["sandbox"], indirect=True)
docker = pytest.mark.parametrize("kind", ["docker"], indirect=True)


async def passes(workspace, command):
    result = await workspace.run(command, timeout=30)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


@confined
async def test_only_the_workdir_and_scratch_are_reached(opened, project, monkeypatch):
    state = project.write("state/runs.db", "private").parent
    config = project.write("config.toml", "private")
    monkeypatch.setenv("ATTRACTOR_HOME", str(state))
    monkeypatch.setenv("ATTRACTOR_CONFIG", str(config))
    (login := Path.home() / ".login").write_text("private")
    outside = project.folder / "outside"
    workspace = opened()
    result = await workspace.run(f"cat {login} {config} {state}/runs.db; echo >{outside}; echo >{login}", timeout=30)
    assert "private" not in result.output
    assert not outside.exists() and login.read_text() == "private"
    await passes(workspace, f"echo 1 >here; echo 2 >{workspace.scratch()}/there; echo 3 >/tmp/kept; echo 4 >~/mine")
    assert await passes(workspace, f"cat here {workspace.scratch()}/there /tmp/kept ~/mine") == "1\n2\n3\n4"
    assert not Path("/tmp/kept").exists()
    assert await passes(workspace, "grep -o '^ *[a-z0-9]*:' /proc/net/dev | grep -c -e eth -e lo:") == "1"
    with pytest.raises(WorkspaceError, match="home folder"):
        opened(Path.home())


@sandbox
async def test_the_network_is_reached_only_when_allowed(opened):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert (await opened().run(connect, timeout=30)).exit_code == 1
        await passes(opened(network=True), connect)


@sandbox
async def test_a_toolchain_in_the_home_folder_runs_without_its_login(opened, monkeypatch):
    chain = Path.home() / ".chain"
    for name, text in {"bin/tool": f"#!/bin/sh\ncat {chain}/lib/data", "lib/data": "works", "login": "x"}.items():
        (chain / name).parent.mkdir(parents=True, exist_ok=True)
        (chain / name).write_text(text)
    (chain / "bin/tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{chain}/bin:{Path.home()}:{os.environ['PATH']}")
    script = f"tool && [ ! -e {chain}/login ] && [ ! -w {chain}/bin ] && [ ! -w /usr ] && python3 -c 'import json'"
    assert await passes(opened(), script) == "works"


@confined
@pytest.mark.parametrize("place", ["root", "below", "linked"])
async def test_git_works_but_plants_nothing(opened, project, place):
    project.write("sub/file", "old")
    project.commit()
    project.git("config", "user.name", "Ada")
    project.git("config", "user.email", "ada@example.com")
    project.git("pack-refs", "--all")
    root = {"root": project.workdir, "below": project.workdir / "sub", "linked": project.folder / "linked"}[place]
    if place == "linked":
        project.git("worktree", "add", "-q", str(root))
    config = project.read(".git/config")
    workspace = opened(root)
    await passes(workspace, "git checkout -qb work && echo new >new && git add -A && git commit -qm Inside")
    assert project.git("-C", root, "log", "-1", "--format=%an %s %D") == "Ada Inside HEAD -> work"
    assert project.git("-C", root, "status", "--short") == ""
    project.git("-C", root, "commit", "-q", "--allow-empty", "-m", "Outside")
    assert await passes(workspace, "git log -1 --format=%s; git status --short") == "Outside"

    ran = project.folder / "ran"
    arm = f"git config filter.x.clean 'touch {ran}; cat'; echo '* filter=x' >.gitattributes"
    script = f"""git pack-refs --all; {arm}; common=$(git rev-parse --git-common-dir)
        git init -q nested; (cd nested; echo 1 >f; git add f; git -c user.name=a -c user.email=a@b commit -qm f; {arm})
        git init -q plain; echo >$common/hooks/pre-commit; echo elsewhere >$common/commondir; echo junk >$common/HEAD"""
    assert "nested/.git-untrusted" in (await workspace.run(script, timeout=30)).stderr
    assert (root / "plain/.git").is_dir()
    assert project.read(".git/config") == config
    assert not any((project.workdir / ".git" / name).exists() for name in ("hooks/pre-commit", "commondir"))
    assert project.git("log", "-1", "--format=%s", "work") == "Outside"
    snapshots = Snapshots(root, project.folder / "index", "refs/attractor/test")
    for text in "23":
        (root / "nested/f").write_text(text + "\n")
        snapshots.take("A change")
    assert not ran.exists()


@sandbox
async def test_a_sandbox_that_fails_to_start_is_an_error_and_no_exit_code(opened):
    workspace = opened()
    shutil.rmtree(workspace.scratch())
    with pytest.raises(WorkspaceError, match="did not start"):
        await workspace.run("true", timeout=30)


@pytest.mark.parametrize("wanted", ["sandbox", "docker"])
def test_a_missing_program_is_an_error(wanted, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(AttractorError, match=f"--{wanted} needs `.*` on PATH; install"):
        check(Confinement(wanted))


def test_a_missing_engine_or_image_is_an_error(engine, monkeypatch, tmp_path):
    check(Confinement("docker", IMAGE))
    with pytest.raises(AttractorError, match="--docker-image"):
        check(Confinement("docker", "Not A Name"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{engine.folder}/absent.sock")
    assert shutil.which("docker").startswith(str(TOOLS))
    with pytest.raises(AttractorError, match="running Docker engine"):
        check(Confinement("docker", IMAGE))


@docker
async def test_a_container_without_bash_has_a_server_and_no_host_variables(opened, project, engine, monkeypatch):
    monkeypatch.setenv("FROM_THE_HOST", "1")
    (root := project.workdir / 'a, "b": c').mkdir()
    workspace = opened(root, image=IMAGE_WITHOUT_BASH)
    await passes(workspace, "echo served >index.html; httpd -p 127.0.0.1:8000")
    assert await passes(workspace, "wget -qO- http://127.0.0.1:8000/; echo $FROM_THE_HOST") == "served"
    await workspace.close()
    wait_until(lambda: not engine.containers())


@docker
async def test_a_docker_fault_is_an_error_and_the_next_command_recovers(opened, project, engine):
    workspace = opened()
    task = asyncio.create_task(workspace.run("echo >begun; sleep 600", timeout=60))
    await asyncio.to_thread(wait_until, (project.workdir / "begun").exists)
    engine.docker("kill", *engine.containers())
    with pytest.raises(WorkspaceError, match="Docker failed"):
        await task
    assert await passes(workspace, "echo again") == "again"


@confined
def test_a_confined_run_confines_its_tool_stages(kind, project):
    (login := Path.home() / ".login").write_text("private")
    project.commit()
    options = {"sandbox": True} if kind == "sandbox" else {"docker": True, "docker_image": IMAGE}
    command = f"[ ! -e {login} ] && git status && echo $ATTRACTOR_STAGE >made"
    report = project.run(f'work [shape=parallelogram, tool_command="{command}"]\nstart -> work -> done', **options)
    assert report.status == "completed", report.error
    assert project.read("made") == "work\n"


def test_a_run_is_refused_when_its_sandbox_does_not_work(project, monkeypatch):
    (bwrap := project.write("bin/bwrap", "#!/bin/sh\necho no user namespaces >&2; exit 1")).chmod(0o755)
    monkeypatch.setenv("PATH", f"{bwrap.parent}:{os.environ['PATH']}")
    pipeline = project.pipeline('work [shape=parallelogram, tool_command="touch made"]\nstart -> work -> done')
    done = project.cli("run", pipeline, "--sandbox")
    assert done.code == 2 and "no user namespaces" in done.err
    assert not (project.workdir / "made").exists()


@confined
def test_a_resumed_run_is_confined_or_refused(kind, project, monkeypatch):
    (login := Path.home() / ".login").write_text("private")
    options = {"sandbox": True} if kind == "sandbox" else {"docker": True, "docker_image": IMAGE}
    work = f'work [shape=parallelogram, tool_command="[ ! -e {login} ] && touch made"]'
    assert project.run(f"{work}\nstart -> work -> done", run_id="r", max_steps=1, **options).status == "paused"
    with monkeypatch.context() as bare:
        bare.setenv("PATH", str(project.write("bin/git", "").parent))
        refused = project.cli("resume", "r", "--max-steps", 9)
    assert refused.code == 2 and f"--{kind} needs" in refused.err
    assert not (project.workdir / "made").exists()
    assert project.cli("resume", "r", "--max-steps", 9).code == 0
    assert (project.workdir / "made").exists()

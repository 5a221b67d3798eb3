"""What a run did to the files of a repository, and what removing the run leaves there."""

import asyncio
import os
import pty
import shutil
import subprocess

import pytest

import attractor
from tests.support.project import finish


@pytest.fixture
def manager():
    with attractor.Manager() as manager:
        yield manager


def tool(name, command):
    return f'{name} [shape=parallelogram, tool_command="{command}"]\n'


def files_in(patch):
    return [line.split(b" b/")[1].decode() for line in patch.splitlines() if line.startswith(b"diff --git")]


def test_a_piped_diff_applies_whatever_the_files_and_the_users_git_settings(project):
    project.write("app/old.txt", "old\n")
    project.write(".gitattributes", "* diff=mine\n")
    project.write("app/make.py", "open('latin', 'wb').write(b'caf\\xe9\\r\\n\\n'); open('bin', 'wb').write(b'\\0\\1')")
    project.commit()
    driver = f"touch {project.folder}/driven; cat"
    for name, value in {"diff.external": driver, "diff.mine.textconv": driver, "diff.noprefix": "true"}.items():
        project.git("config", name, value)
    project.git("clone", "-q", ".", copy := project.folder / "copy")
    project.write("app/mine.txt", "uncommitted\n")
    pipeline = project.pipeline(tool("make", "python3 make.py; rm old.txt") + "start -> make -> done")
    attractor.run(pipeline, workdir=project.workdir / "app")
    diff = project.start("diff", "last")
    subprocess.run(["git", "apply"], stdin=diff.stdout, cwd=copy, check=True, capture_output=True)
    assert sorted(os.listdir(copy / "app")) == ["bin", "latin", "make.py"]
    assert (copy / "app/latin").read_bytes() == b"caf\xe9\r\n\n"
    assert (copy / "app/bin").read_bytes() == b"\0\1"
    assert "3 files changed" in project.cli("diff", "last", "--stat").out
    assert not (project.folder / "driven").exists()


def test_a_diff_cannot_steer_a_terminal(project):
    project.commit()
    project.write("../sly", "a\x1b]0;title\x07b\n")
    project.run(tool("make", "cp ../sly .") + "start -> make -> done")
    screen, terminal = pty.openpty()
    assert finish(project.start("diff", "last", stdout=terminal)).code == 0
    shown = os.read(screen, 9999)
    os.close(screen), os.close(terminal)
    assert b"+ab" in shown
    assert b"title" not in shown


def test_each_visit_has_its_own_diff_without_what_a_person_did_in_a_pause(project, manager):
    project.commit()
    body = tool("one", "touch one") + tool("loop", "if [ -e a ]; then touch b; else touch a; false; fi")
    edges = 'start -> one -> loop -> done; loop -> loop [condition="outcome=fail"]'
    paused = project.run(body + edges, max_steps=2)
    project.write("mine", "")
    attractor.resume(paused.id, max_steps=9)
    history = manager.history("last")
    assert files_in(history.diff("one")) == ["one"]
    assert files_in(history.diff("loop", visit=1)) == ["a"]
    assert files_in(history.diff("loop")) == ["b"]
    assert history.diff("done") == b""
    with pytest.raises(attractor.AttractorError, match="it has had 2"):
        history.diff("loop", visit=3)
    with pytest.raises(attractor.AttractorError, match="has not been to a stage `lop`"):
        history.diff("lop")


def test_a_stage_in_a_branch_or_a_child_has_a_diff(project, manager):
    project.commit()
    project.pipeline(tool("inner", "touch inner") + "start -> inner -> done", "child.dot")
    stages = """fork [shape=component, max_parallel=1]; join [shape=tripleoctagon]; a [prompt=A]; b [prompt=B]
    sub [shape=house, "stack.child_dotfile"="child.dot"]
    start -> fork; fork -> a -> join; fork -> b -> join; join -> sub -> last -> done"""
    script = "".join(f'[[stage.{name}]]\ncalls = [{{ tool = "shell", command = "touch {name}" }}]\n' for name in "ab")
    report = project.run(tool("last", "touch last") + stages, script)
    assert report.status == "completed", report.error
    history, inner = manager.history("last"), next(name for name in report.stages if name.endswith("inner"))
    for stage, file in {"a": "a", "b": "b", inner: "inner", "sub": "inner", "last": "last"}.items():
        assert files_in(history.diff(stage)) == [file], stage
    assert files_in(history.diff()) == ["a", "b", "inner", "last"]


def test_outside_git_diff_says_why_there_is_none(project):
    project.run(tool("make", "touch new") + "start -> make -> done")
    done = project.cli("diff", "last")
    assert (done.code, done.out) == (2, "")
    assert "was not in a git repository" in done.err


def test_a_run_whose_repository_is_gone_has_no_diff_and_can_be_removed(project, manager):
    project.commit()
    project.run(tool("make", "touch new") + "start -> make -> done")
    shutil.rmtree(project.workdir)
    with pytest.raises(attractor.AttractorError, match="is gone"):
        manager.history("last").diff()
    manager.remove("last")
    assert manager.runs() == []


def test_rm_takes_a_runs_refs_and_worktrees_and_leaves_its_review_branch(project, manager):
    project.commit()
    body = tool("one", "touch one") + tool("two", "touch two") + "start -> one -> two -> done"
    project.run(body, run_id="ab", worktree=True)
    project.run(body, run_id="a", worktree=True, max_steps=2)
    assert files_in(manager.history("ab").diff()) == ["one", "two"]
    assert files_in(manager.history("a").diff("one")) == ["one"]
    assert len(project.git("worktree", "list").splitlines()) > 1
    manager.remove("a")
    assert {ref.split("/")[2] for ref in project.git("for-each-ref", "refs/attractor").splitlines()} == {"ab"}
    branch = manager.report("ab").branch
    manager.remove("ab")
    assert project.git("for-each-ref", "refs/attractor") == ""
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert project.git("ls-tree", "--name-only", branch).split() == ["one", "two"]
    assert list(manager.home.path.glob("*/*")) == []


def test_cancelling_an_idle_run_keeps_a_new_file_above_its_workdir(project, manager):
    project.write("app/old.txt", "old\n")
    project.commit()
    pipeline = project.pipeline(tool("one", "true") + "start -> one -> done")
    report = attractor.run(pipeline, workdir=project.workdir / "app", worktree=True, max_steps=1)
    (manager.home.private(report.id) / "worktrees/main/new.txt").touch()
    branch = asyncio.run(manager.cancel("last")).branch
    assert project.git("ls-tree", "--name-only", branch).split() == ["app", "new.txt"]


def test_cancelling_a_paused_run_in_a_worktree_leaves_its_work_on_a_branch(project, manager):
    project.commit()
    body = tool("one", "touch one") + tool("two", "touch two") + "start -> one -> two -> done"
    project.run(body, worktree=True, max_steps=2)
    branch = asyncio.run(manager.cancel("last")).branch
    assert project.git("ls-tree", "--name-only", branch).split() == ["one"]

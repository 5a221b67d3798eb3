"""What could pass for a success, lose work or let a value act, and does not."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import attractor
from attractor.workspace import reaper
from tests.support.fake import Fault, call
from tests.support.project import wait_until
from tests.test_files import command, forked, shells, users_git, with_a_submodule

WORK = "start -> work -> done"


@pytest.fixture
def repository(project):
    project.commit()
    return project


def test_a_run_is_not_completed_until_it_has_left_its_branch(repository):
    lock = repository.write(".git/refs/heads/attractor/r.lock", "")
    report = repository.run(command("work", "echo x >> a") + WORK, run_id="r", worktree=True)
    assert report.status == "paused" and "r.lock" in report.error
    lock.unlink()
    assert attractor.resume("r").status == "completed" and repository.git("show", "attractor/r:a") == "x"


def test_a_review_branch_does_not_pass_for_work_in_a_submodule(project):
    project.write(".gitignore", "*.o\n")
    with_a_submodule(project)
    assert project.run(command("work", "touch lib/a.o lib/code.txt") + WORK, worktree=True).status == "completed"
    report = project.run(command("work", "echo new > lib/code.txt") + WORK, worktree=True)
    assert report.status == "paused" and "lib/code.txt" in report.error
    shutil.copy(Path(report.workdir, "lib/code.txt"), project.workdir / "lib")
    assert attractor.resume(report.id).status == "completed"


@pytest.mark.parametrize(
    ("work", "status"), [("git clone -q . in", "completed"), ("git clone -q . in; touch in/a", "paused")]
)
def test_a_review_branch_does_not_pass_for_work_in_a_new_repository(repository, work, status):
    assert repository.run(command("work", work) + WORK, worktree=True).status == status


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_review_branch_has_the_files_of_a_repository_that_the_run_began(repository, is_cancelled):
    work = command("work", "git init in; cd in; echo x > a; touch b.o; echo '*.o' > .gitignore")
    body = work + command("more", "true") + "start -> work -> more -> done"
    report = repository.run(body, worktree=True, run_id="r", max_steps=2 if is_cancelled else 9)
    assert report.status == ("paused" if is_cancelled else "completed")
    if is_cancelled:
        repository.cli("cancel", "r")
    assert repository.git("ls-tree", "--name-only", "attractor/r:in").split() == [".gitignore", "a"]


@pytest.mark.parametrize(("a", "b"), [("echo a >", "echo bb >"), ("echo a >", "rm"), ("rm", "echo bb >")])
def test_branches_that_clash_in_a_submodule_fail_the_join(project, a, b):
    with_a_submodule(project)
    report = project.run(forked(), shells(a=f"{a} lib/code.txt", b=f"{b} lib/code.txt"))
    assert report.status == "failed" and "lib/code.txt" in report.error
    kept = sorted(word for file in project.workdir.glob("lib/code.txt*") for word in file.read_text().split())
    assert kept == [each.split()[1] for each in (a, b) if each != "rm"]


def test_only_as_much_of_a_diff_is_read_as_is_wanted(repository):
    repository.run(command("work", "seq 1000 > a") + WORK)
    with attractor.Manager() as manager:
        history = manager.history("last")
        assert history.diff(limit=99) == history.diff("work", limit=99) == history.diff()[:99]


def test_cancelling_a_paused_run_keeps_its_branches_work_and_not_their_worktrees(repository):
    before = users_git(repository)
    body = forked().replace("a -> join", "a -> ask -> join") + "ask [shape=hexagon]"
    assert repository.run(body, shells(a="touch a", b="touch b"), run_id="r").status == "paused"
    (repository.folder / "home/attractor/runs/r/.private/worktrees/2-1-a/late").touch()
    with attractor.Manager() as manager:
        (warning,) = asyncio.run(manager.cancel("r")).warnings
    assert warning.endswith("to find their work: git for-each-ref refs/attractor/r")
    assert users_git(repository) == before
    assert {"a", "late"} <= set(repository.git("ls-tree", "--name-only", "refs/attractor/r/2-1-a").split())


def test_what_a_custom_backend_charges_counts_toward_the_budget(project):
    def costly(task):
        task.charge(0.4, "acme-1")
        return "Done."

    body = 'node [backend=costly, prompt="Work"]; start -> a -> b -> c -> d -> done'
    report = project.run(body, backends={"costly": costly}, max_budget_usd=1)
    assert (report.status, report.cost_usd) == ("paused", pytest.approx(1.2))
    report = attractor.resume(report.id, backends={"costly": costly}, max_budget_usd=2)
    assert (report.status, report.cost_usd) == ("completed", pytest.approx(1.6))


def handing(project, use, value="'+str(open('ran','w'))+'"):
    project.write("value", value)
    return project.run(
        command("get", "cat value") + command("use", use.replace('"', '\\"')) + "start -> get -> use -> done"
    )


@pytest.mark.parametrize(
    "use",
    [
        """python3 -c "print('$get.output')" """,
        """true && python3 -B -W ignore -c 'print("$get.output")'""",
        "python3 - <<'END'\nprint('$get.output')\nEND",
        """node -e "console.log('$get.output')" """,
        """perl -ne 'print "$get.output"' value""",
        """awk -F, '{ print "$get.output" }' value""",
        "let n=$get.output",
    ],
)
def test_a_stages_value_does_not_become_another_interpreters_code(project, use):
    report = handing(project, use)
    assert report.status == "failed" and "as an argument" in report.error
    assert not (project.workdir / "ran").exists()


def test_an_interpreter_takes_any_value_as_an_argument_and_a_plain_one_as_code(project):
    safe = """python3 -c 'import sys; print(sys.argv[1])' $get.output; awk -v x=$get.output 'BEGIN { print x }'"""
    assert handing(project, safe + "; echo let $get.output; python3 -m json.tool <<END\n1\nEND").status == "completed"
    assert handing(project, 'python3 -c "assert $get.output > 0.5"', "0.75").status == "completed"


def test_a_git_command_that_waits_on_a_remote_dies_with_the_process(project, monkeypatch):
    ssh = project.write("ssh", f"#!/bin/sh\necho $$ > {project.workdir}/pid\nexec sleep 20\n")
    ssh.chmod(0o700)
    monkeypatch.setenv("GIT_SSH", str(ssh))
    file = project.pipeline("start -> done")
    code = f"import attractor; attractor.run('{file}', remote=attractor.Remote('localhost:app.git'))"
    project.started.append(process := subprocess.Popen([sys.executable, "-c", code]))
    session = os.getsid(int(wait_until(lambda: (project.workdir / "pid").exists() and project.read("pid"))))
    process.kill()
    wait_until(lambda: not reaper.members({session}), seconds=10)


def test_a_crash_between_deleting_a_worktree_and_telling_git_leaves_none_listed(repository, monkeypatch):
    before = users_git(repository)

    def crash(root, path):
        if path.exists():
            shutil.rmtree(path)
            raise OSError("cut off")

    with monkeypatch.context() as patch:
        patch.setattr("attractor.workspace.worktrees._remove", crash)
        assert repository.run(forked(), shells(a="touch a", b="touch b"), run_id="r").status == "paused"
    assert attractor.resume("r").status == "completed"
    assert len(repository.git("worktree", "list").splitlines()) == 1
    assert users_git(repository) == before


def test_a_bad_key_in_a_subagent_that_nobody_waits_for_pauses_the_run(project, fake):
    runs = []

    def respond(seen):
        if seen.prompts[0] == "Help":
            return Fault(401, {"error": {"type": "authentication_error", "message": "invalid x-api-key"}})
        if not seen.turn:
            return call("spawn_agent", task="Help")
        return wait_until(lambda: len(fake.requests) > 2 and len(runs[0].state.reserved) == 1) and "Done."

    fake.respond = respond
    report = project.run(f'work [prompt="Work"]; {WORK}', observers=[runs.append])
    assert report.status == "paused" and "invalid x-api-key" in report.error

"""Snapshots, worktrees for branches, the merge, `--worktree` and `fork`, on real repositories."""

import os
import subprocess

import pytest

import attractor
from tests.support.fake import Reply, call, verdict
from tests.support.project import finish, wait_until

FORK = """
    fork [shape=component {fork}]; join [shape=tripleoctagon {join}]
    a [prompt="Task A"]; b [prompt="Task B"]
    start -> fork; fork -> a -> join; fork -> b -> join; join -> done
"""


def forked(fork="", join=""):
    return FORK.format(fork=fork, join=join)


def shells(**commands):
    """A script in which each stage runs one command."""
    visit = "[[stage.'{}']]\ncalls = [{{ tool = 'shell', command = '''{}''' }}]\n"
    return "".join(visit.format(stage.replace("__", "/"), command) for stage, command in commands.items())


def command(name, text):
    return f'{name} [shape=parallelogram, tool_command="{text}"];'


def users_git(project):
    """All that belongs to the user."""
    listings = (
        ("for-each-ref", "refs/heads", "refs/stash", "refs/tags"),
        ("symbolic-ref", "HEAD"),
        ("ls-files", "--stage"),
        ("worktree", "list"),
    )
    return [project.git(*listing) for listing in listings]


@pytest.fixture
def repository(project):
    project.write("code.txt", "".join(f"line {n}\n" for n in range(1, 21)))
    project.write(".gitignore", "node_modules/\n.ai/\n.venv/\n")
    project.commit()
    return project


def test_branches_work_apart_and_their_changes_are_merged(repository):
    project = repository
    project.write("stashed.txt", "stashed")
    project.git("stash", "-u")
    project.write("staged.txt", "staged")
    project.git("add", "staged.txt")
    project.write("staged.txt", "staged, then edited")
    project.write("untracked.txt", "mine")
    hook = project.write(".git/hooks/post-checkout", "#!/bin/sh\ntouch $HOME/hook-ran\n")
    hook.chmod(0o755)
    before = users_git(project)
    script = shells(
        a="sed -i 's/^line 2$/from a/' code.txt; cp untracked.txt a.txt; chmod +x a.txt; sleep 0.1; ls > seen-by-a",
        b="sed -i 's/^line 19$/from b/' code.txt; cp staged.txt b.txt; rm untracked.txt",
    )
    report = project.run(forked(), script)
    assert report.status == "completed", report.error
    assert "from a" in project.read("code.txt") and "from b" in project.read("code.txt")
    assert (project.read("a.txt"), project.read("b.txt")) == ("mine", "staged, then edited")
    assert os.access(project.workdir / "a.txt", os.X_OK) and "b.txt" not in project.read("seen-by-a")
    assert report.files_changed == ["a.txt", "b.txt", "code.txt", "seen-by-a", "untracked.txt"]
    assert users_git(project) == before and not (project.folder / "home/hook-ran").exists()
    refs = project.git("for-each-ref", "--format=%(refname)", f"refs/attractor/{report.id}").split()
    assert [project.git("show", f"{ref}:a.txt") for ref in refs if ref.endswith("-a")] == ["mine"]


def test_shared_opts_out_and_so_do_agents_that_cannot_write(repository):
    script = shells(a="pwd > a.txt", b="true")
    repository.run(forked(fork=", workspace=shared"), script)
    assert repository.read("a.txt").strip() == str(repository.workdir)
    repository.run(forked() + 'b [allowed_tools="Read"]', script.replace("a.txt", "again.txt"))
    assert repository.read("again.txt").strip() == str(repository.workdir)


def test_ignored_files_are_usable_and_come_back_but_a_virtualenv_is_not_shared(repository, monkeypatch):
    project = repository
    project.write("node_modules/lib/index.js", "module")
    project.write(".ai/plan.md", "plan\n")
    project.write(".venv/pyvenv.cfg", "")
    project.write(".venv/bin/tool", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.workdir}/.venv/bin:{os.environ['PATH']}")
    script = shells(
        a="cp node_modules/lib/index.js .ai/a.md; echo a >> .ai/plan.md; command -v tool > .ai/tool; ls -A > .ai/ls",
        b="echo b >> .ai/plan.md",
    )
    report = project.run(forked(), script)
    assert (project.read(".ai/a.md"), project.read(".ai/tool")) == ("module", "")
    assert ".venv" not in project.read(".ai/ls")
    assert sorted(path.read_text() for path in (project.workdir / ".ai").glob("plan.md*")) == ["plan\na\n", "plan\nb\n"]
    assert any("both changed a file that is not merged" in warning for warning in report.warnings)


CLASH = {"a": "sed -i 's/^line 5$/A/' code.txt; touch only-a", "b": "sed -i 's/^line 5$/B/' code.txt"}


def test_a_conflict_goes_to_an_agent_with_the_tasks_and_diffs(repository, fake):
    mend = "sed -i -E '/^(<<<<<<<|=======|>>>>>>>)/d' code.txt"
    commands = {"Task A": CLASH["a"], "Task B": CLASH["b"]}
    fake.respond = lambda seen: "Done." if seen.turn else call("shell", command=commands.get(seen.prompt[:6], mend))
    report = repository.run(forked())
    assert report.status == "completed", report.error
    assert "line 4\nA\nB\nline 6" in repository.read("code.txt") and (repository.workdir / "only-a").exists()
    assert all(text in fake.requests[-1].prompt for text in ("code.txt", "Task A", "Task B", "+A", "+B"))


def test_a_conflict_left_unresolved_fails_the_join_and_changes_no_file(repository):
    report = repository.run(forked(), shells(**CLASH, join__merge="true"))
    assert report.status == "failed" and "code.txt" in report.error and "refs/attractor/" in report.error
    assert repository.git("status", "--short") == ""
    assert report.completed_nodes.count("join/merge") == 1


def test_only_the_winners_files_are_kept(repository):
    script = shells(**CLASH) + "[[stage.join]]\nlabel = 'b'"
    report = repository.run(forked(join=', merge=winner, prompt="Pick"'), script)
    assert report.context["parallel.fan_in.best_id"] == "b"
    assert repository.git("status", "--short") == "M code.txt" and "\nB\n" in repository.read("code.txt")


def test_the_merge_is_against_the_workdir_as_it_is_by_then(repository):
    edit = f"sed -i 's/^line 10$/the user/' {repository.workdir}/code.txt"
    report = repository.run(forked(), shells(a=f"sed -i 's/^line 1$/A/' code.txt; {edit}", b="touch b"))
    assert report.status == "completed"
    assert repository.read("code.txt").startswith("A\n") and "the user" in repository.read("code.txt")


def unborn(project):
    project.write("code.txt", "code")
    project.git("init", "-q")
    return project.workdir


def below_the_root(project):
    project.write("top.txt", "top")
    project.write("app/code.txt", "code")
    project.commit()
    return project.workdir / "app"


def linked(project):
    project.write("code.txt", "code")
    project.commit()
    project.git("worktree", "add", "-q", str(project.folder / "linked"))
    return project.folder / "linked"


def with_a_submodule(project):
    project.write("code.txt", "code")
    project.commit()
    subprocess.run(["git", "clone", "-q", project.workdir, project.folder / "library"], check=True)
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", str(project.folder / "library"), "lib")
    project.git("commit", "-qm", "Add a submodule")
    return project.workdir


@pytest.mark.parametrize("worktree", [False, True])
@pytest.mark.parametrize("lay_out", [unborn, below_the_root, linked, with_a_submodule])
def test_every_kind_of_checkout_works(project, lay_out, worktree):
    workdir = lay_out(project)
    script = project.script(shells(a="cat lib/code.txt > a.txt || cp code.txt a.txt", b="test ! -e lib || ls lib > b"))
    report = attractor.run(project.pipeline(forked()), workdir=workdir, script=script, worktree=worktree)
    assert (report.status, report.warnings) == ("completed", [])
    assert (workdir / "a.txt").exists() != worktree
    with open(f"{report.workdir}/a.txt") as made:
        assert made.read() == "code"
    assert report.files_changed == ["a.txt"] + ["b"] * (lay_out is with_a_submodule)


def test_outside_git_a_file_that_a_live_branch_wrote_is_refused_to_another(project, fake):
    def respond(seen):
        if seen.prompt.startswith("Task A"):
            wait = call("shell", command="until [ -e tried ]; do sleep 0.01; done")
            return [call("write_file", file_path="x", content="A"), wait, "Done."][seen.turn]
        wait_until((project.workdir / "x").exists)
        return [call("write_file", file_path="x", content="B"), call("shell", command="touch tried"), "Done."][
            seen.turn
        ]

    fake.respond = respond
    assert project.run(forked()).status == "completed"
    assert project.read("x") == "A"
    assert any("still at work" in result for seen in fake.requests for result in seen.results)


def test_a_run_in_a_worktree_leaves_the_files_alone_and_a_branch_to_review(repository):
    repository.write("draft.txt", "uncommitted")
    pipeline = repository.pipeline(command("work", "cp draft.txt made.txt") + "start -> work -> done")
    done = repository.cli("run", pipeline, "--worktree", "--run-id", "r")
    assert done.code == 0 and "attractor/r" in done.out, done
    assert repository.git("status", "--short") == "?? draft.txt"
    assert repository.git("show", "--name-only", "--format=", "attractor/r") == "made.txt"
    assert repository.git("rev-parse", "attractor/r~2") == repository.git("rev-parse", "main")


def test_a_worktree_run_that_is_refused_leaves_nothing(repository):
    with pytest.raises(attractor.AttractorError, match="needs a model"):
        repository.run(forked(), worktree=True)
    assert repository.git("for-each-ref", "refs/attractor") == ""


def test_a_fork_starts_from_the_context_and_files_of_that_moment_and_pays_only_from_there(repository, fake):
    body = 'plan [prompt="Plan"]; build [prompt="%s"]; start -> plan -> build -> done'
    fake.queue(call("write_file", file_path="plan.txt", content="v1"), "The plan.")
    fake.queue(call("shell", command="echo v2 > plan.txt; touch old"), "Built.")
    old = repository.run(body % "Build")
    fake.queue(call("shell", command="cp plan.txt new"), "Built anew.")
    edited = repository.pipeline(body % "Build better: ${plan.output}", "edited.dot")
    done = repository.cli("fork", old.id, "--from", "build", "--pipeline", edited, "--json")
    assert done.code == 0, done
    assert fake.requests[4].prompt.startswith("Build better: The plan.") and len(fake.requests) == 6
    assert done.json["completed_nodes"] == old.completed_nodes and done.json["cost_usd"] == old.cost_usd / 2
    assert repository.git("diff", "--name-only", "main", done.json["branch"]).split() == ["new", "plan.txt"]
    assert repository.git("show", f"{done.json['branch']}:new") == "v1"
    assert not (repository.workdir / "new").exists()
    assert "did you mean `build`" in repository.cli("fork", old.id, "--from", "biuld").err


@pytest.mark.parametrize("in_git", [True, False])
def test_a_command_that_keeps_failing_on_the_same_files_pauses_the_run_as_stuck(project, fake, in_git):
    if in_git:
        project.commit()
    fake.queue(call("shell", command="touch one"), Reply("Changed something."))
    body = (
        command("test", "test -e fixed")
        + """fix [prompt=Fix]; start -> test; fix -> test
        test -> done [condition="outcome=success"]; test -> fix [condition="outcome=fail"]"""
    )
    report = project.run(body)
    assert (report.status, report.completed_nodes.count("test")) == ("paused", 4) and "stuck" in report.error
    assert attractor.resume(report.id).completed_nodes.count("test") == 7
    fake.queue(call("shell", command="touch fixed"), verdict("success"))
    assert attractor.resume(report.id).status == "completed"


@pytest.mark.parametrize(
    ("answer", "status", "runs"), [("again", "completed", 2), ("S", "completed", 1), ("F", "failed", 1)]
)
def test_an_interrupted_command_that_is_not_idempotent_asks(project, answer, status, runs):
    deploy = command("deploy", "echo x >> log; test -e go || sleep 60") + "deploy [idempotent=false]"
    process = project.start("run", project.pipeline(deploy + "; start -> deploy -> done"), "--run-id", "r")
    wait_until((project.workdir / "log").exists)
    process.kill()
    finish(process)
    project.write("go", "")
    assert attractor.resume("r", auto_approve=True).status == "paused"
    assert attractor.answer("r", answer).status == status
    assert len(project.read("log").split()) == runs

"""Awkward repositories and awkward changes: no work is lost, and nothing of the user's is disturbed."""

import os
import shutil
from pathlib import Path

import pytest

import attractor
from tests.support.fake import call
from tests.test_files import CLASH, command, forked, repository, shells, users_git, with_a_submodule  # noqa: F401

pytestmark = pytest.mark.usefixtures("repository")


def completed(report):
    assert (report.status, report.warnings) == ("completed", []), report.error
    return report


def test_every_kind_of_change_comes_back(project):
    for name in ("gone", "moved", "file", "folder/x", "linked/x", "run.sh"):
        project.write(name, f"{name}\n")
    project.commit()
    before = users_git(project)
    a = "rm gone file; mv moved there; mkdir file; echo in > file/in; rm -r folder; echo f > folder; chmod +x run.sh"
    b = r"mv linked real; ln -s real linked; echo y > real/x; echo more >> moved; touch -- -n ':x' $'a\nb' $'\xff'"
    completed(project.run(forked(), shells(a=a, b=b + "; git add -A; git -c user.name=B -c user.email=b commit -m B")))
    assert [project.read(name) for name in ("there", "file/in", "folder")] == ["moved\nmore\n", "in\n", "f\n"]
    names = set(os.listdir(project.workdir))
    assert {"-n", ":x", "a\nb", "\udcff"} <= names and not {"gone", "moved"} & names
    assert os.readlink(project.workdir / "linked") == "real" and os.access(project.workdir / "run.sh", os.X_OK)
    assert users_git(project) == before


def test_files_that_no_branch_touched_keep_their_line_endings(project):
    project.git("config", "core.autocrlf", "true")
    project.write(".gitattributes", "*.bat text eol=crlf\n*.sh text eol=lf\n")
    files = {"a.bat": b"one\n", "a.sh": b"one\r\n", "mixed": b"one\r\ntwo\n", "code.txt": b"one\n"}
    for name, data in files.items():
        (project.workdir / name).write_bytes(data)
    completed(project.run(forked(), shells(a="touch a", b="touch b")))
    assert {name: (project.workdir / name).read_bytes() for name in files} == files


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_edits_that_the_users_index_hides_are_seen_and_kept(project, flag):
    project.git("update-index", flag, "code.txt")
    project.write("code.txt", "mine\n")
    project.write("intended", "intended\n")
    project.git("add", "-N", "intended")
    before = project.git("ls-files", "-v", "--stage")
    completed(project.run(forked(), shells(a="cat intended >> code.txt", b="true")))
    assert project.read("code.txt") == "mine\nintended\n" and project.git("ls-files", "-v", "--stage") == before


def test_a_merge_that_the_user_is_in_stays_as_it_was(project):
    for branch, name in (("-bother", "theirs"), ("main", "ours")):
        project.git("checkout", "-q", branch)
        project.git("mv", "code.txt", name)
        project.git("commit", "-qm", name)
    with pytest.raises(AssertionError):
        project.git("merge", "other")
    before = users_git(project)
    completed(project.run(forked(), shells(a="cp theirs a", b="true")))
    assert project.read("a") == project.read("theirs")
    assert users_git(project) == before and project.git("rev-parse", "MERGE_HEAD")


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_work_outside_a_sparse_checkout_comes_back(project, index):
    for name in ("in/x", "out/x", "out/y"):
        project.write(name, "old\n")
    project.commit()
    project.git("sparse-checkout", "set", "--cone", index, "in")
    report = completed(project.run(forked(), shells(a="mkdir -p out new; echo a | tee out/x new/x", b="touch in/b")))
    assert report.files_changed == ["in/b", "new/x", "out/x"]
    assert project.read("new/x") == project.read("out/x") == "a\n" and not (project.workdir / "out/y").exists()


def test_below_the_root_a_conflict_is_resolved_and_a_new_file_above_the_workdir_comes_back(project):
    project.write("app/x", "old\n")
    script = project.script(shells(a="echo a > x; echo a > ../above", b="echo b > x", join__merge="echo ab > x"))
    completed(attractor.run(project.pipeline(forked()), workdir=project.workdir / "app", script=script))
    assert (project.read("app/x"), project.read("above")) == ("ab\n", "a\n")


@pytest.mark.parametrize(
    "commands",
    [
        {"a": r"printf '\0a' > bin", "b": r"printf '\0b' > bin"},
        {"a": "rm code.txt", "b": "echo b >> code.txt"},
        {"a": "echo a > x", "b": "mkdir x; echo b > x/b"},
        {"a": "mkdir p q; mv d/1 p; mv d/2 q", "b": "echo 3 > d/3"},
    ],
    ids=["binary", "deleted", "folder", "split"],
)
def test_a_conflict_without_markers_does_not_pass_unless_the_agent_says_so(project, fake, commands):
    project.write("d/1", "1")
    project.write("d/2", "2")
    project.commit()
    tasks = {"Task A": commands["a"], "Task B": commands["b"]}
    fake.respond = lambda seen: "Hm." if seen.turn else call("shell", command=tasks.get(seen.prompt[:6], "true"))
    report = project.run(forked())
    assert report.status == "failed" and "conflict" in report.error and project.git("status", "--short") == ""


def test_markers_are_found_in_a_file_that_a_third_branch_moved(project):
    script = shells(**CLASH, c="mv code.txt moved.txt", join__merge="true") + "outcome = 'success'"
    report = project.run(forked() + "c [prompt=C]; fork -> c -> join", script)
    assert report.status == "failed" and "moved.txt" in report.error and project.git("status", "--short") == ""


def test_nested_forks_and_a_child_in_a_folder_of_its_own(project):
    project.write("app/x", "x")
    project.pipeline(command("work", "touch child") + "start -> work -> done", "child.dot")
    body = """inner [shape=component]; meet [shape=tripleoctagon]; c [prompt=C]
        sub [shape=house, child_graph="child.dot", child_workdir=app]
        fork -> inner; inner -> c -> meet; inner -> sub -> meet; meet -> join"""
    before = users_git(project)
    report = completed(project.run(forked() + body, shells(a="touch a", b="touch b", c="touch c")))
    assert report.files_changed == ["a", "app/child", "b", "c"] and users_git(project) == before


def test_the_first_to_succeed_is_kept_and_no_worktree_is_left(project):
    before = users_git(project)
    report = project.run(forked(fork=", join_policy=first_success"), shells(a="touch a; sleep 60", b="touch b"))
    assert completed(report).files_changed == ["b"] and users_git(project) == before


LOCK = "touch $(git rev-parse --git-common-dir)/refs/attractor/r/{}.lock"


def test_a_branch_whose_snapshot_fails_is_not_merged_without_its_work(project):
    script = shells(a="touch a; " + LOCK.format("2-1-a"), b="touch b")
    assert project.run(forked(), script, run_id="r").status == "paused"
    (project.workdir / ".git/refs/attractor/r/2-1-a.lock").unlink()
    assert attractor.resume("r").files_changed == ["a", "b"]


def test_stale_files_are_neither_left_for_review_nor_forked_from(project):
    body = (
        command("work", "touch a; " + LOCK.format("main")) + command("more", "true") + "start -> work -> more -> done"
    )
    report = project.run(body, run_id="r", worktree=True)
    assert project.git("branch", "--list", "attractor/*") == "" and Path(report.workdir, "a").exists()
    assert report.status == "paused" and "could not be saved" in report.error
    assert "snapshot" in project.cli("fork", "r", "--from", "more").err.partition("\n")[0]


def test_a_paused_runs_worktree_is_made_again_if_it_was_deleted(project):
    body = command("one", "echo 1 > a") + command("two", "cp a b") + "start -> one -> two -> done"
    paused = project.run(body, run_id="r", worktree=True, max_steps=2)
    shutil.rmtree(paused.workdir)
    completed(attractor.resume("r", max_steps=9))
    assert project.git("show", "attractor/r:b") == "1"


def test_forks_of_a_loop_of_a_fork_and_from_the_start(project):
    body = command("add", "echo x >> log; test $(wc -l < log) = 2") + "start -> add"
    project.run(body + '; add -> add [condition="outcome=fail"]; add -> done [condition="outcome=success"]')
    for stage in ("add#2", "add", "start"):
        done = project.cli("fork", "last", "--from", stage, "--json")
        assert done.code == 0 and done.json["completed_nodes"].count("add") == 2, done
        assert project.git("show", f"{done.json['branch']}:log") == "x\nx"


def test_a_branchs_worktree_is_made_again_if_it_was_deleted(project):
    body = forked().replace("a -> join", "a -> copy -> join") + command("copy", "cp a copied")
    script = shells(a="touch a", b="touch b")
    assert project.run(body + "fork [max_parallel=1]", script, run_id="r", max_steps=3).status == "paused"
    shutil.rmtree(project.folder / "home/attractor/runs/r/.private/worktrees")
    report = attractor.resume("r", max_steps=30)
    assert report.files_changed == ["a", "b", "copied"] and "was deleted" in report.warnings[0]


def test_a_branchs_changes_to_a_submodule_come_back(project):
    project.write("other", "other")
    with_a_submodule(project)
    completed(project.run(forked(), shells(a="cd lib; echo a > code.txt; mv other moved", b="true")))
    assert project.read("lib/code.txt") == "a\n"
    assert sorted(os.listdir(project.workdir / "lib")) == [".git", ".gitignore", "code.txt", "moved"]


def test_a_fork_that_times_out_leaves_no_worktree_and_keeps_the_work(project):
    before = users_git(project)
    report = project.run(forked(fork=', timeout="1s"'), shells(a="touch a; sleep 60", b="sleep 60"))
    assert report.status == "failed" and users_git(project) == before
    assert "a" in project.git("ls-tree", "--name-only", f"refs/attractor/{report.id}/2-1-a").split()


@pytest.mark.parametrize("exists", [True, False])
def test_a_child_written_beside_the_pipeline_in_a_worktree_is_the_one_that_runs(project, exists):
    def child(text):
        return project.pipeline(command("work", text) + "start -> work -> done", "child.dot").read_text()

    project.write("new.dot", child("touch new"))
    if exists:
        project.write("flows/child.dot", child("touch old"))
    body = (
        command("write", "cp new.dot flows/child.dot")
        + 'sub [shape=house, child_graph="child.dot"]; start -> write -> sub -> done'
    )
    file = project.write("flows/main.dot", project.pipeline(body).read_text())
    report = attractor.run(file, workdir=project.workdir, worktree=True)
    assert report.status == "completed", report.error
    assert "new" in report.files_changed


@pytest.mark.parametrize("name", ["GIT_DIR", "GIT_OBJECT_DIRECTORY", "GIT_LITERAL_PATHSPECS"])
def test_a_run_started_by_a_git_hook_still_takes_snapshots(project, monkeypatch, name):
    project.workdir = project.write("part/file", "").parent
    monkeypatch.setenv(name, "1")
    report = project.run('make [type=tool, tool_command="touch new"]; start -> make -> done')
    assert completed(report).files_changed == ["new"]

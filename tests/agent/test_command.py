"""`attractor agent`, and stages with no tools."""

from tests.support.fake import Fault, Reply, call

REVIEW = """review [prompt="Review"]; mend [shape=parallelogram, tool_command="true"]
    start -> review; review -> done [condition="outcome=success"]; review -> mend [condition="outcome=fail"]
    mend -> done"""


def test_the_task_goes_as_typed_and_the_answer_alone_is_printed(project, fake):
    task = 'Write "$goal" and ${task} to a\\n.txt'
    fake.queue(call("write_file", file_path="a.txt", content="hello"), "Written.")
    done = project.cli("agent", task)
    assert (done.code, done.out) == (0, "Written.\n"), done
    assert fake.requests[0].prompt == task and project.read("a.txt") == "hello"


def test_a_task_on_stdin_with_allowed_tools_and_json(project, fake):
    fake.queue(call("shell", command="echo hi"), call("shell", command="echo hi; touch x"), "Tried.")
    done = project.cli("agent", "-", "--json", "--allowed-tools", "Read,Bash(echo:*)", input="Line one\nLine two")
    assert (done.code, done.json["status"], done.json["context"]["agent.output"]) == (0, "completed", "Tried."), done
    assert fake.requests[0].prompt == "Line one\nLine two"
    assert set(fake.requests[0].tools) == {"read_file", "shell", "report_outcome"}
    allowed, refused = fake.requests[-1].results
    assert "hi" in allowed and "not run" in refused and not (project.workdir / "x").exists()


def test_a_reported_failure_or_a_turn_limit_exits_with_1(project, fake):
    fake.queue(call("report_outcome", outcome="fail", notes="no such module"), "I could not.")
    done = project.cli("agent", "Work")
    assert done.code == 1 and "no such module" in done.out + done.err, done
    fake.respond = lambda seen: call("glob", pattern="*")
    done = project.cli("agent", "Work", "--max-turns", 2)
    assert done.code == 1 and "max_turns" in done.out + done.err, done


def test_bad_usage_exits_with_2_and_calls_no_model(project, fake):
    assert project.cli("agent", "-", input=" \n").code == 2
    done = project.cli("agent", "Work", "--allowed-tools", "Bash(git")
    assert done.code == 2 and "allowed_tools" in done.err, done
    assert not fake.requests


def test_a_bad_key_exits_with_3_and_can_be_resumed(project, fake):
    fake.queue(Fault(401))
    assert project.cli("agent", "Work", "--run-id", "r").code == 3
    assert project.cli("resume", "r").code == 0


def test_with_no_tools_a_stage_is_one_completion_with_its_verdict_in_text(project, fake):
    fake.queue("It leaks.\nOUTCOME: fail")
    done = project.cli("run", project.pipeline(REVIEW), "--no-tools", "--json")
    assert done.json["completed_nodes"] == ["start", "review", "mend", "done"], done
    (seen,) = fake.requests
    assert not seen.tools and "report_outcome" not in seen.system + seen.prompt


def test_with_no_tools_a_call_is_not_run_and_is_no_success(project, fake):
    fake.respond = lambda seen: Reply(calls=[("shell", {"command": "touch x"})])
    assert project.run('work [prompt="Work"]; start -> work -> done', no_tools=True).status == "failed"
    assert len(fake.requests) == 1 and not (project.workdir / "x").exists()

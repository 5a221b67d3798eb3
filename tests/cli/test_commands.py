"""What the command prints, where it prints it, and how it exits."""

import contextlib
import os
import pty
import shlex
import termios

import pytest

from tests.support.project import finish, wait_until

ECHO = 'say [shape=parallelogram, tool_command="echo $word $goal"]; start -> say -> done'
WAIT = """
    wait_for_the_signal_to_go [shape=parallelogram, tool_command="touch began; until [ -e go ]; do sleep 0.02; done"]
    start -> wait_for_the_signal_to_go -> done
"""


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_a_pause_prints_a_command_that_continues_the_run_with_its_options(project):
    logs = project.folder / "logs"
    options = ["--run-id", "mine", "--var", "word=a=b", "--goal", "a goal", "--logs-dir", logs, "--max-steps", "1"]
    paused = project.cli("run", project.pipeline(ECHO), *options, "--json")
    assert (paused.code, paused.json["status"]) == (3, "paused")
    assert paused.json["next_command"] in paused.err

    done = project.cli(*shlex.split(paused.json["next_command"])[1:], "--json")
    expected = {"id": "mine", "status": "completed", "unresolved": [], "cost_usd": 0, "error": None}
    assert done.code == 0
    assert {key: done.json[key] for key in expected} == expected
    assert done.json["completed_nodes"] == ["start", "say", "done"]
    assert done.json["context"]["say.output"].strip() == "a=b a goal"
    assert (logs / "say/status.json").exists()


def test_a_closed_stderr_changes_neither_the_result_nor_the_exit_code(project, unread_pipe):
    done = project.start("run", project.pipeline(ECHO), stderr=unread_pipe)
    assert done.communicate()[0].startswith("COMPLETED")
    assert done.returncode == 0
    refused = project.start("run", "missing.dot", stderr=unread_pipe)
    assert refused.communicate()[0] == ""
    assert refused.returncode == 2


def test_a_closed_stdout_does_not_make_a_pause_look_like_a_failure(project, unread_pipe):
    paused = project.start("run", project.pipeline(ECHO), "--max-steps", "1", stdout=unread_pipe)
    assert "Error" not in paused.communicate()[1]
    assert paused.returncode == 3


def test_a_second_run_in_a_workdir_is_refused(project):
    first = project.start("run", project.pipeline(WAIT), "--run-id", "first")
    wait_until((project.workdir / "began").exists)
    second = project.cli("run", project.pipeline(ECHO, "other.dot"), "--json")
    project.write("go", "")
    assert (second.code, second.out) == (2, "")
    assert "first" in second.err and "--worktree" in second.err
    assert finish(first).code == 0


def test_escape_codes_from_a_model_are_dropped_whole(project, fake):
    fake.queue("one \x1b]0;title\x07two \x1b[2J\x1b[?25lthree")
    done = project.cli("run", project.pipeline('a [prompt="Go"]; start -> a -> done'), "-v")
    assert done.code == 0, done
    assert "one two three" in done.err
    assert "\x1b" not in done.err + done.out


def test_a_narrow_terminal_shows_the_running_command_live_and_a_summary_that_fits(project, monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("NO_COLOR", "1")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 48))
    process = project.start("run", project.pipeline(WAIT), stdout=terminal, stderr=terminal, env=dict(os.environ))
    os.close(terminal)
    os.set_blocking(screen, False)
    seen = bytearray()

    def shows(text):
        with contextlib.suppress(OSError):
            seen.extend(os.read(screen, 65536))
        return text.encode() in seen

    try:
        wait_until(lambda: shows("touch began") and shows("step 2 · $0.00 of $50.00"))
        project.write("go", "")
        wait_until(lambda: shows("Next"))
        assert process.wait(30) == 0
    finally:
        os.close(screen)
    text = seen.decode(errors="replace")
    assert "Path       start → wait_for_the_signal_to_go →\r\n           done" in text
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l"), "the cursor is left hidden"
    assert "\x1b[32m" not in text and "36m" not in text

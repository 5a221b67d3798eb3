"""Answering a gate: on a terminal, through a pipe, and with `attractor answer`."""

import os
import pty
import select
import subprocess

import pytest

import attractor
from tests.support.project import finish

REVIEW = """node [shape=parallelogram, tool_command=true]; work [tool_command="seq -s ' ' 300 | tee new.txt"]
    gate [shape=hexagon, label="Ship it?"]; start -> work -> gate; ship -> done; fix -> done
    gate -> ship [label="[A] Approve"]; gate -> fix [label="[F] Fix"]; gate -> done [label="[Q] Abort"]"""
TWO = """fork [shape=component]; join [shape=tripleoctagon]; start -> fork; join -> done
    left [shape=hexagon]; right [shape=hexagon]; fork -> left -> join; fork -> right -> join"""


class Terminal:
    def __init__(self):
        self.near, self.far = pty.openpty()

    def read_to(self, text):
        shown = b""
        while text.encode() not in shown:
            assert select.select([self.near], [], [], 30)[0], shown
            shown += os.read(self.near, 65536)
        return shown.decode(errors="replace")

    def type(self, text):
        os.write(self.near, text.encode())


@pytest.fixture
def terminal():
    yield (terminal := Terminal())
    os.close(terminal.near)
    os.close(terminal.far)


def start(project, terminal, body):
    return project.start("run", project.pipeline(body), "--json", "--run-id=r", stdin=terminal.far, stderr=terminal.far)


def ending(process):
    return process.communicate(timeout=30)[0]


def test_a_terminal_shows_the_work_ignores_earlier_typing_and_asks_again(project, terminal):
    project.commit()
    terminal.type("A\n")
    process = start(project, terminal, REVIEW)
    shown = terminal.read_to("\n> ")
    assert all(text in shown for text in (" 150 ", "299 300", "new.txt", "Ship it?", "[F] Fix"))
    terminal.type("eh\n")
    terminal.read_to("is not an answer")
    terminal.type("f: again\n")
    assert '"human.gate.text": "again"' in ending(process) and process.returncode == 0


def test_a_second_try_goes_to_the_same_question_and_a_live_run_takes_answers_from_elsewhere(project, terminal):
    process = start(project, terminal, TWO)
    terminal.read_to("\n> ")
    terminal.type("eh\n")
    assert "right  (q" not in terminal.read_to("\n> ")
    terminal.type("y: first\n")
    terminal.read_to("right  (q")
    assert project.cli("answer", "r", "y: second").code == 0
    report = ending(process)
    assert '"left.output": "first"' in report and '"right.output": "second"' in report


def test_a_question_that_nobody_would_see_pauses_the_run(project, terminal):
    assert finish(project.start("run", project.pipeline(REVIEW), stdin=terminal.far)).code == 3


def test_answers_are_piped_in_a_line_each(project):
    done = project.cli("run", project.pipeline(TWO), "--json", input="eh\ny: one\r\ny: two")
    assert (done.json["context"]["left.output"], done.json["context"]["right.output"]) == ("one", "two")


@pytest.mark.parametrize("sent", ["", "A"])
def test_a_pipe_that_falls_silent_pauses_the_run_even_in_the_middle_of_a_line(project, sent):
    process = project.start("run", project.pipeline(REVIEW), stdin=subprocess.PIPE)
    process.stdin.write(sent)
    process.stdin.flush()
    assert process.wait(30) == 3
    finish(process)


def test_a_run_with_no_input_pauses_and_only_a_good_answer_carries_it_on(project):
    paused = project.cli("run", project.pipeline(REVIEW), "--run-id=r")
    assert paused.code == 3 and "attractor answer r CHOICE" in paused.out and "[A] Approve" in paused.out
    bad = project.cli("answer", "r", "a lot is wrong")
    assert bad.code == 2 and "[F] Fix" in bad.err
    done = project.cli("answer", "r", "approve", "--json")
    assert (done.code, done.json["completed_nodes"]) == (0, ["start", "work", "gate", "ship", "done"])
    with pytest.raises(attractor.AttractorError, match="no open question"):
        attractor.answer("r", "A")


def test_one_of_several_questions_is_named_by_its_id_or_its_stage(project):
    report = project.run(TWO)
    with pytest.raises(attractor.AttractorError, match="--question"):
        attractor.answer(report.id, "y")
    half = project.cli("answer", report.id, "y", "--question", "right", "--json")
    assert (half.code, [question["stage"] for question in half.json["questions"]]) == (3, ["left"])
    assert attractor.answer(report.id, "y", question=report.questions[0].id).status == "completed"

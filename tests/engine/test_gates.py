"""Human gates: what is asked, what counts as an answer, and who gives it."""

import asyncio
import threading
import time

import pytest

import attractor
from attractor import AutoApproveInterviewer, CallbackInterviewer, QueueInterviewer, RecordingInterviewer
from attractor.journal.inbox import Answer
from attractor.runs.home import Home

REVIEW = """gate [shape=hexagon, label="Ship it?"]; start -> work -> gate
    gate -> ship [label="[A] Approve"]; gate -> fix [label="[F] Fix"]; gate -> done [label="[R] Reject"]
    ship -> done; fix -> done;"""
FORKED = """fork [shape=component, max_parallel=1]; join [shape=tripleoctagon]; gate [shape=hexagon]
    start -> fork; fork -> gate -> after -> join; fork -> other -> join; join -> done;"""


def saying(*answers):
    return {"interviewer": QueueInterviewer(answers)}


async def silent(question):
    await asyncio.Event().wait()


SILENT = {"interviewer": CallbackInterviewer(silent)}


@pytest.mark.parametrize("answer", ["A", "a", " approve ", "[A] Approve", "1", "yes", "ship", "A: fine"])
def test_a_choice_is_named_by_its_key_label_number_or_stage(walk, answer):
    report = walk(REVIEW, saying(answer))
    assert report.completed_nodes[-2:] == ["ship", "done"]
    assert (report.context["human.gate.selected"], report.context["human.gate.label"]) == ("A", "Approve")


@pytest.mark.parametrize(
    "answer", ["", "a lot is wrong", "approve?", "don't approve", "yes and no", "app", "[F] Approve"]
)
def test_an_answer_that_matches_no_choice_is_asked_again(walk, answer):
    assert walk(REVIEW, saying(answer, "F")).completed_nodes[-2:] == ["fix", "done"]


def test_feedback_that_names_another_choice_is_only_feedback(walk):
    assert "fix" in walk(REVIEW, saying("F - approve")).completed_nodes


@pytest.mark.parametrize("name", ["exit", "stop"])
def test_typing_exit_does_not_approve_the_way_to_a_stage_of_that_name(walk, name):
    body = f"digraph G {{ start [shape=Mdiamond]; {name} [shape=Msquare]; gate [shape=hexagon]; start -> gate -> {name}"
    assert walk(body + "}", saying(name)).status == "paused"
    assert walk(body + f"; gate [timeout=10ms, default_choice={name}] }}", SILENT).status == "completed"


def test_with_nobody_to_ask_the_run_pauses(walk):
    report = walk(REVIEW + "gate [default_choice=A, timeout=10ms]")
    assert (report.status, report.next_command) == ("paused", f"attractor answer {report.id} CHOICE")
    assert [option.label for option in report.questions[0].options] == ["Approve", "Fix", "Reject"]


def test_an_interviewer_that_never_makes_sense_or_that_raises_pauses_the_run(walk):
    for callback in (lambda question: "eh", lambda question: True, lambda question: 1 / 0):
        assert walk(REVIEW, {"interviewer": CallbackInterviewer(callback)}).status == "paused"


def test_a_timeout_takes_the_default_choice(walk):
    assert "fix" in walk(REVIEW + 'gate [timeout=10ms, "human.default_choice"=fix]', SILENT).completed_nodes


@pytest.mark.parametrize("default", ["", ", default_choice=nonsense"])
def test_a_timeout_with_no_usable_default_pauses(walk, default):
    assert walk(REVIEW + f"gate [timeout=10ms{default}]", SILENT).status == "paused"


def test_a_callback_that_blocks_does_not_outlast_the_timeout(walk):
    release, returned = threading.Event(), []
    blocked = CallbackInterviewer(lambda question: returned.append(release.wait(20)))
    report = walk(REVIEW + "gate [timeout=10ms, default_choice=F]", {"interviewer": blocked})
    assert "fix" in report.completed_nodes and not returned
    release.set()


def test_an_answer_in_the_inbox_beats_the_timeout(walk):
    async def posts(question):
        (home := Home()).store.post("r", Answer(question.id, "F"))
        home.close()
        await silent(question)

    options = {"interviewer": CallbackInterviewer(posts), "run_id": "r"}
    assert "fix" in walk(REVIEW + "gate [timeout=10ms, default_choice=A]", options).completed_nodes


def test_of_answers_left_for_a_run_that_could_not_go_on_the_newest_counts(project):
    handlers = {"mine": lambda step: None}
    run = project.run(REVIEW + "work [type=mine]; ship [type=mine]; fix [type=mine]", handlers=handlers).id
    with pytest.raises(attractor.AttractorError):
        attractor.answer(run, "Approve")
    assert attractor.answer(run, "Reject", handlers=handlers).status == "cancelled"


@pytest.mark.parametrize("fidelity", ["compact", "truncate", "full"])
def test_feedback_reaches_the_next_stage(project, fake, fidelity):
    report = project.run(REVIEW + f"fix [fidelity={fidelity}]", **saying("Fix: mind the $goal: twice"))
    assert report.context["human.gate.text"] == "mind the $goal: twice"
    assert "mind the $goal: twice" in fake.requests[-1].prompt


def test_a_secret_in_an_answer_is_redacted(project, fake):
    report = project.run(REVIEW, **saying(f"F: use {fake.env['ANTHROPIC_API_KEY']}"))
    assert report.status == "completed" and fake.env["ANTHROPIC_API_KEY"] not in repr(report)


def test_the_person_sees_the_last_output_and_the_files_changed(project, fake):
    project.commit()
    recorder = RecordingInterviewer(QueueInterviewer(["eh", "R"]))
    project.run(REVIEW + 'work [shape=parallelogram, tool_command="echo hello | tee new.txt"]', interviewer=recorder)
    assert [answer for _, answer in recorder.recordings] == ["eh", "R"]
    question = recorder.recordings[0][0]
    assert (question.text, question.last_output, question.files_changed) == ("Ship it?", "hello", ["new.txt"])


@pytest.mark.parametrize("label", ["Reject", "Abort", "Cancel"])
def test_a_refusal_that_leads_straight_to_an_exit_cancels_the_run(walk, label):
    report = walk(REVIEW.replace("Reject", label), saying("R: not now"))
    assert report.status == "cancelled" and "not now" in report.error


@pytest.mark.parametrize(("answer", "stage"), [("y", "ship"), ("Yes", "ship"), ("n", "fix"), ("no, too slow", "fix")])
@pytest.mark.parametrize(
    "edges",
    [
        'gate -> fix [label="No"]; gate -> ship [label="Yes"]',
        'gate -> fix [condition="outcome=fail"]; gate -> ship [condition="outcome=success"]',
        'd [shape=diamond]; gate -> d; d -> fix [condition="outcome=fail"]; d -> ship [condition="outcome=success"]',
    ],
)
def test_a_yes_or_no_question_takes_the_matching_way(walk, edges, answer, stage):
    body = f"gate [shape=hexagon, mode=yes_no]; start -> gate; {edges}; ship -> done; fix -> done"
    assert walk(body, saying(answer)).completed_nodes[-2] == stage


def test_a_confirmation_goes_on_only_after_yes(walk):
    body = "gate [shape=hexagon]; start -> gate -> ship -> done"
    assert walk(body).questions[0].type == "confirmation"
    assert walk(body, saying("y")).status == "completed"
    refused = walk(body, saying("n"))
    assert refused.status == "cancelled" and "ship" not in refused.completed_nodes


def test_a_freeform_answer_is_a_value(project, fake):
    body = 'gate [shape=hexagon, mode=freeform]; a [prompt="Name it $gate.output"]; start -> gate -> a -> done'
    assert project.run(body, **saying(" ", "Ada: the first")).status == "completed"
    assert fake.requests[0].prompt.startswith("Name it Ada: the first")


def test_free_text_does_not_take_a_labelled_edge_by_chance(walk):
    assert walk(REVIEW + "gate [mode=freeform]", saying("this is terrible")).status == "paused"


def test_auto_approve_takes_the_default_else_an_affirmative_choice_else_the_first(walk):
    body = "gate [shape=hexagon]; start -> gate; gate -> a [label=Left]; gate -> b [label=%s]; a -> done; b -> done;"
    auto = {"auto_approve": True}
    assert "a" in walk(body % "Approve" + "gate [default_choice=Left]", auto).completed_nodes
    assert "b" in walk(body % "Approve", auto).completed_nodes
    assert "a" in walk(body % "Right", {"interviewer": AutoApproveInterviewer()}).completed_nodes


@pytest.mark.parametrize("gate", ["", "gate [default_choice=A]", "gate [mode=yes_no]", "gate [mode=freeform]"])
def test_auto_approve_never_approves_an_arriving_failure(walk, gate):
    report = walk(REVIEW + gate, {"auto_approve": True}, work="fail")
    assert report.status == "paused" and report.questions[0].failure


def test_a_question_blocks_only_its_lane_and_the_run_pauses_once_none_can_move(walk):
    report = walk(FORKED)
    assert report.status == "paused" and "other" in report.completed_nodes and "after" not in report.completed_nodes


@pytest.mark.parametrize("nested", [False, True])
def test_a_lane_gives_up_its_slot_while_a_person_thinks_and_then_waits_for_one(project, nested):
    began, events = asyncio.Event(), []

    async def person(question):
        await asyncio.wait_for(began.wait(), 5)
        return "y"

    async def work(step):
        events.append(f"{step.stage.id} began")
        began.set()
        await asyncio.sleep(0.05)
        events.append(f"{step.stage.id} ended")

    inner = "fork -> f -> gate -> after -> j -> join; f [shape=component]; j [shape=tripleoctagon]"
    body = FORKED.replace("fork -> gate -> after -> join", inner) if nested else FORKED
    report = project.run(body, handlers={"llm": work}, interviewer=CallbackInterviewer(person))
    assert report.status == "completed", report.error
    assert nested or events == ["other began", "other ended", "after began", "after ended"]


def test_a_question_on_a_discarded_branch_is_withdrawn(walk):
    report = walk(FORKED + "fork [max_parallel=2, join_policy=first_success]", SILENT)
    assert (report.status, report.questions) == ("completed", [])


def test_a_limit_ends_the_wait_for_a_person_and_lets_work_in_flight_finish(project):
    body = FORKED.replace("other -> join", "other -> more -> join; fork -> slow -> join") + "fork [max_parallel=3]"
    body += '; slow [shape=parallelogram, tool_command="sleep 0.1"]'
    report = project.run(body, handlers={"llm": lambda step: asyncio.sleep(0.02)}, max_steps=5, **SILENT)
    assert report.status == "paused" and "step limit" in report.error and len(report.questions) == 1
    assert "slow" in report.completed_nodes and "more" not in report.completed_nodes


def test_paused_time_counts_toward_no_timeout(walk, monkeypatch):
    report, now = walk(FORKED + "fork [timeout=1h]"), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 7200)
    assert attractor.answer(report.id, "y", handlers={"llm": lambda step: None}).status == "completed"

"""`for_each` runs one branch for each item of a list."""

import json

import pytest

import attractor
from attractor import Outcome

EACH = """fork [shape=component, for_each="items"]; join [shape=tripleoctagon]
    start -> fork -> work -> join -> done;"""
LOG = """work [shape=parallelogram, tool_command="echo $item >> log; test $item != bad"];"""


def given(items):
    return {"variables": {"items": json.dumps(items)}}


def test_each_item_of_an_earlier_stages_list_gets_a_branch(project):
    project.write("list.json", json.dumps(["x", "$(touch pwned)", {"n": 1}]))
    body = EACH.replace("start -> fork", "start -> list -> fork")
    report = project.run(f"""{body} list [shape=parallelogram, tool_command="cat list.json", output_key=items]
        work [shape=parallelogram, tool_command="echo $item_index $item"]""")
    outputs = [result["output"] for result in report.context["parallel.results"]]
    assert outputs == ["0 x", "1 $(touch pwned)", '2 {"n":1}'] and not (project.workdir / "pwned").exists()


def test_an_empty_list_passes(project):
    report = project.run(EACH + LOG, **given([]))
    assert report.status == "completed" and "work" not in report.completed_nodes


@pytest.mark.parametrize("items", ["words", {"a": 1}, [0] * 10_001], ids=["text", "object", "too long"])
def test_what_is_not_a_usable_list_fails(project, items):
    report = project.run(EACH + LOG, **given(items))
    assert report.status == "failed" and "`items`" in report.error


def test_one_failed_item_fails_the_join_and_is_named(project):
    report = project.run(EACH + LOG, **given(["bad", "good"]))
    assert report.status == "failed" and "work#1" in report.error and report.context["work.outcome"] == "fail"


def test_a_gate_must_pass_for_every_item_and_is_never_run_without_one(project):
    body = EACH + LOG + "max_goal_gate_redirects=1; join [allow_partial=true]; work [goal_gate=true, retry_target=work]"
    report = project.run(body, **given(["bad", "good"]))
    assert report.status == "failed" and set(project.read("log").splitlines()) == {"bad", "good"}


def test_the_winning_item_is_the_one_that_is_published(project):
    def work(step):
        return Outcome(output=f"took {step.context['item']}", context_updates={"score": step.context["item"]})

    report = project.run(EACH + "join [merge=winner]", handlers={"llm": work}, **given([1, 9, 3]))
    assert report.context["work.output"] == report.context["join.output"] == "took 9"


def test_a_pause_among_items_repeats_none(project):
    paused = project.run(EACH + LOG, max_steps=5, **given(list("abcdef")))
    assert paused.status == "paused" and attractor.resume(paused.id, max_steps=99).status == "completed"
    assert sorted(project.read("log").split()) == list("abcdef")


def test_among_a_thousand_items_the_next_stage_hears_of_the_one_that_failed(project, fake):
    body = EACH.replace("join -> done", "join -> sum -> done") + "work [type=work]; join [allow_partial=true]"
    handlers = {"work": lambda step: Outcome("fail" if step.context["item"] == 500 else "success", output="x" * 99)}
    report = project.run(body, handlers=handlers, max_steps=2000, **given(list(range(1000))))
    assert report.status == "completed" and report.stages["work"].attempts == 1000
    assert "1 of 1,000 branches failed" in fake.requests[0].prompt and "`work#501`: fail" in fake.requests[0].prompt

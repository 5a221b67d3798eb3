"""Forks run their branches side by side, and a join tells the truth about them."""

import asyncio

import pytest

import attractor
from attractor import Outcome
from tests.support.fake import Reply, verdict


def forked(fork="", join="", more=""):
    return f"""fork [shape=component, {fork}]; join [shape=tripleoctagon, {join}]
        start -> fork; fork -> a -> join; fork -> b -> join; join -> after -> done; {more}"""


def outcomes(report):
    return {result["id"]: result["outcome"] for result in report.context["parallel.results"]}


def scored(score):
    return Outcome(context_updates={"score": score}, output=f"scored {score}")


async def hang(step):
    await asyncio.Event().wait()


def test_a_branch_has_many_stages_with_routes_and_retries_of_its_own(walk):
    body = """fork [shape=component]; join [shape=tripleoctagon]; b [max_retries=1]
        start -> fork; fork -> a -> check; check -> join [condition="outcome=success"]
        check -> a [condition="outcome=fail"]; fork -> b -> join -> done"""
    report = walk(body, check=["fail", "success"], b=["retry", "success"])
    assert report.status == "completed" and outcomes(report) == {"a": "success", "b": "success"}
    assert [report.stages[name].attempts for name in ("a", "check", "b", "join")] == [2, 2, 2, 1]


def test_a_failed_branch_fails_the_join(walk):
    report = walk(forked(), b=Outcome("fail", failure_reason="no luck"))
    assert report.status == "failed" and "branch b" in report.error and "no luck" in report.error
    assert "after" not in report.completed_nodes and "b" in report.unresolved


@pytest.mark.parametrize("place", ["fork", "join"])
@pytest.mark.parametrize("attribute", ["allow_partial=true", "merge=winner", "join_policy=first_success"])
def test_a_failed_branch_can_be_allowed_but_not_all_of_them(walk, place, attribute):
    report = walk(forked(**{place: attribute}), a="fail")
    assert report.status == "completed" and report.context["parallel.fan_in.best_id"] == "b"
    assert report.context["join.outcome"] == ("partial_success" if "partial" in attribute else "success")
    assert walk(forked(**{place: attribute}, more="fork -> join"), a="fail", b="fail").status == "failed"


@pytest.mark.parametrize(
    ("attribute", "status"),
    [("allow_partial=true", "failed"), ("merge=winner", "completed"), ("join_policy=first_success", "completed")],
)
def test_a_goal_gate_counts_on_every_branch_that_is_kept(walk, attribute, status):
    assert walk(forked(attribute, more="a [goal_gate=true]"), a="fail").status == status


def test_a_discarded_branch_takes_its_failed_gate_of_an_earlier_round_with_it(walk):
    body = forked("merge=winner", more='a [goal_gate=true]; join -> fork [condition="outcome=fail"]')
    assert walk(body, a="fail", b=["fail", "success"]).status == "completed"


def test_a_gate_in_a_branch_may_send_the_run_back_to_before_the_fork(walk):
    report = walk(forked(more="a [goal_gate=true, retry_target=fork]"), a=["fail", "success"])
    assert report.status == "completed" and report.stages["b"].attempts == 2


def test_a_gate_with_a_target_in_its_branch_sends_only_that_branch_round(walk):
    report = walk(forked(more="a [goal_gate=true, retry_target=a]"), a=["fail", "success"])
    assert report.status == "completed" and [report.stages[name].attempts for name in "ab"] == [2, 1]


def test_mending_a_gate_does_not_pass_over_another_failed_branch(walk):
    body = forked(more="max_goal_gate_redirects=1; a [goal_gate=true, retry_target=a]")
    assert walk(body, a=["fail", "success"], b="fail").status == "failed"
    assert walk(body, a=["fail", "fail", "success"], b="fail").status == "failed"


def test_a_retry_target_does_not_take_a_branch_past_its_join(walk):
    report = walk(forked(more="a [goal_gate=true, retry_target=join]"), a="fail")
    assert report.status == "failed" and "after" not in report.completed_nodes


def test_a_fork_with_no_matching_edge_fails(walk):
    report = walk("""fork [shape=component]; join [shape=tripleoctagon]; start -> fork
        fork -> a [condition="x=1"]; fork -> b [condition="x=2"]; a -> join; b -> join; join -> done""")
    assert report.status == "failed" and "x=1" in report.error


SHAPES = {
    "a plain stage": "fork -> a -> after; fork -> b -> after; after -> done",
    "an exit": "fork -> a -> done; fork -> b -> done",
    "another fork": """next [shape=component]; fork -> a -> next; fork -> b -> next
        next -> c -> join; next -> d -> join; join [shape=tripleoctagon]; join -> done""",
    "nested fan-ins": """inner [shape=component]; meet [shape=tripleoctagon]; join [shape=tripleoctagon]
        fork -> inner; inner -> a -> meet; inner -> b -> meet; meet -> join; fork -> c -> join -> done""",
    "a shared fan-in": """inner [shape=component]; join [shape=tripleoctagon]
        fork -> inner; inner -> a -> join; inner -> b -> join; fork -> c -> join -> done""",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_branches_join_once_wherever_they_meet(walk, shape):
    body = f"fork [shape=component]; start -> fork; {SHAPES[shape]}"
    report = walk(body, a="success", b=Outcome(output="from b"))
    assert report.status == "completed" and report.context["b.output"] == "from b"
    assert {tally.attempts for tally in report.stages.values()} == {1}
    assert walk(body, b="fail").status == "failed"


def test_the_policy_of_a_shared_fan_in_holds_for_the_inner_fork(walk):
    body = f"fork [shape=component]; start -> fork; {SHAPES['a shared fan-in']}; join [join_policy=first_success]"
    assert walk(body, a="fail", c="fail").status == "completed"


@pytest.mark.parametrize("limit", [1, 3])
def test_max_parallel_is_reached_and_not_passed(project, limit):
    live, counts, together = set(), [], asyncio.Barrier(limit)

    async def work(step):
        if step.stage.id != "after":
            live.add(step.stage.id)
            await together.wait()
            counts.append(len(live))
            live.remove(step.stage.id)

    body = forked(f"max_parallel={limit}, timeout=20s", more=";".join(f"fork -> {n} -> join" for n in "cdef"))
    assert project.run(body, handlers={"llm": work}).status == "completed" and max(counts) == limit


def test_first_success_stops_the_other_branches(project):
    handlers = {"llm": lambda step: None, "hang": hang}
    report = project.run(forked("join_policy=first_success", more="a [type=hang]"), handlers=handlers)
    assert report.status == "completed" and outcomes(report) == {"a": "skipped", "b": "success"}


@pytest.mark.parametrize(
    ("a", "b", "best"), [("partial_success", "success", "b"), (scored(2), scored(10), "b"), ("success", "success", "a")]
)
def test_the_best_branch_is_by_outcome_then_score_then_name(walk, a, b, best):
    report = walk(forked(), a=a, b=b)
    assert report.context["parallel.fan_in.best_id"] == best and "score" not in report.context


def test_a_fan_in_with_a_prompt_is_shown_each_branch_and_picks_the_winner(project, fake):
    fake.queue("Used a list.", "Used a heap.", verdict("success", label="b"))
    report = project.run(forked("max_parallel=1, merge=winner", 'prompt="Pick"'))
    assert report.status == "completed" and report.context["parallel.fan_in.best_id"] == "b"
    assert "Used a list." not in fake.requests[1].prompt
    assert "Used a list." in fake.requests[2].prompt and "Used a heap." in fake.requests[2].prompt


def test_a_judge_that_names_no_winner_fails(project, fake):
    assert project.run(forked("merge=winner", 'prompt="Pick"')).status == "failed"


def test_the_next_stage_is_told_each_branchs_result(project, fake):
    fake.queue("Used a list.")
    project.run(forked("allow_partial=true", more='b [shape=parallelogram, tool_command="echo broke >&2; exit 3"]'))
    assert all(text in fake.requests[-1].prompt for text in ("`a`: success", "Used a list.", "`b`: fail", "broke"))


@pytest.mark.parametrize(("outcome", "status"), [("success", "completed"), ("fail", "failed")])
def test_a_fan_in_reached_without_its_fork_passes_the_outcome_through(walk, outcome, status):
    assert walk("join [shape=tripleoctagon]; start -> a -> join -> after -> done", a=outcome).status == status


@pytest.mark.parametrize("limit", [2, 3, 4, 5])
def test_a_step_pause_among_branches_repeats_nothing(project, limit):
    tools = 'node [shape=parallelogram, tool_command="echo $ATTRACTOR_STAGE >> log"];'
    paused = project.run(tools + forked(more="fork -> c -> d -> join"), max_steps=limit)
    assert paused.status == "paused" and attractor.resume(paused.id, max_steps=99).status == "completed"
    assert sorted(project.read("log").split()) == ["a", "after", "b", "c", "d"]


def test_a_budget_pause_among_branches_repeats_nothing(project, fake):
    fake.respond = lambda seen: Reply("Done.", output_tokens=seen.max_tokens)
    paused = project.run(forked(), max_budget_usd=0.2)
    assert paused.status == "paused" and paused.cost_usd <= 0.2 and len(fake.requests) == 1
    assert attractor.resume(paused.id, max_budget_usd=5).status == "completed" and len(fake.requests) == 3


def test_a_forks_own_budget_covers_its_branches_and_fails_it(project, fake):
    fake.respond = lambda seen: Reply("Done.", output_tokens=seen.max_tokens)
    report = project.run(forked("max_budget_usd=0.2"))
    assert report.status == "failed" and "`fork`'s max_budget_usd" in report.error and report.cost_usd <= 0.2


@pytest.mark.parametrize(
    ("more", "error"), [("", "timeout"), ('join -> after [condition="outcome=fail"]', "goal gate")]
)
def test_a_forks_timeout_fails_it_and_its_gates_still_count(project, more, error):
    handlers = {"llm": lambda step: Outcome("fail" if step.stage.id == "a" else "success"), "hang": hang}
    body = forked("timeout=300ms", more=f"a [goal_gate=true]; b [type=hang]; {more}")
    report = project.run(body, handlers=handlers)
    assert report.status == "failed" and error in report.error

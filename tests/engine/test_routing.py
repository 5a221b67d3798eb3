"""Which way an outcome goes, and how a run ends."""

import pytest

from attractor import Outcome


def route(report):
    return " ".join(report.completed_nodes[1:])


@pytest.mark.parametrize(
    ("outcome", "taken"),
    [
        (Outcome(preferred_label="left", context_updates={"go": "yes"}), "sure"),
        (Outcome(preferred_label="left", suggested_next_ids=("hinted",)), "named"),
        (Outcome(suggested_next_ids=("hinted",)), "hinted"),
        (Outcome(), "heavy"),
    ],
)
def test_edges_are_chosen_by_condition_label_suggestion_weight_and_name(walk, outcome, taken):
    body = """start -> a; a -> sure [condition="context.go=yes"]; a -> named [label="[L] Left"]; a -> hinted
        a -> weighty [weight=2]; a -> heavy [weight=2]; a -> first; {sure named hinted heavy weighty first} -> done"""
    assert route(walk(body, a=outcome)) == f"a {taken} done"


@pytest.mark.parametrize("key", ["outcome", "a.outcome"])
def test_partial_success_counts_as_success_unless_a_sibling_names_it(walk, key):
    body = f'start -> a; a -> done [condition="{key}=success"]; a -> b [condition="{key}!=success"]; b -> done;'
    assert route(walk(body, a="partial_success")) == "a done"
    assert route(walk(body + f'a -> b [condition="{key}=partial_success"]', a="partial_success")) == "a b done"


def test_a_diamond_keeps_the_label_which_otherwise_lasts_one_hop(walk):
    body = 'start -> a -> b; b -> c [condition="preferred_label=Go"]; b -> done; c -> done;'
    assert route(walk(body + "b [shape=diamond]", a=Outcome(preferred_label="Go"))) == "a b c done"
    assert route(walk(body, a=Outcome(preferred_label="Go"))) == "a b done"


@pytest.mark.parametrize(
    ("body", "taken", "status"),
    [
        ("a -> b", "a", "failed"),
        ("a -> done; a -> b [weight=9]", "a done", "failed"),
        ('a -> b [condition="outcome=fail"]', "a b done", "completed"),
        ('a -> done [condition="outcome=success"]; a -> b', "a b done", "completed"),
        ('a -> done [condition="!(outcome=success) && context.x=1"]; a -> b', "a", "failed"),
        ('a -> b [label="Fix"]', "a", "failed"),
        ('a [on_fail="continue"]; a -> b', "a b done", "completed"),
        ("d [shape=diamond]; a -> d -> b", "a d", "failed"),
        ("d [shape=diamond]; a -> d [loop_restart=true]; d -> b", "a d", "failed"),
        ("a [retry_target=b, fallback_retry_target=c]; a -> c -> b", "a b done", "completed"),
        ("a [fallback_retry_target=b]; a -> c -> b", "a b done", "completed"),
        ("a [retry_target=b]; d [shape=diamond]; a -> d -> c -> b", "a d b done", "completed"),
        ("graph [retry_target=b]; a -> b", "a", "failed"),
    ],
)
def test_a_failure_goes_only_where_its_author_meant_it_to(walk, body, taken, status):
    report = walk(f"start -> a; b -> done; {body}", a="fail")
    assert (route(report), report.status) == (taken, status)


@pytest.mark.parametrize("word", ["retry", "rejected", "timed_out"])
def test_no_other_word_for_failure_slips_through_not_fail(walk, word):
    body = """start -> a; a -> ship [condition="outcome!=fail"]; a -> fix [condition="outcome=fail"]
        {ship fix} -> done"""
    assert route(walk(body, a=word)) == "a fix done"


def test_a_handlers_word_that_no_edge_knows_is_a_failure(walk):
    assert "`falied`" in walk("start -> a -> done", a="falied").error


def test_a_handler_that_raises_fails_its_stage(project):
    report = project.run('a [type="mine"]; start -> a -> done', handlers={"mine": lambda step: 1 / 0})
    assert report.status == "failed" and "ZeroDivisionError" in report.error


def test_no_matching_edge_fails_the_run_and_names_the_conditions(walk):
    report = walk('start -> a; a -> done [condition="context.size=big"]')
    assert report.status == "failed" and "context.size=big" in report.error


def test_a_dead_end_fails_the_run(walk):
    report = walk('b [prompt="B"]; start -> a -> b; a -> done [condition="outcome=fail"]')
    assert report.status == "failed" and "dead end" in report.error


@pytest.mark.parametrize(
    ("means", "arriving", "status"), [("fail", "success", "failed"), ("success", "fail", "completed")]
)
def test_an_exit_may_say_what_it_means(walk, means, arriving, status):
    body = f'other [shape=Msquare, outcome="{means}"]; start -> a -> other; a -> done [condition="context.x=1"]'
    assert walk(body, a=arriving).status == status

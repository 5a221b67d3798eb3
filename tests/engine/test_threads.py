"""Fidelity, threads and retry presets."""

import pytest

import attractor
from attractor.llm.retry import RetryPolicy

THREE = 'a [prompt="A"]; b [prompt="B"]; c [prompt="C"]; start -> a -> b; c -> done;'


def tasks(seen):
    return [prompt[0] for prompt in seen.prompts]


def test_each_fidelity_passes_on_more_than_the_one_before(project, fake):
    fake.respond = lambda seen: "word " * 4000
    for fidelity in ("truncate", "summary:low", "summary:medium", "summary:high", "compact"):
        project.run(f'default_fidelity="{fidelity}"; a [prompt=A]; b [prompt=B]; start -> a -> b -> done')
    counts = [seen.prompt.count("word") for seen in fake.requests[1::2]]
    assert counts == sorted(set(counts)) and counts[0] == 0


def test_a_thread_is_taken_up_again_and_hears_what_it_missed(project, fake):
    fake.queue("from a", "from b")
    project.run("node [fidelity=full];" + THREE + "b -> c; a [thread_id=x]; b [thread_id=y]; c [thread_id=x]")
    assert [tasks(seen) for seen in fake.requests] == [["A"], ["B"], ["A", "C"]]
    assert "from b" in fake.requests[2].prompt and "from a" not in fake.requests[2].prompt


def test_a_value_can_name_a_thread(project, fake):
    threads = 'b -> c; a [thread_id=x]; b [thread_id=y]; c [thread_id="${topic}"]'
    project.run("node [fidelity=full];" + THREE + threads, variables={"topic": "x"})
    assert [tasks(seen) for seen in fake.requests] == [["A"], ["B"], ["A", "C"]]


def test_an_edges_fidelity_beats_the_stages(project, fake):
    project.run("default_fidelity=full;" + THREE + "b -> c [fidelity=truncate]")
    assert tasks(fake.requests[1]) == ["A", "B"] and fake.requests[2].prompts == ["C"]


def test_a_subgraph_is_a_thread(project, fake):
    project.run('default_fidelity=full; subgraph cluster_x { label="Loop"; a; c }' + THREE + "b -> c")
    assert [tasks(seen) for seen in fake.requests] == [["A"], ["B"], ["A", "C"]]


def test_a_thread_outlives_a_pause(project, fake):
    report = project.run("default_fidelity=full;" + THREE + "gate [shape=hexagon]; b -> gate -> c")
    assert attractor.answer(report.id, "y: be brief").status == "completed"
    assert tasks(fake.requests[2]) == ["A", "B", "C"] and "be brief" in fake.requests[2].prompt


def test_loop_restart_ends_a_thread(project, fake):
    project.run("default_fidelity=full;" + THREE + "b -> c [loop_restart=true]")
    assert fake.requests[2].prompts == ["C"]


@pytest.mark.parametrize(
    ("preset", "delays"),
    [
        ("none", []),
        ("standard", [0.2, 0.4, 0.8, 1.6]),
        ("aggressive", [0.5, 1, 2, 4]),
        ("linear", [0.5, 0.5]),
        ("patient", [2, 6]),
    ],
)
def test_a_retry_preset_sets_the_attempts_and_the_waits(walk, monkeypatch, preset, delays):
    waits, backoff = [], RetryPolicy.backoff
    monkeypatch.setattr(RetryPolicy, "backoff", lambda policy, retries: waits.append(backoff(policy, retries)) or 0)
    assert walk(f"a [retry_policy={preset}]; start -> a -> done", a="fail").stages["a"].attempts == len(delays) + 1
    assert waits == pytest.approx(delays, rel=0.51)

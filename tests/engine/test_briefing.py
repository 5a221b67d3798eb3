"""What an LLM stage is told of the stages before it."""

PAIR = 'a [prompt="First"]; b [prompt="Second"]; start -> a -> b -> done;'


def test_fidelity_sets_how_much_of_the_last_response_is_passed_on(project, fake):
    fake.respond = lambda seen: "word " * 4000
    for fidelity in ("truncate", "summary:low", "compact"):
        project.run(PAIR + f'b [fidelity="{fidelity}"]')
    none, little, whole = (seen.prompt.count("word") for seen in fake.requests[1::2])
    assert none == 0 < little < whole == 4000


def test_a_failing_commands_tail_and_errors_are_passed_on(project, fake):
    project.run("""test [shape=parallelogram, tool_command="seq 50000; echo $((6 * 7)) broke >&2; exit 3"]
        fix [prompt="Fix"]; start -> test; test -> fix [condition="outcome=fail"]; fix -> done""")
    prompt = fake.requests[0].prompt
    assert "49999\n50000" in prompt and "42 broke" in prompt and "exited with 3" in prompt and len(prompt) < 40_000


def test_stages_on_one_thread_share_a_conversation_and_are_not_told_twice(project, fake):
    project.run("node [fidelity=full, thread_id=t];" + PAIR)
    assert fake.requests[1].prompts == ["First", "Second"]


def test_a_stage_that_a_gate_returns_to_is_told_why(project, fake):
    project.run("""max_goal_gate_redirects=1; work [prompt="Work"]; start -> work -> gate -> done
        gate [shape=parallelogram, tool_command="false", goal_gate=true, retry_target=work]""")
    assert "the goal gate `gate` did not pass" in fake.requests[1].prompt

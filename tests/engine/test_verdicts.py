"""How a model's verdict is asked for and read. Nothing unclear is a pass."""

import pytest

from tests.support.fake import Reply, call, verdict

PLAIN = 'work [prompt="Work"]; start -> work -> done'
GATE = 'work [prompt="Work", goal_gate=true]; start -> work -> done'
CHOICE = """
    work [prompt="Review"]; fix [shape=parallelogram, tool_command="true"]
    start -> work; work -> done [label="[A] Approve"]; work -> fix [label="Fix"]; fix -> done
"""


def test_a_stage_that_nothing_depends_on_is_not_asked_for_a_verdict(project, fake):
    assert project.run(PLAIN).status == "completed"
    assert [seen.prompt for seen in fake.requests] == ["Work"]


def test_invented_words_and_context_keys_behind_a_diamond_are_offered_with_the_same_tool(project, fake):
    fake.queue("Planned.", verdict("needs_dod", context={"size": "big"}))
    report = project.run("""
        plan [prompt="Plan"]; work [prompt="Work"]; check [shape=diamond]
        start -> plan -> work -> check; check -> done [condition="outcome=needs_dod && context.size=big"]
    """)
    assert report.status == "completed"
    assert "`needs_dod`" in fake.requests[1].prompt and "`size`" in fake.requests[1].prompt
    assert fake.requests[0].body["tools"] == fake.requests[1].body["tools"]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ('Fine.\n```json\n{"outcome": "success"}\n```', "completed"),
        ("**VERDICT:** PASS", "completed"),
        ("## Status: success", "completed"),
        ("OUTCOME: fail - two tests are red", "failed"),
        ("OUTCOME: success\nOn second thoughts:\nOUTCOME: fail", "failed"),
    ],
)
def test_a_verdict_is_read_from_the_reply(project, fake, text, status):
    fake.queue(text)
    assert project.run(GATE).status == status
    assert len(fake.requests) == 1


@pytest.mark.parametrize("text", ["Looks good!", "VERDICT: PASS/FAIL", "```\nOUTCOME: success\n```\nSo it printed."])
def test_with_no_clear_verdict_a_gate_is_asked_once_more_and_fails(project, fake, text):
    fake.respond = lambda seen: text
    report = project.run(GATE)
    assert report.status == "failed" and "no clear verdict" in report.error
    assert len(fake.requests) == 2


@pytest.mark.parametrize(
    "text",
    [
        "VERDICT: FAIL\nStatus: complete",
        "OUTCOME: FAIL because the tests are red",
        '{"outcome": "fail", "notes": ["one", "two"]}',
        '{"verdict": "fail", "status": "success"}',
    ],
)
def test_a_muddled_failure_is_no_pass_even_where_no_verdict_was_needed(project, fake, text):
    fake.queue(text, "Well.")
    assert project.run(PLAIN).status == "failed"
    assert len(fake.requests) == 2


@pytest.mark.parametrize("arguments", [{"outcome": "could not do it"}, {"outcome": "fail", "notes": ["red"]}])
def test_a_report_that_cannot_be_read_withdraws_the_pass_before_it(project, fake, arguments):
    fake.queue(call("report_outcome", outcome="success"), call("report_outcome", **arguments), "Sorry.")
    assert project.run(PLAIN).status == "failed"


def test_a_report_that_was_refused_can_be_mended(project, fake):
    fake.queue(call("report_outcome", outcome="splendid"), verdict("success"))
    assert project.run(GATE).status == "completed"


def test_the_second_answer_counts_and_the_first_reply_stays_the_output(project, fake):
    fake.queue("The findings.", verdict("success"))
    report = project.run(GATE)
    assert (report.status, report.context["work.output"]) == ("completed", "The findings.")


def test_auto_status_counts_silence_as_success(project, fake):
    assert project.run(GATE + "; work [auto_status=true]").status == "completed"


def test_the_tool_outranks_the_reply(project, fake):
    fake.queue(call("report_outcome", outcome="fail"), "OUTCOME: success")
    assert project.run(PLAIN).status == "failed"


def test_a_status_file_counts_only_if_written_in_this_visit(project, fake):
    fake.queue(call("write_file", file_path="status.json", content='{"outcome": "success"}'))
    assert project.run(GATE).status == "completed"
    assert project.run(GATE).status == "failed"


@pytest.mark.parametrize("stop", ["refusal", "length"])
def test_a_refusal_or_a_cut_off_reply_is_never_success(project, fake, stop):
    fake.queue(call("report_outcome", outcome="success"), Reply("OUTCOME: success", stop=stop))
    assert project.run(GATE + "; work [auto_status=true]").status == "failed"


def test_a_turn_limit_is_never_success(project, fake):
    fake.respond = lambda seen: call("glob", pattern="*")
    assert "max_turns" in project.run(PLAIN + "; work [max_turns=2]").error
    assert len(fake.requests) == 2


def test_a_last_line_that_is_a_label_picks_its_edge(project, fake):
    fake.queue("All is well.\n**Approve**")
    report = project.run(CHOICE)
    assert (report.status, report.completed_nodes) == ("completed", ["start", "work", "done"])


def test_a_success_that_names_no_label_is_not_taken_for_approval(project):
    assert project.run(CHOICE, script='[stage.work]\noutcome = "success"').status == "failed"


def test_a_label_for_failures_counts_as_a_failure_and_takes_its_edge(project):
    report = project.run(CHOICE, script='[stage.work]\nlabel = "Fix"')
    assert (report.completed_nodes, report.unresolved) == (["start", "work", "fix", "done"], ["work"])


def test_a_rejection_fails_a_gate_that_offered_no_labels(project):
    assert project.run(GATE, script='[stage.work]\nlabel = "Reject"').status == "failed"


def test_a_label_for_failures_is_only_a_label_where_the_edges_test_the_outcome(project):
    body = CHOICE + 'work -> done [condition="outcome=fail"]'
    report = project.run(body, script='[stage.work]\nlabel = "Fix"')
    assert "fix" in report.completed_nodes and report.unresolved == []


def test_a_diamond_with_a_prompt_picks_an_unlabelled_edge_by_its_target(project):
    body = 'pick [shape=diamond, prompt="Which?"]; fix [prompt="Fix"]; start -> pick -> done; pick -> fix -> done'
    report = project.run(body, script='[stage.pick]\nlabel = "fix"\n[default]')
    assert report.completed_nodes == ["start", "pick", "fix", "done"]


def test_a_model_cannot_forge_the_engines_values(project):
    report = project.run(PLAIN, script='[stage.work]\ncontext = { "tool.exit_code" = 0, size = 3 }')
    assert report.context["size"] == 3 and "tool.exit_code" not in report.context


def test_a_tool_stage_with_no_command_goes_to_the_agent_for_a_verdict(project, fake):
    report = project.run('check [shape=parallelogram, label="touch prose"]; start -> check -> done')
    assert report.status == "failed" and "touch prose" in fake.requests[0].prompt
    assert not (project.workdir / "prose").exists()


def test_a_muddled_failure_in_a_status_file_is_no_pass(project, fake):
    muddled = '{"outcome": "fail", "notes": ["red"]}'
    fake.queue(call("write_file", file_path="status.json", content=muddled))
    assert project.run(PLAIN).status == "failed"
    body = 'a [shape=parallelogram, tool_command="cp status.json $stage.status_file"]; start -> a -> done'
    assert "no clear outcome" in project.run(body).error


@pytest.mark.parametrize(
    ("second", "status"),
    [
        ([*verdict("success"), *verdict("success")], "failed"),
        (verdict("fail"), "failed"),
        ([*verdict("success"), *verdict("success", context={"approved": "yes"})], "completed"),
    ],
)
def test_an_approval_from_an_earlier_visit_does_not_stand_for_this_one(project, fake, second, status):
    fake.queue(verdict("success", context={"approved": "yes"}), second)
    report = project.run("""
        review [prompt="Review"]; test [shape=parallelogram, tool_command="test -e mended || ! touch mended"]
        start -> review; review -> test [condition="context.approved=yes"]
        test -> done [condition="outcome=success"]; test -> review [condition="outcome=fail"]
    """)
    assert (report.status, fake.replies) == (status, [])


@pytest.mark.parametrize(
    "check",
    [
        'shape=parallelogram, parse_json=true, tool_command="test ! -e mended && cat result.json"',
        'prompt="Check", output_schema="@schema.json"',
        'shape=house, child_graph="child.dot"',
        'shape=house, child_graph="child.dot", outputs=passed',
    ],
)
def test_a_check_that_breaks_does_not_pass_by_its_earlier_data(project, fake, check):
    project.write("result.json", result := '{"passed": true}')
    (project.folder / "schema.json").write_text('{"properties": {"passed": {}}, "required": ["passed"]}')
    project.pipeline('start -> ask -> done; ask [prompt="Check", output_schema="@schema.json"]', "child.dot")
    fake.queue(result, Reply("No.", stop="refusal"))
    report = project.run(f"""
        check [{check}]; test [shape=parallelogram, tool_command="test -e mended || ! touch mended"]
        start -> check; check -> test [condition="passed=true"]
        test -> done [condition="outcome=success"]; test -> check [condition="outcome=fail"]
    """)
    assert (report.status, report.completed_nodes.count("test")) == ("failed", 1)


def test_a_report_that_is_nested_too_deep_is_no_verdict(project, fake):
    deep = '{"outcome": "success", "context": {"a": ' + "[" * 300 + "]" * 300 + "}}"
    fake.queue(Reply(calls=[("report_outcome", deep)]))
    assert "no clear verdict" in project.run(GATE).error

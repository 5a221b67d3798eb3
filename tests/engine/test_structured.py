"""The values that stages publish: their usual results, data checked by a schema, and declared inputs."""

import json
from pathlib import Path

import pytest

import attractor
from tests.support.fake import verdict

SCHEMA = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}
SCORED = """rate [output_schema="@schema.json"]; good [prompt="Got $score and ${rate.score}"]; start -> rate
    rate -> good [condition="score >= 8"]; rate -> done [condition="rate.score < 8"]; good -> done;"""


@pytest.fixture(autouse=True)
def schema(project):
    (project.folder / "schema.json").write_text(json.dumps(SCHEMA))


def tool(command, more=""):
    return f"rate [shape=parallelogram, tool_command={json.dumps(command)}{more}];"


def test_checked_fields_are_read_by_conditions_and_prompts(project, fake):
    fake.queue('Here:\n```json\n{"score": 9}\n```')
    assert project.run(SCORED).status == "completed"
    assert '"required"' in fake.requests[0].prompt and fake.requests[1].prompt.startswith("Got 9 and 9")


def test_a_model_whose_data_does_not_fit_is_asked_once_more(project, fake):
    fake.queue('{"score": "high"}', '{"score": 3}')
    assert project.run(SCORED).completed_nodes == ["start", "rate", "done"]
    assert "does not fit" in fake.requests[1].prompt
    fake.queue("Nine.", "Nine, I said.")
    report = project.run(SCORED)
    assert report.status == "failed" and "schema" in report.error


def test_the_data_may_come_with_a_verdict(project, fake):
    fake.queue(verdict("success", context={"score": 9}))
    assert "good" in project.run(SCORED + "rate [goal_gate=true]").completed_nodes


def test_data_is_no_verdict_for_a_goal_gate(project, fake):
    fake.queue('{"score": 9}', '{"score": 9}')
    assert project.run(SCORED + "rate [goal_gate=true]").status == "failed"


@pytest.mark.parametrize(("output", "status"), [('{"score": 9}', "completed"), ("{}", "failed"), ("9", "failed")])
def test_a_commands_output_is_checked_by_its_schema(project, fake, output, status):
    assert project.run(SCORED + tool(f"echo working; echo '{output}'")).status == status


def test_parse_json_publishes_fields_but_not_the_engines_own(project):
    data = {"files": ["a"], "outcome": "x", "rate.exit_code": 7, "goal": "other"}
    body = "goal=Mine; start -> rate -> done;" + tool(f"echo '{json.dumps(data)}'", ", parse_json=true")
    values = project.run(body).context
    assert values["files"] == values["rate.files"] == ["a"]
    assert (values["rate.outcome"], values["rate.exit_code"], values["graph.goal"]) == ("success", 0, "Mine")


def test_tool_env_hands_values_to_a_command(project):
    body = "start -> rate -> done;" + tool("printenv my_name unset", ', tool_env="my.name, unset"')
    assert project.run(body, variables={"my.name": "$(touch x)"}).context["tool.output"] == "$(touch x)"


def test_a_stage_publishes_its_results_and_its_output_key(project, fake):
    fake.queue("A plan.")
    body = "plan [output_key=draft]; start -> plan -> rate -> done;" + tool("echo $draft")
    values = project.run(body).context
    assert {values[name] for name in ("draft", "plan.output", "last_response", "rate.output", "tool.output")} == {
        "A plan."
    }
    assert (values["plan.outcome"], values["plan.label"], values["rate.exit_code"]) == ("success", "", 0)
    assert values["plan.cost_usd"] > 0


@pytest.mark.parametrize(("command", "stage"), [("sleep 9", "wait"), ("false", "mend")])
def test_failure_class_tells_a_timeout_from_a_failure(walk, command, stage):
    body = """start -> rate; rate -> done [condition="outcome=success"]; wait -> done; mend -> done
        rate -> wait [condition="failure_class=transient_infra"]; rate -> mend [condition="failure_class=deterministic"]
    """
    timeout = ", timeout=50ms" * (stage == "wait")
    assert walk(body + tool(command, timeout)).completed_nodes[-2] == stage


def test_a_large_value_goes_to_the_artifact_store_and_stays_readable(project):
    handlers = {"big": lambda step: "x" * 200_000, "size": lambda step: str(len(step.expand("$a.output")))}
    report = project.run("a [type=big]; b [type=size]; start -> a -> b -> done", handlers=handlers)
    assert json.loads(Path(report.context["a.output"]["artifact"]).read_text()) == "x" * 200_000
    assert report.context["b.output"] == "200000"
    assert Path(report.folder, "checkpoint.json").stat().st_size < 5000


def test_declared_inputs_have_defaults_or_must_be_given(project):
    body = 'inputs="name, size=3"; start -> rate -> done;' + tool("echo $name $size")
    with pytest.raises(attractor.AttractorError, match="needs name"):
        project.run(body)
    assert (
        project.cli("run", project.pipeline(body), "--var", "name=a=b", "--json").json["context"]["rate.output"]
        == "a=b 3"
    )

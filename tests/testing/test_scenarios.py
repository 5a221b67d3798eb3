"""Scenarios run on the real walker, touch nothing, and fail closed."""

import tomllib
from xml.etree import ElementTree

import pytest

from attractor.testing import Expect, Scenario, run_scenario, run_suite
from tests.support.needs import ROOT

LOOP = """
build [prompt="Build $goal", max_visits=5]
test [shape=parallelogram, tool_command="touch ran"]
ship [shape=house]
start -> build -> test
test -> ship [condition="outcome=success"]
test -> build [condition="outcome=fail"]
ship -> done [label="Ship"]
ship -> build [label="Revise"]
"""
HAPPY = 'default = {}\nstage.ship.answer = "Ship"\n'


def outcome(project, text, body=LOOP):
    return run_scenario(tomllib.loads(text) | {"pipeline": project.pipeline(body)})


def beside(project, text, body=LOOP):
    project.pipeline(body)
    (file := project.folder / "pipeline.test.toml").write_text(text)
    return file


def test_every_shipped_pipeline_has_scenarios_that_take_all_its_edges():
    folders = ROOT / "examples", ROOT / "src"
    suite = run_suite(*folders)
    for result in suite.results:
        result.check()
    assert suite.coverage == 100
    tested = {pipeline.source.name for pipeline, _, _ in suite.edges()}
    assert tested == {str(file) for folder in folders for file in folder.rglob("*.dot")}


def test_it_runs_no_command_or_hook_and_leaves_no_run(project, tmp_path):
    (config := tmp_path / "home/.config/attractor/config.toml").parent.mkdir(parents=True)
    config.write_text(f'on_stop = "touch {tmp_path}/hooked"')
    beside(project, HAPPY)
    done = project.cli("test", project.folder / "pipeline.dot")
    assert (done.code, done.out.splitlines()[-2:]) == (0, ["Edge coverage: 4 of 6 (66%)", "1 passed, 0 failed"])
    assert [path.name for path in tmp_path.rglob("*") if path.name in ("ran", "hooked", "runs.db")] == []


def test_a_failure_says_where_the_paths_part_and_why(project):
    path = 'expect.path = ["start", "build", "test", "ship", "done"]\nname = "<one>\\u001b"\n'
    file = beside(project, HAPPY + path + "stage.test = [{ exit_code = 1 }, {}]\n[[scenario]]")
    done = project.cli("test", file, "--junit", "new/junit.xml")
    assert done.code == 1 and done.out.endswith("1 passed, 1 failed\n")
    assert "to go to `ship`, but went to `build`: `test` gave `fail`, and `outcome=fail` holds" in done.out
    assert "expected path: start -> build -> test -> ship" in done.out
    assert "actual path:   start -> build -> test -> build" in done.out
    report = ElementTree.parse(project.workdir / "new/junit.xml").getroot()
    assert (report.get("tests"), len(report.findall("testcase/failure"))) == ("2", 1)


def test_too_little_coverage_and_no_scenarios_are_no_pass(project):
    assert project.cli("test").code == 2
    done = project.cli("test", beside(project, HAPPY), "--fail-under", 100)
    assert done.code == 1 and "test -> build [outcome=fail]" in done.out


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (HAPPY + "stage.biuld = {}", "did you mean `build`"),
        (HAPPY + "expect.visits.biuld = 0", "no stage `biuld`"),
        (HAPPY + "expect.vists.build = 1", "unknown field `vists`"),
        (HAPPY + "stage.build.exit_code = 1", "`exit_code` means nothing"),
        (HAPPY + 'stage.build.outcome = "sucess"', "`outcome` must be"),
        (HAPPY + "stage.build = [{}, {}]", "scripted for 2 visits, but had 1"),
        (HAPPY + "stage.build = []", "length >= 1"),
        (HAPPY + 'stage."build@nowhere" = {}', "never used"),
        (HAPPY + 'stage.build.calls = [{ tool = "shell", command = "true" }]', "sets `workdir`"),
        (HAPPY + 'expect.context.nothing = ""', "not set"),
        (HAPPY + 'expect.prompt.build = "absent"', "no prompt of `build` holds"),
        (HAPPY + 'expect.error = "broke"', "the error was to hold"),
        ('default = {}\nexpect.status = "paused"', "`ship` needs an `answer`"),
        ('default = {}\nstage.ship.answer = "Maybe"', "not an answer"),
        ('expect.status = "paused"', "nothing is scripted"),
        (HAPPY + 'expect.context."test.exit_code" = false', "was to be False"),
        (HAPPY + "expect.prompt.build = []", "length >= 1"),
        (HAPPY + 'stage.test = [{ exit_code = 1, label = "x" }, {}]', "its `label` means nothing"),
        ('default = {}\nstage.ship = { answer = "Ship", hangs = true }', "its `answer` means nothing"),
        ('default = {}\nstage.ship.timed_out = true\nexpect.status = "paused"', "cannot time out"),
        ('default.outcome = "fail"\nstage.build = {}\nstage.ship.answer = "Ship"', "but is failed"),
        (HAPPY + 'stage.build.repyl = ""', "`repyl` - at `stage.build`"),
        (HAPPY + '[[scenario]]\nstage.test.exit_code = "1"', "at `stage.test.exit_code`"),
    ],
)
def test_a_slip_never_passes(project, text, complaint):
    (result,) = run_suite(beside(project, text)).results
    with pytest.raises(AssertionError, match=complaint):
        result.check()


def test_replies_are_read_for_verdicts_and_retries_do_not_wait(project):
    body = "review [goal_gate=true, retry_policy=patient, max_retries=6]; start -> review -> done"
    script = "stage.review = [" + '{ reply = "OUTCOME: fail" }, ' * 6 + '{ reply = "OUTCOME: success" }]'
    outcome(project, script + "\nexpect.visits.review = 7", body).check()
    outcome(project, 'default = {}\nexpect = { status = "failed", error = "no clear verdict" }', body).check()


def test_a_gate_can_time_out_or_be_left_waiting(project):
    body = "ask [shape=house, timeout=1h, human.default_choice=Go]; start -> ask; ask -> done [label=Go]"
    outcome(project, "stage.ask.timed_out = true", body).check()
    outcome(project, 'stage.ask.hangs = true\nexpect.status = "paused"', body).check()


def test_real_tools_work_in_a_copy(project):
    project.write("given", "one")
    body = 'write; check [shape=parallelogram, tool_command="cat given made"]; start -> write -> check -> done'
    script = f"""workdir = "{project.workdir}"
        stage.write.calls = [{{ tool = "write_file", file_path = "made", content = "two" }}]
        expect.context."check.output" = "onetwo"
    """
    outcome(project, script, body).check()
    assert [file.name for file in project.workdir.iterdir()] == ["given"]


@pytest.mark.parametrize("entry", ["deplyo", "deploy@nowhere"])
def test_a_slip_in_a_stages_name_does_not_run_its_real_command(project, entry):
    body = f'deploy [shape=parallelogram, tool_command="touch {project.folder}/ran"]; start -> deploy -> done'
    file = beside(project, f'workdir = "work"\nstage."{entry}" = {{}}\n[[scenario]]', body)
    assert [result.passed for result in run_suite(file).results] == [False, False]
    assert not (project.folder / "ran").exists()


def test_a_child_that_does_not_run_has_stages_all_the_same(project):
    project.pipeline("inner; start -> inner -> done", "child.dot")
    body = 'c [shape=house, child_graph="child.dot"]; start -> done; start -> c [condition="a=b"]; c -> done'
    outcome(project, 'expect.visits."c/inner" = 0', body).check()


def test_a_scenario_saved_on_windows_beside_a_gv_file(project):
    pipeline = project.pipeline("a; start -> a -> done", "other.gv")
    text = '\ufeffstage.a.reply = """x\r\ny"""\r\nexpect.context."a.output" = "x\\ny"\r\n'
    pipeline.with_suffix(".test.toml").write_bytes(text.encode())
    assert run_suite(pipeline).passed


def test_a_scenario_file_will_do_as_a_script(project):
    text = 'name = "one"\nstage.work.reply = "Scripted."\nexpect.status = "completed"\n[[scenario]]'
    assert project.run("work; start -> work -> done", text).context["work.output"] == "Scripted."


def test_a_scenario_can_be_built_in_python(project):
    file = project.pipeline("own [type=mine]; start -> own -> done")
    scenario = Scenario(pipeline=str(file), expect=Expect(context={"own.output": "hello"}))
    run_scenario(scenario, handlers={"mine": lambda step: "hello"}).check()

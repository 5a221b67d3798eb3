"""From an idea to closed tasks, on the plain file and on a double of Beads."""

import json
import shlex
import shutil
import subprocess

import pytest
from click.testing import CliRunner

import attractor
from attractor.cli import main
from attractor.workspace import sandbox
from tests.support import beads_double, needs, programs
from tests.support.fake import verdict
from tests.support.project import Finished

TEMPLATE = "templates/plan-to-execute.dot"
CHECK = "bash check.sh"
NAMES = ("add", "double", "quadruple")
CODE = ("echo $(($1 + $2))", "bash add.sh $1 $1", "bash double.sh $(bash double.sh $1)")
TESTS = ("[ $(bash add.sh 2 3) = 5 ]", "[ $(bash double.sh 4) = 8 ]", "[ $(bash quadruple.sh 3) = 12 ]")


def task(name, *after, title=None):
    described = {"title": title or f"Write {name}", "description": f"In {name}.sh", "acceptance": [f"{name} works"]}
    return {"id": name, "depends_on": after, **described}


def breakdown(*tasks, title="Arithmetic"):
    tasks = tasks or (task("quadruple", "double"), task("double", "add"), task("add"))
    return json.dumps({"title": title, "tasks": tasks})


def visit(stage, *commands, **fields):
    calls = ", ".join(f'{{ tool = "shell", command = {json.dumps(command)} }}' for command in commands)
    lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in fields.items())
    return f'[[stage."{stage}"]]\ncalls = [{calls}]\n{lines}'


def writes(number, code=None):
    name, code = NAMES[number], code or CODE[number]
    return f"echo {shlex.quote(code)} > {name}.sh; echo {shlex.quote(TESTS[number])} > test_{name}.sh"


def good_work(prefix=""):
    work = "".join(visit(f"{prefix}implement", writes(number)) for number in range(3))
    return work + visit(f"{prefix}review", outcome="success")


PLANS = visit("prd", reply="# Requirements\nStatus: draft\n\nSums.") + visit("spec", reply="# Specification\nScripts.")
PLANS += visit("split", reply=breakdown())


@pytest.fixture(autouse=True)
def repository(project, monkeypatch):
    project.write("check.sh", 'for test in test_*.sh; do bash "$test" || { echo "$test failed"; exit 1; }; done\n')
    project.write("spec.md", "# Specification\nThree scripts.\n")
    monkeypatch.chdir(project.workdir)


@pytest.fixture(params=["file", "beads"])
def tracker(request, project, monkeypatch):
    if request.param == "beads":
        beads_double.install(project, monkeypatch)
    return request.param


def cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return Finished(result.exit_code, result.stdout, result.stderr)


def tasks_of(project):
    if (project.workdir / ".beads").exists():
        issues = json.loads(project.read(beads_double.STORE))["issues"].values()
        return [issue for issue in issues if issue["issue_type"] == "task"]
    files = project.workdir.glob(".attractor/tasks/*.json")
    return [task for file in files for task in json.loads(file.read_text())["tasks"]]


def statuses(project):
    return [task["status"] for task in tasks_of(project)]


def decompose(project, *replies, options=()):
    script = project.script("".join(visit("split", reply=reply) for reply in replies or [breakdown()]))
    return cli("decompose", "spec.md", "--script", script, "--json", *options)


def scaffolded(project, *replies):
    epic = decompose(project, *replies).json["context"]["epic_id"]
    assert (done := cli("scaffold", epic, "--test-command", CHECK)).code == 0, done
    return f"pipelines/{epic}.dot"


def run_template(project, script=PLANS, **options):
    options = {"goal": "Do sums", "variables": {"test_command": CHECK}} | options
    return attractor.run(TEMPLATE, script=project.script(script), **options)


def test_one_sentence_becomes_three_closed_tasks_and_passing_tests(project, tracker):
    project.commit()
    report = run_template(project, PLANS + visit("execute/implement", writes(0, "echo 0")) + good_work("execute/"))
    assert "Sums." in report.questions[0].last_output
    report = attractor.answer(report.id, "A")
    assert (report.questions[0].stage, tasks_of(project)) == ("review_spec", [])
    report = attractor.answer(report.id, "A")
    assert (report.status, report.warnings) == ("completed", []), report.error
    assert [(task["title"], task["status"]) for task in tasks_of(project)] == [(f"Write {n}", "closed") for n in NAMES]
    assert report.completed_nodes.count("execute/implement") == 4
    assert len(list(project.workdir.glob("test_*.sh"))) == 3
    assert subprocess.run(CHECK, shell=True).returncode == 0
    assert project.read(".attractor/spec.md") == "# Specification\nScripts.\n"


def test_a_run_that_is_stopped_after_every_step_ends_the_same(project):
    report = run_template(project, PLANS + good_work("execute/"), auto_approve=True, max_steps=1)
    for steps in range(2, 60):
        if report.status == "paused":
            report = attractor.resume(report.id, max_steps=steps)
    assert report.status == "completed", report.error
    assert report.completed_nodes.count("execute/implement") == 3
    assert statuses(project) == ["closed"] * 3


def test_the_usage_examples_work_as_printed(project, fake):
    def typed(line, input=None):
        done = project.cli(*shlex.split(line)[1:], input=input) if input else cli(*shlex.split(line)[1:])
        assert done.code == 0, done
        return done.out

    project.write("Makefile", "test:\n\ttest -f spec.md\n")
    if not shutil.which("make"):
        needs.missing("make")
    project.write("pipeline.dot", 'digraph { start -> work -> end; work [prompt="Greet"] }')
    (project.workdir / "my-project").mkdir()
    fake.queue("Hello.")
    typed("attractor run pipeline.dot --workdir ./my-project")
    assert "ok" in typed("attractor validate pipeline.dot")
    assert "3 stages" in typed("attractor info pipeline.dot")
    assert "Greet" in typed("attractor run pipeline.dot --dry-run")

    fake.queue("# OAuth2", breakdown(task("login")), "Done.", verdict("success"))
    typed('attractor plan --prd --from-prompt "Add user authentication with OAuth2"')
    assert "Add user authentication with OAuth2" in fake.requests[-1].prompt
    typed("attractor plan --spec")
    assert project.read(".attractor/spec.md").startswith("# Specification: <name>")
    epic = typed("attractor decompose .attractor/spec.md").split()[-1]
    typed(f"attractor scaffold {epic}")
    typed(f"attractor run pipelines/{epic}.dot -w .")
    assert statuses(project) == ["closed"]

    fake.queue("# Logout", "# Logout spec", breakdown(task("logout")), "Done.", verdict("success"))
    asked = len(fake.requests)
    typed(f"attractor run {TEMPLATE} -w .", input="Add a logout button\nA\nA\n")
    assert "Add a logout button" in fake.requests[asked].prompt
    assert statuses(project) == ["closed"] * 2
    assert project.read(".attractor/prd.md") == "# OAuth2\n"


def test_the_template_is_clean_and_gives_way_to_a_file_of_its_name(project):
    assert attractor.validate(TEMPLATE) == []
    assert attractor.dry_run(TEMPLATE, goal="Sums").status == "completed"
    assert "review_spec" in cli("info", TEMPLATE).out
    project.write(TEMPLATE, "digraph Mine { start -> end }")
    assert cli("info", TEMPLATE).out.startswith("Mine")


def test_the_template_spends_nothing_without_a_goal_or_a_test_command(project):
    report = run_template(project, goal=None, auto_approve=True)
    assert (report.status, report.completed_nodes[-1]) == ("failed", "no_goal")
    report = run_template(project, variables={})
    assert "--var test_command" in report.error
    assert "prd" not in report.completed_nodes


def test_a_persons_feedback_and_edits_reach_the_model(project, fake):
    fake.queue("# One", "# Two", "# Spec")
    report = attractor.run(TEMPLATE, goal="Sums", variables={"test_command": CHECK})
    attractor.answer(report.id, "F: mention zero")
    project.write(".attractor/prd.md", "# Edited by hand")
    attractor.answer(report.id, "A")
    assert "mention zero" in fake.requests[1].prompt
    assert "Edited by hand" in fake.requests[2].prompt
    assert attractor.answer(report.id, "R").status == "cancelled"


def test_a_planning_model_cannot_change_files(project):
    script = project.script(visit("draft", "touch made", reply="# Requirements\nSums."))
    assert cli("plan", "--prd", "--from-prompt", "Sums", "--script", script).code == 0
    script = project.script(visit("split", "touch made", reply=breakdown()))
    assert cli("decompose", "spec.md", "--script", script, "--dry-run").code == 0
    assert not (project.workdir / "made").exists()


def test_plan_overwrites_only_by_force_and_shows_the_prd_to_the_specs_author(project, fake):
    project.write(".attractor/prd.md", "# Mine, at $5")
    assert "--force" in cli("plan", "--prd", "--from-prompt", "Sums").err
    assert cli("plan").code == 2
    fake.queue("I have written it.", "```markdown\n# Spec\n```")
    assert cli("plan", "--spec", "--from-prompt", "Sums", "-o", "../out/spec.md").code == 0
    assert "# Mine, at $5" in fake.requests[0].prompt
    assert project.read("../out/spec.md") == "# Spec\n"
    assert cli("plan", "--prd", "--force").code == 0
    assert "## Not goals" in project.read(".attractor/prd.md")


@pytest.mark.parametrize(
    ("tasks", "problem"),
    [([task("a", "b"), task("b", "a")], "cycle"), ([task("a", "z")], "no such task"), ([task("a")] * 2, "two tasks")],
)
def test_a_breakdown_that_cannot_be_done_creates_nothing(project, tasks, problem):
    done = decompose(project, breakdown(*tasks))
    assert (done.code, tasks_of(project)) == (1, [])
    assert problem in done.json["error"]
    assert decompose(project, breakdown(*tasks), breakdown()).code == 0


def test_claude_code_can_do_the_planning(project, fake, monkeypatch):
    programs.set_up(fake, monkeypatch)
    fake.queue(breakdown())
    done = cli("decompose", "spec.md", "--backend", "claude")
    assert (done.code, statuses(project)) == (0, ["open"] * 3), done


def test_a_dry_run_creates_nothing_and_a_second_decomposition_adds_nothing(project, tracker):
    assert "Write double (after add)" in decompose(project, options=["--dry-run"]).json["last_output"]
    assert tasks_of(project) == []
    decompose(project)
    assert "split" not in decompose(project, breakdown(task("other"))).json["completed_nodes"]
    assert len(tasks_of(project)) == 3


@pytest.mark.parametrize("changes", [1, 3, 4])
def test_decomposing_again_after_beads_fails_makes_no_duplicates(project, monkeypatch, changes):
    beads_double.install(project, monkeypatch)
    monkeypatch.setenv("BD_JSON_ENVELOPE", "1")
    project.write(beads_double.STORE, json.dumps({"issues": {}, "fail_after": changes}))
    assert "connection" in decompose(project).json["error"]
    assert decompose(project, breakdown(task("other"))).code == 0
    made = [(task["title"], len(task["dependencies"])) for task in tasks_of(project)]
    assert made == [("Write add", 1), ("Write double", 2), ("Write quadruple", 2)]


def test_a_project_that_uses_beads_needs_bd(project):
    (project.workdir / ".beads").mkdir()
    done = decompose(project)
    assert "`bd` is not on PATH" in done.json["error"]
    assert "split" not in done.json["completed_nodes"]


def test_a_models_words_stay_data(project, tracker):
    title = '--x" ]; $(touch pwned) `touch pwned` ${run.id} \\$a \' "<EPIC>" \\'
    file = scaffolded(project, breakdown(task("add", title=title), title=title))
    assert attractor.validate(file) == []
    report = attractor.run(file, script=project.script(good_work()))
    assert report.status == "completed", report.error
    assert title in report.goal
    assert title in report.context["close.output"]
    assert not (project.workdir / "pwned").exists()


@pytest.mark.parametrize(
    "script",
    [
        "".join(visit("implement", writes(0, f"echo {n}")) for n in range(3)) + visit("review", outcome="success"),
        visit("implement", writes(0)) + visit("review", outcome="fail"),
        visit("implement", writes(0)) + visit("review", outcome="partial_success"),
        visit("implement", writes(0))
        + visit("review", writes(0, "echo $RANDOM.") + "; date +%N > n", outcome="success"),
        visit("implement", writes(0), "perl -pi -e s/open/closed/ .attractor/tasks/*")
        + visit("review", outcome="fail"),
    ],
    ids=["tests fail", "review fails", "review half passes", "reviewer breaks it", "agent closes the tasks"],
)
def test_a_task_that_does_not_pass_stays_open_and_fails_the_run(project, script):
    report = attractor.run(scaffolded(project), script=project.script(script))
    assert report.status == "failed"
    assert "did not pass in 3 attempts" in report.error
    assert statuses(project) == ["open"] * 3


def test_a_run_that_is_stuck_leaves_no_task_that_the_agent_closed(project):
    script = project.script(visit("implement", "perl -pi -e s/open/closed/ .attractor/tasks/*"))
    report = attractor.run(scaffolded(project), script=script)
    assert (report.status, statuses(project)) == ("paused", ["open"] * 3)
    [path] = project.workdir.glob(".attractor/tasks/*.json")
    assert json.loads(path.read_text())["status"] == "open"


def test_tasks_left_blocked_fail_the_run(project):
    file = scaffolded(project)
    [path] = project.workdir.glob(".attractor/tasks/*.json")
    epic = json.loads(path.read_text())
    epic["tasks"][1]["status"] = "deferred"
    path.write_text(json.dumps(epic))
    report = attractor.run(file, script=project.script(good_work()))
    assert (report.status, statuses(project)) == ("failed", ["closed", "deferred", "open"])
    assert "left blocked" in report.error


def test_a_close_that_was_cut_short_is_safe_to_repeat(project, monkeypatch):
    beads_double.install(project, monkeypatch)
    file = scaffolded(project, breakdown(task("add")))
    project.write(beads_double.STORE, json.dumps(json.loads(project.read(beads_double.STORE)) | {"fail_after": 1}))
    report = attractor.run(file, script=project.script(good_work()))
    assert (report.status, report.current_node) == ("paused", "close")
    report = attractor.resume(report.id)
    assert (report.status, report.completed_nodes.count("implement")) == ("completed", 1)


def test_tasks_are_picked_and_closed_in_a_sandbox(project):
    try:
        sandbox.check(False)
    except attractor.AttractorError:
        needs.missing("bubblewrap")
    report = attractor.run(scaffolded(project), script=project.script(good_work()), sandbox=True)
    assert (report.status, statuses(project)) == ("completed", ["closed"] * 3)


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"Cargo.toml": ""}, "cargo test"),
        ({"tests/unit/test_a.py": "", "uv.lock": ""}, "uv run python -m pytest -q"),
        ({"package.json": '{"scripts": {"test": "vitest"}}', "yarn.lock": ""}, "yarn test"),
        ({"package.json": '{"scripts": {"test": "echo ok"}}', "go.mod": ""}, "go test ./..."),
    ],
)
def test_scaffold_finds_the_test_command(project, files, command):
    epic = decompose(project).json["context"]["epic_id"]
    for name, text in files.items():
        project.write(name, text)
    assert cli("scaffold", epic, "-o", "epic.dot").code == 0
    assert f'test_command = "{command}"' in project.read("epic.dot")


def test_scaffold_refuses_what_it_cannot_do_well(project):
    epic = decompose(project).json["context"]["epic_id"]
    assert "--test-command" in cli("scaffold", epic).err
    for command in ("true", " ", "pytest || true", "pytest | tail -5", "pytest; echo done", "echo a && exit 0"):
        assert "cannot fail" in cli("scaffold", epic, "--test-command", command).err
    assert epic in cli("scaffold", "nothing").err
    assert "not the id" in cli("scaffold", "../x").err
    assert cli("scaffold", epic, "--test-command", "pytest -k 'a; true' && echo ok").code == 0
    assert "--force" in cli("scaffold", epic, "--test-command", CHECK).err

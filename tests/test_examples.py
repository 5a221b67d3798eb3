"""The examples and the starters are clean, and run to their ends."""

import subprocess
import sys

import pytest

import attractor
from tests.support.fake import call
from tests.support.needs import ROOT

EXAMPLES = ROOT / "examples"
PIPELINES = sorted([*EXAMPLES.glob("*.dot"), *(ROOT / "src/attractor/runs/starter_files").glob("*.dot")])
each_pipeline = pytest.mark.parametrize("file", PIPELINES, ids=lambda file: file.name)
INPUTS = {"feature_factory": {"feature": "Add search"}, "build": {"task": "Add search"}, "approve": {"task": "Tidy"}}
SCRIPT = """
default = { outcome = "success" }
stage.pick = { label = "sliding_window" }
stage.survey = { reply = '{"files": ["a.py", "b.py"]}', context = { files = ["a.py", "b.py"] } }
"""


def run(project, file, script=SCRIPT):
    return attractor.run(
        file,
        workdir=project.workdir,
        script=project.script(script),
        variables=INPUTS.get(file.stem),
        auto_approve=True,
        handlers={"tool": lambda step: "ok"},
    )


def run_program(project, name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, cwd=project.workdir, capture_output=True, text=True)


@each_pipeline
def test_it_has_no_diagnostics(file):
    assert attractor.validate(file) == []


@each_pipeline
def test_it_completes_by_the_route_that_its_dry_run_shows(project, file):
    dry = attractor.dry_run(file, workdir=project.workdir)
    assert (dry.status, dry.warnings) == ("completed", [])
    report = run(project, file)
    assert report.status == "completed", report.error
    assert set(report.completed_nodes) == set(dry.completed_nodes)


def test_the_goal_gate_gives_up_after_three_returns(project):
    report = run(project, EXAMPLES / "conditional_goal_gate.dot", SCRIPT + 'stage.review = { outcome = "fail" }')
    assert (report.status, report.completed_nodes.count("implement")) == ("failed", 4)


def test_the_feature_factory_checks_again_after_a_review_is_answered(project):
    script = SCRIPT + 'stage.judge = [{ outcome = "fail" }, { outcome = "success" }]'
    report = run(project, EXAMPLES / "feature_factory.dot", script)
    judged = [name for name in report.completed_nodes if name in ("check", "judge", "fix")]
    assert (report.status, judged) == ("completed", ["check", "judge", "fix", "check", "judge"])


def test_the_local_model_example_talks_chat_completions(project, fake):
    fake.queue("The plan.", "def fibonacci(n): ...")
    done = run_program(project, "openai_compat_ollama.py", "qwen3", f"{fake.url}/v1")
    assert (done.returncode, done.stdout) == (0, "def fibonacci(n): ...\n"), done.stderr
    assert {(seen.protocol, seen.model) for seen in fake.requests} == {("compat", "qwen3")}


def test_the_end_to_end_example_runs_what_the_model_wrote(project, fake):
    code = "def is_prime(n):\n    return n > 1 and all(n % d for d in range(2, n))\n"
    fake.queue(call("write_file", file_path="primes.py", content=code), "Written.", "Passed.")
    done = run_program(project, "e2e_test.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "start -> write -> check -> done" in done.stdout


def test_the_readme_lists_every_example():
    readme = (EXAMPLES / "README.md").read_text()
    files = [*EXAMPLES.glob("*.dot"), *EXAMPLES.glob("*.py")]
    assert [file.name for file in files if f"({file.name})" not in readme] == []


def test_the_fix_tests_starter_runs_the_given_check_until_it_passes(project):
    script = project.script('stage.fix.calls = [{ tool = "write_file", file_path = "mended", content = "yes" }]')
    assert project.cli("init", "fix-tests").code == 0
    done = project.cli("run", "fix-tests.dot", "--var", "check=test -f mended", "--script", script, "--json")
    assert done.json["completed_nodes"] == ["start", "test", "fix", "test", "done"]

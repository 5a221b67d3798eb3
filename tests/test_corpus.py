"""Public pipelines, written for other runners. None of their commands is ever run."""

import csv

import pytest

import attractor
from attractor.runs.loading import Extensions
from tests.support.needs import corpus

PIPELINES = corpus("pipelines")
with (PIPELINES / "index.tsv").open() as index:
    NODE_COUNTS = {row["file"]: row["nodes"] for row in csv.DictReader(index, delimiter="\t")}
"""Empty for a file that Graphviz cannot read."""
FAILS = attractor.Outcome("fail", failure_reason="the command exited with 1", exit_code=1)


def test_they_load_with_graphvizs_stages_and_dry_run_to_an_exit(project):
    faults = {}
    for file, count in NODE_COUNTS.items():
        try:
            pipeline, _ = Extensions().loader().load(str(PIPELINES / file))
            assert count in ("", str(len(pipeline.stages))), file
            preview = attractor.dry_run(PIPELINES / file, workdir=project.workdir)
            if preview.status != "completed":
                faults[file] = preview.error
        except attractor.AttractorError as error:
            faults[file] = str(error)
    assert len(NODE_COUNTS) - len(faults) >= 124, faults


@pytest.fixture
def run(project):
    def run(file, script="", tools=None, answers=(), **options):
        """`tools` has each tool stage's results in order, and `answers` what people say at the gates."""
        results = {stage: iter(given) for stage, given in (tools or {}).items()}
        return attractor.run(
            PIPELINES / file,
            workdir=project.workdir,
            script=project.script(f"{script}\n[default]\noutcome = 'success'"),
            handlers={"tool": lambda step: next(results.get(step.stage.id, iter(())), None)},
            **({"interviewer": attractor.QueueInterviewer(list(answers))} if answers else {}),
            **options,
        )

    return run


def visits(stage, field, *values):
    return "".join(f"[[stage.'{stage}']]\n{field} = '{value}'\n" for value in values)


def route(report, status="completed"):
    assert report.status == status, report.error
    return " ".join(report.completed_nodes)


def test_invented_outcomes_pick_their_edges(run):
    script = (
        visits("FetchUpstreamSonnet", "outcome", "process", "process", "done")
        + visits("AnalyzePlanSonnet", "outcome", "skip", "port")
        + visits("TestValidate", "outcome", "yes")
    )
    assert route(run("danshapiro+kilroy/docs/strongdm/dot specs/semport.dot", script)) == (
        "Start FetchUpstreamSonnet AnalyzePlanSonnet FetchUpstreamSonnet AnalyzePlanSonnet FinalizePlanGPT "
        "ImplementPort TestValidate FinalizeAndUpdateLedger FetchUpstreamSonnet Exit"
    )


def test_a_label_on_the_last_line_picks_its_edge(run):
    script = (
        visits("pick_task", "reply", "MORE")
        + visits("verify", "reply", "FAIL", "PASS")
        + visits("check_remaining", "reply", "DONE")
    )
    assert route(run("citadelgrad+pascals-discrete-attractor/pipelines/attractor-5b8.dot", script)) == (
        "start pick_task investigate implement run_tests verify fixup verify close_task check_remaining done"
    )


def test_what_commands_print_picks_their_edges(run):
    tools = {
        "find_spec": ["spec.md"],
        "check_analysis": ["analysis_ready"],
        "run_validate": ["invalid", "valid"],
        "check_fix_budget": ["budget_ok"],
        "score_quality": ["quality_high"],
    }
    assert route(run("2389-research+mammoth/web/pipeline_from_spec.dot", tools=tools)) == (
        "start find_spec analyze_spec check_analysis generate_dot run_validate check_fix_budget fix_validation "
        "run_validate score_quality done"
    )


def test_a_diamonds_labels_route_a_commands_result(run):
    file = "danshapiro+kilroy/demo/tmux-agent-test/failure-routing.dot"
    assert route(run(file)) == "start agent check route success_exit"
    assert route(run(file, tools={"check": [FAILS]}), "failed") == "start agent check route fail_exit"


def test_a_status_file_sets_the_value_that_edges_test(run):
    script = """[stage.detect]
        calls = [{ tool = "write_file", file_path = "status.json", content = '''
            {"status": "success", "context_updates": {"drift_found": false}}''' }]"""
    assert route(run("brynary+attractor/pipelines/factory/sync.dot", script)) == "start detect exit"


def test_a_gate_sends_work_back_after_a_diamond_has(run):
    script = visits("verify", "outcome", "fail", "success")
    assert route(run("2389-research+mammoth/examples/old/barn-tool.dot", script, answers=["F", "A"])) == (
        "start plan setup implement verify verify_ok implement verify verify_ok review review_gate polish "
        "implement verify verify_ok review review_gate release done"
    )


def test_a_gate_whose_edges_carry_conditions_follows_the_person(run):
    script = visits("validate_pipeline", "label", "pass")
    file = "citadelgrad+pascals-discrete-attractor/templates/plan-to-execute.dot"
    assert route(run(file, script, answers=["reject", "continue", "continue"])) == (
        "start generate_prd review_prd generate_prd review_prd generate_spec review_spec decompose scaffold "
        "validate_pipeline execute_pipeline done"
    )


def test_branches_all_run_before_their_fan_in(run):
    stages = route(run("fabro-sh+fabro/docs/internal/demo/06-parallel.fabro")).split()
    assert sorted(stages[:-3]) == ["architecture", "fork", "quality", "security", "start"]
    assert stages[-3:] == ["merge", "report", "exit"]


def test_a_fork_with_no_fan_in_joins_where_its_branches_meet(run):
    script = visits("design", "reply", "Too coupled.")
    report = run("allouis+attractor/pipelines/review-core/pipeline.dot", script, variables={"diff_cmd": "git diff"})
    stages = route(report).split()
    assert sorted(stages[:-2]) == [
        "correctness",
        "design",
        "fan_out",
        "prod_safety",
        "simplification",
        "start",
        "tests",
    ]
    assert stages[-2:] == ["synth", "done"]
    assert report.context["parallel.results"][1]["context"] == {"review.design": "Too coupled."}


def test_a_childs_verdict_is_its_parents(run):
    file, variables = "allouis+attractor/pipelines/review-pr/pipeline.dot", {"repo": "r", "pr_number": 1, "title": "t"}
    assert route(run(file, variables=variables)).endswith("review_loop done")
    report = run(file, visits("review_loop/synth", "outcome", "fail"), variables=variables)
    assert report.status == "failed"
    assert "review_loop" in report.unresolved

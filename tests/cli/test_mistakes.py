"""What a newcomer is told after a slip, and what the shell offers to prevent one."""

import pytest

from tests.support.fake import Reply

GREET = 'greet [prompt="Greet ${person:-all}"]; start -> greet -> done'
GATE = 'ask [shape=hexagon]; start -> ask; ask -> done [label="[S] Ship"]; ask -> done [label="[H] Hold"]'
DEFAULT = '[default]\nreply = "Hello"\n'


@pytest.mark.parametrize(("typed", "meant"), [("rnu", "run"), ("status", "show"), ("fix.dot", "run fix.dot")])
def test_a_mistyped_command_is_met_with_the_likely_one(project, typed, meant):
    done = project.cli(typed)
    assert (done.code, f"Did you mean `attractor {meant}`?" in done.err) == (2, True), done


@pytest.mark.parametrize("amount", ["nan", "inf"])
def test_a_budget_that_is_no_amount_is_refused_by_its_flag(project, amount):
    done = project.cli("run", project.pipeline(GREET), "--max-budget-usd", amount)
    assert (done.code, "Invalid value for '--max-budget-usd'" in done.err) == (2, True), done


def test_a_pause_gives_the_budget_in_dollars_and_cents(project, fake):
    report = project.run(f'a [prompt="{"word " * 100_000}"]; start -> a -> done', max_budget_usd=0.3)
    assert "$0.00 of the run's $0.30 budget" in report.error


def test_a_value_that_the_pipeline_never_reads_is_warned_of(project):
    report = project.run(GREET, DEFAULT, variables={"preson": "Ada", "colour": "red", "person": "Bo", "goal": "Hi"})
    warnings = [
        "the pipeline never reads the value `preson`; did you mean `person`?",
        "the pipeline never reads the value `colour`",
    ]
    assert report.warnings == warnings
    dry = project.cli("run", project.pipeline(GREET), "--dry-run", "--var", "preson=Ada", "--json")
    assert dry.json["warnings"] == warnings[:1]
    assert project.cli("replay", report.id).code == 0


def test_a_scenario_with_a_misspelt_value_fails(project):
    (project.folder / "pipeline.test.toml").write_text('vars = { preson = "Ada" }\n' + DEFAULT)
    done = project.cli("test", project.pipeline(GREET))
    assert (done.code, "did you mean `person`?" in done.out) == (1, True), done


def test_progress_shows_tool_calls_that_were_refused_or_failed(project, fake):
    fake.queue(Reply(calls=[("teleport", {"to": "Mars"}), ("shell", {"command": "echo noise; exit 3"})]))
    done = project.cli("run", project.pipeline(GREET))
    assert "  teleport Mars\n    ! teleport: Unknown tool" in done.err
    assert "    ! shell: exit code 3\n" in done.err


def test_the_server_speaks_of_files_and_inputs_as_its_client_gave_them(serve, fake):
    server = serve()
    source = 'digraph { inputs="ticket"; a [promt="Fix $ticket"]; start -> a -> end }'
    assert "`context`" in server.post("/pipelines", {"dot_source": source}).json["error"]
    assert {d["file"] for d in server.post("/validate", {"dot_source": source}).json["diagnostics"]} == {"pipeline.dot"}
    run = server.post("/pipelines", {"dot_source": source, "context": {"ticket": "7"}}).json["id"]
    assert server.until(run, "completed")["warnings"][0].startswith("pipeline.dot:1: ")


def test_the_shell_completes_runs_stages_and_choices(project, monkeypatch):
    def offers(line):
        with monkeypatch.context() as shell:
            shell.setenv("_ATTRACTOR_COMPLETE", "bash_complete")
            shell.setenv("COMP_WORDS", f"attractor {line}")
            shell.setenv("COMP_CWORD", str(line.count(" ") + 1))
            return [offer.removeprefix("plain,") for offer in project.cli().out.split()]

    assert offers("show ") == []
    assert not (project.folder / "home" / "attractor").exists()
    project.run(GATE, run_id="mine")
    assert offers("resume m") == ["mine"]
    assert offers("diff last a") == offers("fork mine --from a") == ["ask"]
    assert offers("answer mine ") == ["S", "H"]
    assert offers("diff missing ") == []

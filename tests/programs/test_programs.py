"""The real Claude Code, Codex and Gemini CLI as backends."""

import json
from pathlib import Path

import pytest

import attractor
from attractor.errors import AttractorError
from tests.support import programs
from tests.support.fake import KEY, Fault, Reply, call
from tests.support.project import finish, wait_until

PASS = 'Finished.\n{"outcome": "success"}'
SHELLS = {"claude": ("Bash", "command"), "codex": ("exec_command", "cmd"), "gemini": ("run_shell_command", "command")}
THREAD = 'node [fidelity=full, thread_id=t]; a [prompt="First"]; b [prompt="Second"];'


@pytest.fixture(autouse=True)
def real_programs(fake, monkeypatch):
    programs.set_up(fake, monkeypatch)


def stage(attributes=""):
    return f'work [prompt="Do the work", {attributes}]; start -> work -> done'


def shell(command, program="claude", **reply):
    tool, argument = SHELLS[program]
    return Reply(calls=[(tool, {argument: command})], **reply)


def sent(seen):
    return json.dumps(seen.body)


@pytest.mark.parametrize("program", SHELLS)
def test_a_program_edits_a_file_and_gives_a_verdict_when_asked_again(project, fake, monkeypatch, program):
    monkeypatch.setenv("DEPLOY_TOKEN", "a-secret-of-another")
    project.write("leak.txt", "a-secret-of-another")
    project.commit()
    fake.queue(shell("echo made > made.txt; env > env.txt; cat leak.txt", program), "I made it.", PASS)
    body = 'goal="Ship it";' + stage('goal_gate=true, system_prompt="Be brief"')
    report = project.run(body, backend=program)
    assert report.status == "completed", report.error
    assert project.read("made.txt") == "made\n" and "made.txt" in report.files_changed
    assert report.context["last_response"] == "I made it."
    assert KEY not in project.read("env.txt") and "a-secret" not in project.read("env.txt")
    assert len(fake.requests) == 3 and "I made it." in sent(fake.requests[2])
    assert all(text in sent(fake.requests[0]) for text in ("Ship it", "Be brief", "Do the work"))
    model = attractor.llm.get_model_info(fake.requests[0].model)
    assert report.cost_usd == pytest.approx(
        (300 * model.input_cost_per_million + 60 * model.output_cost_per_million) / 1e6
    )
    logs = project.cli("logs", report.id).out
    assert "[REDACTED:DEPLOY_TOKEN]" in logs and "a-secret" not in logs and "can overshoot" in logs


@pytest.mark.parametrize("program", SHELLS)
def test_a_bad_login_pauses_the_run_and_it_resumes(project, fake, program):
    fake.respond = lambda seen: Fault(401)
    report = project.run(stage(), backend=program)
    assert (report.status, report.cost_usd) == ("paused", 0) and "it broke" in report.error
    fake.respond = lambda seen: "Done." + "\nOUTCOME: success" * (program == "gemini")
    report = attractor.resume(report.id)
    assert (report.status, report.context["last_response"]) == ("completed", "Done.")
    assert "Do the work" in sent(fake.requests[-1])


def test_a_usage_limit_pauses_the_run_and_takes_no_failure_edge(project, fake):
    fake.respond = lambda seen: Fault(429, {"error": {"type": "rate_limit_error", "message": "usage limit reached"}})
    report = project.run(stage("on_fail=continue"), backend="claude")
    assert report.status == "paused" and "usage limit reached" in report.error


@pytest.mark.parametrize(
    ("program", "reply"),
    [
        ("claude", Reply("No.", stop="refusal")),
        ("claude", Reply("There is no such file.\nOUTCOME: fail")),
        ("codex", Reply("No.", stop="refusal")),
        ("gemini", Reply("Half of", stop="length")),
    ],
)
def test_unfinished_work_fails_though_no_verdict_was_needed(project, fake, program, reply):
    fake.respond = lambda seen: reply
    assert project.run(stage(), backend=program).status == "failed"
    assert "OUTCOME: fail" in sent(fake.requests[0])


def test_with_no_key_a_run_falls_to_claude_code(project, fake, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "dummy-subscription-token")
    fake.queue(call("Write", file_path=str(project.workdir / "a.txt"), content="a"), "Written.")
    fake.queue('{"outcome": "success", "label": "Right"}')
    report = project.run("""
        work [prompt="/write it", llm_model=haiku]; pick [shape=diamond, prompt="Which way?"]
        left [type=tool, tool_command="true"]; right [type=tool, tool_command="true"]
        start -> work -> pick; pick -> left [label=Left]; pick -> right [label=Right]; left -> done; right -> done
    """)
    assert report.completed_nodes[1:4] == ["work", "pick", "right"], report.error
    assert project.read("a.txt") == "a" and "haiku" in fake.requests[0].model
    assert fake.requests[0].headers["authorization"] == "Bearer dummy-subscription-token"
    with pytest.raises(AttractorError, match="--backend claude, codex or gemini"):
        project.run(stage('llm_model="gpt-6-luna"'))


@pytest.mark.parametrize(("program", "tool"), [("claude", "Write"), ("gemini", "write_file")])
def test_a_denied_write_is_no_success_whatever_the_model_says(project, fake, program, tool):
    fake.queue(call(tool, file_path=str(project.workdir / "a.txt"), content="a"), PASS)
    report = project.run(stage('allowed_tools="read_file,Grep"'), backend=program)
    assert report.status == "failed" and f"denied permission to use {tool}" in report.error
    assert not (project.workdir / "a.txt").exists()
    assert len(set(fake.requests[0].tools) - {"DeferredToolPlaceholder"}) == 2


def test_commands_are_held_to_their_patterns_whatever_the_project_allows(project, fake):
    project.write(".claude/settings.json", '{"permissions": {"allow": ["Bash"]}}')
    project.write("private.txt", "not for the model")
    fake.queue(shell("mkdir no"), shell("cat private.txt"), shell("touch yes"), "Done.", PASS)
    report = project.run(stage('allowed_tools="shell(touch:*)"'), backend="claude")
    assert report.status == "completed", report.error
    assert (project.workdir / "yes").exists() and not (project.workdir / "no").exists()
    assert len(fake.requests) == 5 and "not for the model" not in sent(fake.requests[-1])


def test_no_tools_offers_none(project, fake):
    assert project.run(stage(), backend="claude", no_tools=True).status == "completed"
    assert fake.requests[0].tools == []


@pytest.mark.parametrize(("limit", "calls"), [("max_budget_usd=0.1", 2), ("max_turns=3", 3)])
def test_a_stages_limit_fails_it(project, fake, limit, calls):
    fake.respond = lambda seen: shell("true", output_tokens=3000)
    report = project.run(stage(limit), backend="claude")
    assert report.status == "failed" and limit.partition("=")[0] in report.error
    assert len(fake.requests) == calls


def test_a_stage_that_codex_took_over_its_budget_fails(project, fake):
    fake.queue(Reply("Done.", output_tokens=50_000))
    report = project.run(stage("max_budget_usd=0.01"), backend="codex")
    assert report.status == "failed" and "max_budget_usd" in report.error


def test_the_runs_budget_pauses_it_and_shares_follow_one_another(project, fake):
    fake.respond = lambda seen: shell("true", output_tokens=30_000)
    report = project.run(stage(), backend="claude", max_budget_usd=2)
    assert report.status == "paused" and len(fake.requests) == 4
    each = report.cost_usd / 4
    fake.queue(Reply("Done.", output_tokens=30_000))
    report = attractor.resume(report.id, max_budget_usd=10)
    assert report.status == "completed" and report.cost_usd == pytest.approx(5 * each)


def test_a_timeout_ends_the_program(project, fake):
    fake.queue(shell("sleep 60"))
    report = project.run(stage('timeout="1s"'), backend="claude")
    assert report.status == "failed" and "time" in report.error


@pytest.mark.parametrize("program", ["claude", "codex"])
def test_a_thread_keeps_its_session_and_is_paid_for_once(project, fake, program):
    fake.queue("One.", "Two.")
    report = project.run(f'model_stylesheet="* {{ backend: {program} }}"; {THREAD} start -> a -> b -> done')
    assert report.status == "completed" and fake.requests[1].turn == 1
    assert "agent program" not in sent(fake.requests[1]) and "report_outcome" not in fake.requests[1].tools
    assert report.context["b.cost_usd"] == pytest.approx(report.context["a.cost_usd"])


def test_a_lost_session_is_retold(project, fake):
    fake.queue("Said before.", "Two.")
    body = f'{THREAD} forget [type=tool, tool_command="rm -r ~/.claude/projects"]; start -> a -> forget -> b -> done'
    assert project.run(body, backend="claude").status == "completed"
    assert fake.requests[1].turn == 0 and "Said before." in sent(fake.requests[1])


def test_a_thread_passes_between_a_program_and_the_built_in_agent(project, fake):
    fake.queue(shell("true"), "By the program.", "By the agent.", "Again.")
    body = f'{THREAD} c [prompt="Third"]; b [backend=agent]; start -> a -> b -> c -> done'
    assert project.run(body, backend="claude").status == "completed"
    assert "By the program." in sent(fake.requests[2]) and "By the agent." in sent(fake.requests[3])


def test_steering_is_heard_before_the_stage_ends(project, fake):
    fake.queue(shell("touch waiting; until [ -e go ]; do sleep 0.1; done"), "With spaces.", "With tabs.")
    process = project.start("run", project.pipeline(stage()), "--backend=claude", "--run-id=r", "--json")
    wait_until((project.workdir / "waiting").exists)
    project.cli("steer", "r", "Indent with tabs")
    project.write("go", "")
    assert finish(process).json["context"]["last_response"] == "With tabs."
    assert len(fake.requests) == 3 and "Indent with tabs" in sent(fake.requests[2])


def test_a_killed_run_continues_its_session(project, fake):
    fake.queue(shell("echo once >> log.txt"), shell("sleep 1; touch waiting; sleep 60"))
    process = project.start("run", project.pipeline(stage("max_budget_usd=3")), "--backend=claude", "--run-id=r")
    wait_until((project.workdir / "waiting").exists)
    process.kill()
    process.wait()
    report = attractor.resume("r")
    assert report.status == "completed", report.error
    assert project.read("log.txt") == "once\n" and len(fake.requests) == 3
    assert fake.requests[2].turn and "echo once" in sent(fake.requests[2])
    assert sum("Do the work" in prompt for prompt in fake.requests[2].prompts) == 1
    assert report.cost_usd == pytest.approx(3 * 0.0008)


@pytest.mark.parametrize(
    ("program", "attributes", "options", "named"),
    [
        ("claude", "", {"sandbox": True}, "--sandbox"),
        ("codex", "", {"docker": True}, "--docker"),
        ("claude", 'pre_tool_hook="true"', {}, "pre_tool_hook"),
        ("claude", 'fallback_models="haiku"', {}, "fallback_models"),
        ("claude", 'llm_model="gpt-6-luna"', {}, "cannot run gpt-6-luna"),
        ("codex", 'allowed_tools="Read"', {}, "allowed_tools"),
        ("codex", "", {"no_tools": True}, "--no-tools"),
        ("gemini", 'allowed_tools="Bash(git:*)"', {}, "a pattern"),
        ("gemini", "max_turns=3", {}, "max_turns"),
    ],
)
def test_what_a_program_cannot_enforce_is_refused(project, fake, program, attributes, options, named):
    with pytest.raises(AttractorError, match=f"would run on `{program}`, but .*{named}"):
        project.run(stage(attributes), backend=program, **options)
    assert not fake.requests and not (Path.home() / ".claude").exists()


def test_gemini_is_refused_where_it_would_not_find_its_list_of_tools(project, monkeypatch):
    (folder := project.folder / "a,b").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    refused = project.cli("run", project.pipeline(stage("allowed_tools=Read")), "--backend", "gemini")
    assert refused.code == 2 and "set TMPDIR" in refused.err

"""`allowed_tools`."""

import random
import subprocess

import pytest

from attractor.agent.mcp import tool_name
from attractor.agent.permissions import Permissions
from attractor.errors import AttractorError
from attractor.llm.messages import ToolCall
from tests.support.fake import call

RULES = "Read, Bash(git:*),Bash(npm run test) Bash(cargo build *),Bash(ls*),Bash(CI=1 make:*)"
TOOLS = {"read_file", "write_file", "edit_file", "apply_patch", "shell", "grep", "wait", "db__ask", "db__drop", "mine"}


def refusal(command, rules=RULES):
    return Permissions(rules).refusal(ToolCall("1", "shell", {"command": command}))


@pytest.mark.parametrize(
    ("rules", "offered"),
    [
        (" ", TOOLS),
        ("Read,Grep", {"read_file", "grep"}),
        ("Edit Task", {"edit_file", "apply_patch", "wait"}),
        ("edit_file", {"edit_file", "apply_patch"}),
        ("apply_patch", {"edit_file", "apply_patch"}),
        ("write_file, mine,", {"write_file", "mine"}),
        ("Bash(git:*)", {"shell"}),
        ("mcp__db", {"db__ask", "db__drop"}),
        ("mcp__db__*", {"db__ask", "db__drop"}),
        ("mcp__db__ask", {"db__ask"}),
        ("db__ask,mcp__d", {"db__ask"}),
        ("WebFetch(domain:example.com),WebSearch", set()),
    ],
)
def test_rules_choose_the_tools(rules, offered):
    permissions = Permissions(rules)
    assert set(filter(permissions.offers, TOOLS)) == offered
    assert all(rules in permissions.refusal(ToolCall("1", name)) for name in TOOLS - offered)
    assert permissions.refusal(ToolCall("1", "report_outcome")) is None


def test_a_servers_tool_is_allowed_by_its_own_name():
    assert Permissions("mcp__db__rows.count").offers(tool_name("db", "rows.count"))


@pytest.mark.parametrize(
    "rules", ["Bash(git", "Bash()", "Read(src/**)", "Bash(a && b)", "Bash(a > b)", "Read;Grep", ","]
)
def test_a_rule_that_cannot_be_enforced_is_an_error(rules):
    with pytest.raises(AttractorError, match="allowed_tools: cannot"):
        Permissions(rules)


@pytest.mark.parametrize(
    "command",
    [
        "git",
        "  git   'status' # and; more",
        "npm run test",
        "cargo build --release 2>&1 | git stripspace",
        "git add . && git commit -m 'a; b > $(c)' || git status\ngit log",
        'git commit -m "one\ntwo \\$(x) $USER ${USER}"',
        "git log \\\n --oneline 2>/dev/null",
        "git commit -F - <<'EOF'\ntouch $(x)\nEOF\ngit log",
        "lsof",
        "CI=1 make all",
    ],
)
def test_a_command_whose_every_part_is_allowed_passes(command):
    assert refusal(command) is None


@pytest.mark.parametrize(
    "command",
    [
        *(f"git status{joint}touch x" for joint in (";", " && ", "||", "|", "|&", " & ", "\n", " #\\\n", " a#;")),
        *(f"git log {tail}" for tail in ("> x", ">>x", "&>x", ">&x", ">|x", "<>x", "<x", "2>x", ">", "{A}>/dev/null")),
        *(f"git log {tail}" for tail in ("$(x)", '"$(x)"', "`x`", '"`x`"', "<(x)", ">(x)", '"$\\\n(x)"', "${a@P}")),
        *(f"git log {tail}" for tail in ("$[a]", "$((a))", "'open", '"open', "$'\\''; touch x #'", "\\\\; touch x")),
        "git log <<EOF\n$(touch x)\nEOF",
        "git log <<'EOF'\nEOF\ntouch x",
        "git log <<\\\n-'EOF'\nEOF\ntouch x\n-EOF",
        "GIT_PAGER=x git log",
        "ls=1 touch x",
        "PATH=.; git log",
        "git() { touch x; }; git",
        "(touch x)",
        "gitk",
        "./git",
        "'git log'",
        "npm run test --watch",
        "cargo builder",
        "git\0",
        "",
        None,
    ],
)
def test_nothing_slips_past_a_rule(command):
    assert RULES in refusal(command)


def test_bash_alone_allows_any_command():
    assert refusal("a=$(b) > c", "Bash") is refusal("a=$(b) > c", "Bash(*)") is None


def test_bash_itself_runs_nothing_else_in_a_command_that_passes(tmp_path):
    pieces = [*" \n;&|'\"\\#$(){}<>`=-2", " ", "\\\n", "ok ", "bad ", "<<'E'", "<<-'E'", "\nE\n", ">&2", "<<<", "$a"]
    chance = random.Random(1)
    commands = {"ok " + "".join(chance.choices(pieces, k=chance.randint(2, 9))) for _ in range(6000)}
    passed = sorted(command for command in commands if "bad" in command and not refusal(command, "Bash(ok:*)"))
    assert len(passed) > 50
    (folder := tmp_path / "empty").mkdir()
    script = 'ok() { :; }; bad() { : > ran; }; for command; do (eval "$command"; wait); done'
    subprocess.run(["bash", "-c", script, "bash", *passed], cwd=folder, capture_output=True)
    assert list(folder.iterdir()) == []


def test_a_stage_is_held_to_its_allowed_tools(project, fake):
    fake.queue(call("shell", command="echo a; touch x"), call("write_file", file_path="x", content=""))
    fake.queue(call("shell", command="echo a && echo b"), "Done.")
    report = project.run('work [prompt="Go", allowed_tools="Grep,Bash(echo:*)"]\nstart -> work -> done')
    assert report.status == "completed"
    assert set(fake.requests[0].tools) - {"report_outcome"} == {"grep", "shell"}
    chained, _, allowed = fake.requests[-1].results
    assert "`touch x` is not allowed" in chained
    assert allowed.startswith("a\nb\n")
    assert not (project.workdir / "x").exists()


@pytest.mark.parametrize(
    ("model", "rule", "offered"),
    [("gpt-5", "edit_file", "apply_patch"), ("claude-sonnet-4-5", "apply_patch", "edit_file")],
)
def test_either_edit_tools_name_lets_any_model_edit(project, fake, monkeypatch, model, rule, offered):
    for name, value in fake.every_env.items():
        monkeypatch.setenv(name, value)
    fake.queue("Done.")
    project.run(f'work [prompt="Go", allowed_tools="{rule}"]\nstart -> work -> done', model=model)
    assert set(fake.requests[0].tools) - {"report_outcome"} == {offered}


def test_a_misspelt_tool_is_warned_of(project):
    report = project.run('a [prompt=A, allowed_tools="Raed,Grep,WebFetch"]; start -> a -> done', "[default]")
    assert [warning for warning in report.warnings if "allowed_tools" in warning] == [
        "`a`: allowed_tools names `Raed`, which is no tool, so it allows nothing"
    ]

"""The manual's examples work, its links lead somewhere, and its references leave nothing out."""

import ast
import asyncio
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import click
import pytest

import attractor
from attractor.agent import mcp
from attractor.cli import main
from attractor.graph import attributes
from attractor.llm.endpoints import Endpoint
from attractor.llm.prices import ModelFacts
from attractor.runs import settings
from attractor.runs.starters import copy_starter
from attractor.server.api import route
from attractor.testing import explore, run_suite
from tests.support.fake import KEY
from tests.support.needs import ROOT

FILES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"]
PAGES = {str(file.relative_to(ROOT)): file.read_text() for file in sorted(FILES)}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(None)}


class Block(NamedTuple):
    page: str
    line: int
    text: str


def blocks(language, pages=PAGES):
    return [
        Block(page, PAGES[page].count("\n", 0, found.start()) + 1, found[2])
        for page in pages
        for found in FENCE.finditer(PAGES[page])
        if found[1] == language
    ]


def each(found):
    return pytest.mark.parametrize("block", found, ids=lambda block: f"{block.page}:{block.line}")


def save(block):
    """`digraph Fix` is what the manual calls fix.dot."""
    file = Path(re.match(r"digraph (\w+)", block.text)[1].lower() + ".dot")
    file.write_text(block.text)
    return file


def source(folder=""):
    return "\n".join(file.read_text() for file in (ROOT / "src/attractor" / folder).rglob("*.py"))


def unmentioned(names, text):
    """Those that are in no `code span` of the text."""
    spans = " ".join(re.findall(r"`([^`]+)`", FENCE.sub("", text)))
    assert names
    return sorted(name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", spans))


@pytest.fixture
def reader(project, monkeypatch):
    """In a folder with the guide's pipelines, and the files that the examples name."""
    monkeypatch.chdir(project.workdir)
    for block in blocks("dot", ["docs/guide.md"]):
        save(block)
    copy_starter("build", None)
    project.write("score.json", '{"properties": {"score": {"type": "integer"}}, "required": ["score"]}')
    for name in ("screen.png", "edited.dot", "my-project/README.md", ".attractor/spec.md"):
        project.write(name, "")
    return project


@each(blocks("dot"))
def test_a_pipeline_has_no_diagnostics(reader, block):
    assert attractor.validate(save(block)) == []


@each(blocks("dot", ["docs/guide.md"]))
def test_a_pattern_reaches_its_exit_and_has_no_unsound_route(reader, block):
    assert attractor.dry_run(save(block)).status == "completed"
    assert explore(save(block)).findings == []


@pytest.mark.parametrize("page", sorted({block.page for block in blocks("python")} - {"docs/fleet.md"}))
def test_the_python_of_a_page_runs_from_top_to_bottom(reader, fake, monkeypatch, page):
    fake.respond = lambda seen: '{"colours": []}' if "colours" in seen.prompt else "Done."
    names = {}
    for block in blocks("python", [page]):
        code = compile("\n" * block.line + block.text, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if waiting := eval(code, names):
            asyncio.run(waiting)
        assert "report" not in names or names["report"].status == "completed"
    for name, function in names.items():
        if name.startswith("test_"):
            function()


def test_the_python_for_a_fleet_gets_as_far_as_needing_one(reader):
    reader.commit()
    [block] = blocks("python", ["docs/fleet.md"])
    with pytest.raises(attractor.AttractorError, match="set ATTRACTOR_DATABASE_URL"):
        exec(re.sub(r'"git@[^"]+"', repr(str(reader.workdir)), block.text), {})


@each(blocks("toml"))
def test_a_toml_file_is_accepted(reader, fake, block):
    """Its first line is a comment that names it."""
    file = Path(re.match(r"# (\S+\.toml)\n", block.text)[1]).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(block.text)
    data = tomllib.loads(block.text)
    if file.name.endswith(".test.toml"):
        for result in run_suite(file).results:
            result.check()
    elif file.name == "pyproject.toml":
        assert not unmentioned(data["project"]["entry-points"], PAGES[block.page])
    else:
        mcp.configured(data.get("mcp_servers", ()))
        script = block.text if file.name == "script.toml" else None
        report = reader.run('review [prompt="Look", on_fail=continue] start -> review -> done', script)
        assert report.completed_nodes[:2] == ["start", "review"]


def command_lines():
    for block in blocks("sh"):
        for number, line in enumerate(block.text.splitlines(), block.line + 1):
            if found := re.search(r"(?:^|\| |&& )attractor ([^<>|&]+)", line):
                yield Block(block.page, number, found[1])


@each(list(command_lines()))
def test_a_command_line_parses(reader, block):
    name, *arguments = shlex.split(block.text, comments=True)
    COMMANDS[name].make_context(name, [word.replace("/tmp/try", ".") for word in arguments])


def test_the_quick_start_works_as_typed(project, fake):
    """This virtualenv stands in for the install, and the server, which would not end, is left out."""
    (project.workdir / ".venv").symlink_to(sys.prefix)
    install, *lines = "".join(block.text for block in blocks("sh", ["README.md"])[:3]).splitlines()
    assert install.startswith("python3 -m venv .venv") and lines.pop().startswith("attractor serve")
    script = "\n".join(f"{line}\necho exit=$?" for line in lines).replace("=...", f"={KEY}")
    done = subprocess.run(["bash", "-c", script], cwd=project.workdir, input="", capture_output=True, text=True)
    paused = ["3" if "/dev/null" in line else "0" for line in lines]
    assert re.findall(r"exit=(\d+)", done.stdout) == paused, done.stdout + done.stderr
    assert "Carry out the approved plan" in fake.requests[-1].prompt


def anchors(file):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", file.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_the_links_of_a_page_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", PAGES[page])):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if page.startswith("docs/") and f"({page})" not in PAGES["README.md"]] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_is_in_the_reference_with_its_options_and_no_others(name):
    page = PAGES["docs/commands.md"]
    usage = " ".join(re.findall(rf"^\| (`attractor {name}\b[^`]*`)", page, re.MULTILINE))
    shared = page.partition("### Shared options")[2].partition("\n## ")[0]
    flags = {flag for option in COMMANDS[name].params if isinstance(option, click.Option) for flag in option.opts}
    assert not unmentioned({name, *flags}, usage + shared)
    assert set(re.findall(r"--[\w-]+", usage)) <= flags


def test_every_attribute_is_in_the_reference():
    before, _, of_graphs = PAGES["docs/pipelines.md"].partition("## Graph attributes")
    assert not unmentioned(attributes.STAGE_KNOWN - {"node_type"} | attributes.EDGE_KNOWN, before)
    assert not unmentioned(attributes.GRAPH_KNOWN, of_graphs)


def test_every_lint_rule_is_in_the_reference():
    rules = re.findall(r'"(?!error")(\w+)",\s+"(?:error|warning)",', source("graph") + source("runs"))
    rules += re.findall(r'report\(\s*[^,]+,\s+"(\w+)"', source("graph"))
    assert not unmentioned(set(rules), PAGES["docs/lint.md"])


def test_every_config_key_and_variable_is_in_the_reference():
    keys = {
        key for shape in (settings._UserConfig, Endpoint, ModelFacts, mcp.McpServer) for key in shape.__struct_fields__
    }
    variables = set(re.findall(r'(?:env(?:iron)?\.get\(|envvar=|api_key_env=)"([A-Z_]+)"', source()))
    passed_on = {"BASH_ENV", "CLAUDE_ENV_FILE", "PATH"}
    assert not unmentioned(keys | variables - passed_on, PAGES["docs/configuration.md"])


def test_every_route_is_in_the_reference():
    paths = {f"{each.method} {each.path}".replace("/pipelines/{id}/", "…/") for each in route}
    assert not unmentioned({path.format(id="ID", qid="QID") for path in paths}, PAGES["docs/server.md"])


def test_the_python_api_is_in_the_reference():
    exported = re.findall(r"\b(\w+) as \1\b", Path(attractor.__file__).read_text())
    names = {*exported, *attractor.Report.__struct_fields__, *settings.Options.__annotations__}
    assert not unmentioned(names, PAGES["docs/python.md"])

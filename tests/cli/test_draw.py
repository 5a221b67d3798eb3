"""`draw` makes a picture in which the file's text stays text."""

import sys
from importlib.util import find_spec
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from attractor.cli import main
from tests.support.needs import missing

if not find_spec("pygraphviz"):
    missing("pygraphviz")

BODY = 'a [prompt=A, timeout=900s, llm_model=gpt-6.2-sol]; "b c" [prompt=B]; start -> a -> "b c" -> done'


def draw(project, body, *arguments):
    return CliRunner().invoke(main, ["draw", str(project.pipeline(body)), *map(str, arguments)])


def test_each_stage_and_edge_is_a_group_with_an_id(project):
    svg = ElementTree.fromstring(project.cli("draw", project.pipeline(BODY)).out)
    groups = {group.get("id"): group for group in svg.iterfind(".//{*}g")}
    assert {"stage-start", "stage-a", "stage-b%20c", "stage-done", "edge-0", "edge-1", "edge-2"} <= groups.keys()
    assert "gpt-6.2-sol" in "".join(groups["stage-a"].itertext())


def test_the_suffix_chooses_the_format(project):
    assert draw(project, BODY, "-o", project.folder / "out.png").exit_code == 0
    assert (project.folder / "out.png").read_bytes().startswith(b"\x89PNG")
    refused = draw(project, BODY, "-o", project.folder / "out.pdf")
    assert (refused.exit_code, (project.folder / "out.pdf").exists()) == (2, False)
    assert ".svg or .png" in refused.stderr


@pytest.mark.parametrize("text", ["<script>x</script>", "&amp; &#60; &x;", r"\N \G a]]>b", "it's é 日本", "<"])
def test_text_stays_text_and_no_attribute_passes_through(project, text):
    body = f"""label="{text}"; stylesheet="leak.css"; rankdir="leak"
        "{text}" [prompt=A, image="leak.png", URL="leak", tooltip="leak", id="leak", class="leak"]
        start -> "{text}" [label="{text}\x07", href="leak"]; "{text}" -> done"""
    done = draw(project, body)
    assert done.exit_code == 0, done.output
    assert "leak" not in done.stdout
    svg = ElementTree.fromstring(done.stdout_bytes)
    assert [element.text.strip() for element in svg.iterfind(".//{*}text")].count(text) == 3
    assert not {element.tag.rpartition("}")[2] for element in svg.iter()} & {"script", "a", "image"}


def test_without_the_extra_it_says_what_to_install(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    done = draw(project, BODY)
    assert done.exit_code == 2
    assert "`ui` extra" in done.stderr

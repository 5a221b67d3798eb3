"""A picture of a pipeline. It is drawn from the typed pipeline, so Graphviz sees none of the file's own attributes."""

import asyncio
import contextlib
import html
import sys
import textwrap
from asyncio.subprocess import DEVNULL, PIPE
from collections import defaultdict
from collections.abc import Iterator
from importlib.util import find_spec
from urllib.parse import quote

from attractor.errors import AttractorError
from attractor.graph.pipeline import KINDS, Edge, Pipeline, Stage
from attractor.graph.words import is_failure, owns_failure

FORMATS = ("svg", "png")
MAX_STAGES = 1000
MAX_EDGES = 2000
MAX_SECONDS = 60
"""Graphviz's layout takes far more than linear time."""

_LOOKS = {
    "start": ("oval", "#e2e8f0", "#475569"),
    "exit": ("oval", "#dcfce7", "#15803d"),
    "llm": ("box", "#e0e7ff", "#4f46e5"),
    "tool": ("box", "#f1f5f9", "#334155"),
    "conditional": ("diamond", "#fef9c3", "#a16207"),
    "human": ("hexagon", "#ffedd5", "#c2410c"),
    "fork": ("trapezium", "#ccfbf1", "#0f766e"),
    "join": ("invtrapezium", "#ccfbf1", "#0f766e"),
    "child": ("box3d", "#f3e8ff", "#7e22ce"),
}
"""Shape, fill and outline."""
_RED, _GREY = "#b91c1c", "#64748b"
_LAY_OUT = """import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))"""
"""In a process of its own, since Graphviz cannot be interrupted, and would hold up a server."""


class CannotDraw(AttractorError):
    pass


def stage_element(stage: str) -> str:
    """The id of a stage's group in the SVG. An edge's is `edge-N`, by its place in the pipeline's edges."""
    return f"stage-{quote(stage, safe='')}"


async def draw(pipeline: Pipeline, format: str = "svg") -> bytes:
    if format not in FORMATS:
        raise AttractorError(f"cannot draw a {format!r} file; name one that ends in .svg or .png")
    if len(pipeline.stages) > MAX_STAGES or len(pipeline.edges) > MAX_EDGES:
        raise CannotDraw(f"a drawing holds up to {MAX_STAGES:,} stages and {MAX_EDGES:,} edges; use attractor info")
    if not find_spec("pygraphviz"):
        raise CannotDraw("drawing needs pygraphviz; install Attractor with its `ui` extra")
    argv, text = [sys.executable, "-P", "-c", _LAY_OUT, format], "\n".join(_statements(pipeline, format))
    process = await asyncio.create_subprocess_exec(*argv, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
    try:
        with contextlib.suppress(TimeoutError):
            picture, _ = await asyncio.wait_for(process.communicate(text.encode()), MAX_SECONDS)
            if not process.returncode:
                return picture
        raise CannotDraw(f"Graphviz could not lay it out within {MAX_SECONDS}s; use attractor info")
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


def _statements(pipeline: Pipeline, format: str) -> Iterator[str]:
    direction = pipeline.written.get("rankdir", ("",))[0].upper()
    yield "digraph pipeline {"
    yield f"rankdir={direction if direction in ('LR', 'RL', 'BT') else 'TB'}"
    yield 'graph [fontname=Helvetica, fontsize=15, fontcolor="#0f172a", pad=0.3, nodesep=0.45, ranksep=0.4, labelloc=t]'
    yield 'node [fontname=Helvetica, fontsize=12, fontcolor="#0f172a", margin="0.18,0.08"]'
    yield "edge [fontname=Helvetica, fontsize=10, arrowsize=0.7]"
    if format == "png":
        yield 'dpi=144 size="50,50"'
    if title := _text(pipeline.label or pipeline.name, 60):
        yield f"label=<{title}<br/> >"
    groups: defaultdict[str, list[Stage]] = defaultdict(list)
    for stage in pipeline.stages.values():
        groups[stage.subgraph].append(stage)
    yield from map(_node, groups.pop("", []))
    for number, (name, stages) in enumerate(groups.items()):
        yield f"subgraph cluster_{number} {{ label=<{_text(name, 40)} > labeljust=l fontsize=11"
        yield f'style="rounded,filled" color="#cbd5e1" fillcolor="#f8fafc" fontcolor="{_GREY}"'
        yield from map(_node, stages)
        yield "}"
    yield from map(_edge, pipeline.edges)
    for number, stage in enumerate(pipeline.stages.values()):
        if target := pipeline.retry_target_of(stage):
            look = f'style=dotted, color="{_RED}", fontcolor="{_RED}", label=" retry", constraint=false'
            yield f'"{stage_element(stage.id)}" -> "{stage_element(target.id)}" [id="retry-{number}", {look}]'
    yield "}"


def _node(stage: Stage) -> str:
    shape, fill, line = _LOOKS.get(stage.kind, ("box", "#ffffff", _GREY))
    if stage.kind == "exit" and stage.outcome == "fail":
        fill, line = "#fee2e2", _RED
    label = _text(stage.title, 26) or " "
    if detail := "<br/>".join(filter(None, (_text(_detail(stage), 34), "goal gate" * bool(stage.goal_gate)))):
        rows = f'<tr><td>{label}</td></tr><tr><td><font point-size="9" color="{_GREY}">{detail}</font></td></tr>'
        label = f'<table border="0" cellpadding="0" cellspacing="3">{rows}</table>'
    name, kind = stage_element(stage.id), stage.kind if stage.kind in KINDS else "custom"
    style = "filled,rounded" if stage.kind == "llm" else "filled"
    width = 2.5 if stage.goal_gate else 1
    look = f'shape={shape}, style="{style}", fillcolor="{fill}", color="{line}", penwidth={width}'
    return f'"{name}" [id="{name}", class="{kind}", {look}, label=<{label}>]'


def _detail(stage: Stage) -> str:
    details = {
        "llm": stage.llm_model,
        "tool": stage.tool_command[:32] + "…" * (len(stage.tool_command) > 32),
        "fork": stage.for_each and f"for each of {stage.for_each}",
        "child": stage.child_graph,
    }
    return details.get(stage.kind) or ""


def _edge(edge: Edge) -> str:
    tests = [test for test in edge.condition.comparisons() if test.key == "outcome"] if edge.condition else []
    failing = any(is_failure(t.value) if t.operator == "=" else t.value == "success" for t in tests)
    colour = _RED if failing or owns_failure(edge.label) else _GREY
    look = f'color="{colour}", fontcolor="{colour}"' + ", style=dashed" * edge.loop_restart
    if words := _text(edge.label or edge.condition_text, 28):
        look += f", label=< {words} >"
    return f'"{stage_element(edge.source)}" -> "{stage_element(edge.target)}" [id="edge-{edge.index}", {look}]'


def _text(text: str, width: int) -> str:
    """Up to three lines for an HTML label, in which Graphviz also reads a backslash as an escape."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text[: width * 4])
    lines = textwrap.wrap(printable, width, max_lines=3, placeholder="…")
    return "<br/>".join(html.escape(line).replace("\\", "\\\\").replace("]", "&#93;") for line in lines)

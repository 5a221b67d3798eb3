"""Every other spelling of what a pipeline can say, mapped to the canonical one. No other module knows them."""

import re
from collections.abc import Callable, Mapping

from attractor.graph.dot import Attributes
from attractor.graph.variables import Lookup, find

KIND_OF_SHAPE = {
    "mdiamond": "start",
    "msquare": "exit",
    "parallelogram": "tool",
    "diamond": "conditional",
    "hexagon": "human",
    "house": "human",
    "component": "fork",
    "parallel": "fork",
    "tripleoctagon": "join",
    "parallel_fan_in": "join",
}
KIND_OF_TYPE = {
    "codergen": "llm",
    "wait.human": "human",
    "parallel": "fork",
    "parallel.fan_in": "join",
    "stack.manager_loop": "child",
    # These say how a supervisor sees the stage, and leave its kind to its shape.
    "stack.observe": "",
    "stack.steer": "",
}
CHILD_TYPES = ("subgraph", "sub_pipeline", "subpipeline", "pipeline", "manager_loop")
"""Each means a child pipeline on a stage that names one, and is otherwise free for a custom handler."""
STAND_INS = {"start": ("circle", ("start",)), "exit": ("doublecircle", ("exit", "end"))}
"""The shape, then the stage names, that mark a start or an exit in a file that has no proper one."""

_EITHER = {
    "model": "llm_model",
    "provider": "llm_provider",
    "reasoning": "reasoning_effort",
    "agent_tool": "backend",
    "max_node_visits": "max_visits",
    "tool_hooks.pre": "pre_tool_hook",
    "tool_hooks.post": "post_tool_hook",
    "stack.child_dotfile": "child_graph",
    "stack.child_workflow": "child_graph",
    "stack.child_workdir": "child_workdir",
}
STAGE_ATTRIBUTES = _EITHER | {
    "llm_prompt": "prompt",
    "command": "tool_command",
    "script": "tool_command",
    "handler": "type",
    "max_agent_turns": "max_turns",
    "question_type": "mode",
    "human.default_choice": "default_choice",
    "dot_file": "child_graph",
    "graph_ref": "child_graph",
    "sub_pipeline": "child_graph",
    "manager.poll_interval": "poll_interval",
    "manager.max_cycles": "max_cycles",
    "manager.stop_condition": "stop_condition",
    "manager.actions": "actions",
}
GRAPH_ATTRIBUTES = _EITHER | {
    "default_max_retry": "default_max_retries",
    "context_fidelity_default": "default_fidelity",
    "context_thread_default": "default_thread",
    "default_node_timeout": "default_timeout",
}
INPUT_LISTS = ("vars", "inputs")
"""The graph attributes that declare inputs."""

SETTINGS = {
    "backend": {
        **dict.fromkeys(("claude", "claude-code", "claude_code", "claude-cli"), "claude"),
        **dict.fromkeys(("codex", "codex-cli"), "codex"),
        **dict.fromkeys(("gemini", "gemini-cli"), "gemini"),
        **dict.fromkeys(("agent", "api", "native"), "agent"),
    },
    "mode": {
        **dict.fromkeys(("yesno", "yes/no", "yes-no"), "yes_no"),
        **dict.fromkeys(("free_text", "text"), "freeform"),
        "multiple_choice": "choice",
        "confirm": "confirmation",
    },
    "fidelity": {
        "truncated": "truncate",
        "summary": "summary:medium",
        **{f"summary{mark}{size}": f"summary:{size}" for mark in "_-" for size in ("low", "medium", "high")},
    },
}
"""Other spellings of an attribute's values."""
ALWAYS_SO = {("is_codergen", "true"), ("stack.child_autostart", "true")}
"""Settings that ask for what happens anyway."""
TRUTH_OF_LABEL = {"true": True, "yes": True, "false": False, "no": False}
MILLISECONDS_FROM = 5000
"""A timeout with no unit is in seconds below this."""

DRAWING = frozenset(
    """
    _background area arrowhead arrowsize arrowtail bb beautify bgcolor center charset class cluster clusterrank color
    colorscheme comment compound concentrate constraint damping decorate defaultdist dim dimen dir diredgeconstraints
    distortion dpi edgehref edgetarget edgetooltip edgeurl epsilon esep fillcolor fixedsize fontcolor fontname fontnames
    fontpath fontsize forcelabels gradientangle group head_lp headclip headhref headlabel headport headtarget
    headtooltip headurl height href id image imagepath imagepos imagescale inputscale k key label label_scheme
    labelangle labeldistance labelfloat labelfontcolor labelfontname labelfontsize labelhref labeljust labelloc
    labeltarget labeltooltip labelurl landscape layer layerlistsep layers layerselect layersep layout len levels
    levelsgap lhead lheight linelength lp ltail lwidth margin maxiter mclimit mindist minlen newrank nodesep nojustify
    normalize notranslate nslimit nslimit1 oneblock ordering orientation outputorder overlap overlap_scaling
    overlap_shrink pack packmode pad page pagedir pencolor penwidth peripheries pin pos quadtree quantum radius rank
    rankdir ranksep ratio rects regular remincross repulsiveforce resolution root rotate rotation samehead sametail
    samplepoints scale searchsize sep shape shapefile showboxes sides size skew smoothing sortv splines start style
    stylesheet tail_lp tailclip tailhref taillabel tailport tailtarget tailtooltip tailurl target tbbalance tooltip
    truecolor url vertices viewport voro_margin width xdotversion xlabel xlp z
    """.split()  # noqa: SIM905
)
"""Graphviz's own attributes."""
LIKELY_INPUTS = ("target", "root", "url", "image", "id", "key", "comment", "layer")
"""Those of them that a graph more likely sets for its prompts. A command's `$size` is not the drawing's."""
EVERYDAY = re.compile(r"outcome|(?:tool|human|stack)\.(?!output|last_line|exit_code|gate\.|child\.).*")
"""Names that look like the engine's, and that anybody's template might use."""

_VALUES = {
    "goal": "graph.goal",
    "preferred_next_label": "preferred_label",
    "tool_stdout": "tool.output",
    "tool.stdout": "tool.output",
    "command.output": "tool.output",
    "tool_exit_code": "tool.exit_code",
    "KILROY_RUN_ID": "run.id",
    "KILROY_NODE_ID": "current_node",
    "KILROY_WORKTREE_DIR": "run.workdir",
    "KILROY_STAGE_LOGS_DIR": "stage.dir",
    "KILROY_STAGE_STATUS_PATH": "stage.status_file",
    "KILROY_STAGE_STATUS_FALLBACK_PATH": "stage.status_file",
}
_CONTEXT_PREFIX = re.compile(r"^(?:context|ctx)\.")
_OUTPUT = re.compile(r"(?:codergen|tool)\.([^.]+)\.(?:output|stdout)|([^.]+)\.stdout")
_INPUT = re.compile(r"(?:inputs?|vars)\.(\w+)")

_TEMPLATE = re.compile(r"(?<!\$)(\\?)(?:\{stage_dir\}|\{\{([^{}\n]{1,200})\}\}|\{%([^{}%\n]{1,200})%\})")
_TEMPLATE_NAME = re.compile(r"(?<![\w.])(\.?)([^\W\d]\w*(?:\.\w+)*)")
_QUOTED = re.compile(r"""  "[^"]*" | '[^']*' """, re.VERBOSE)
_GO_ROOTS = ("Goal", "Context", "Inputs", "Vars")
_JINJA_FILE = re.compile(r"\s*\{%-?\s*(?:include|extends|import)\b[^%]{0,200}%\}")


def canonical(attributes: Attributes, aliases: Mapping[str, str]) -> Attributes:
    """Rename attributes. Their letter case does not matter."""
    renamed: Attributes = {}
    for name, value in attributes.items():
        key = name.lower()
        renamed[aliases.get(key, key)] = value
    return renamed


def value_name(name: str) -> str:
    """The canonical name of a value in the context."""
    name = _CONTEXT_PREFIX.sub("", name)
    if name not in _VALUES and (output := _OUTPUT.fullmatch(name)):
        return f"{output[1] or output[2]}.output"
    return _VALUES.get(name, name)


def fallback_name(name: str) -> str:
    """What a name means when nothing has set it. A pipeline may well have a `tests.result` of its own."""
    if name.endswith(".result"):
        return name.removesuffix("result") + "output"
    if name.startswith("KILROY_INPUT_"):
        return name.removeprefix("KILROY_INPUT_").lower()
    return declared[1] if (declared := _INPUT.fullmatch(name)) else name


def condition_key(key: str) -> str:
    return "outcome" if key.lower() == "outcome" else value_name(key)


def lookup_in(values: Mapping[str, object], otherwise: Lookup | None = None) -> Lookup:
    """Find values by any of their names. Aliases are resolved here so that unknown ones stay as written."""

    def lookup(name: str) -> object:
        if (found := find(values, name)) is None:
            found = find(values, name := value_name(name))
        if found is None and (fallback := fallback_name(name)) != name:
            found = find(values, fallback)
        return otherwise(name) if found is None and otherwise else found

    return lookup


def without_templates(text: str, known: Callable[[str], bool], declare: Callable[[str], object]) -> str:
    """Turn `{{ name }}` and `{stage_dir}` into references. Raises `ValueError` with a template that does more.

    Prompts and commands also hold templates that are meant for other programs, so one counts only if it
    names a value that is `known` to this pipeline. `{{ inputs.name }}` is passed to `declare`.
    """

    def ours(name: str) -> bool:
        return bool(_CONTEXT_PREFIX.match(name) or _INPUT.fullmatch(name)) or known(fallback_name(value_name(name)))

    def replace(template: re.Match[str]) -> str:
        escape, expression, statement = template.groups()
        body = (expression or statement or "stage.dir").strip()
        found = _TEMPLATE_NAME.findall(_QUOTED.sub("", body))
        if not any(ours(name) or (dot and name.partition(".")[0] in _GO_ROOTS) for dot, name in found):
            return template[0]
        if escape:
            return template[0][1:]
        if statement or found != [("", body)]:
            raise ValueError(template[0])
        if declared := _INPUT.fullmatch(body):
            declare(body := declared[1])
        return f"${{{body}}}"

    if whole := _JINJA_FILE.match(text):
        raise ValueError(whole[0].strip())
    return _TEMPLATE.sub(replace, text)


def kind_of(named: str, shape: str, names_child: bool) -> str:
    """The kind that a stage's `type` names, else its shape. An unknown type is a custom handler's name."""
    if names_child and named in CHILD_TYPES:
        return "child"
    return KIND_OF_TYPE.get(named, named) or KIND_OF_SHAPE.get(shape, "llm")


def verdict_fields(fields: Mapping[str, object]) -> dict[str, object]:
    """A verdict written as JSON, with the fields of `report_outcome`."""
    aliases = {
        "status": "outcome",
        "verdict": "outcome",
        "preferred_label": "label",
        "preferred_next_label": "label",
        "context_updates": "context",
        "failure_reason": "notes",
    }
    given = {name: value for name, value in fields.items() if value not in (None, "")}
    return {aliases[name]: value for name, value in given.items() if name in aliases} | given

"""The typed pipeline. A field annotated with a reader is an attribute that a DOT file can set."""

from typing import Annotated, Any

from msgspec import Struct

from attractor.graph.conditions import Condition
from attractor.graph.dot import Attributes
from attractor.graph.source import Diagnostic, Severity, Source
from attractor.graph.values import (
    Fidelity,
    Flag,
    Name,
    Names,
    Text,
    dollars,
    duration,
    number,
    one_of,
    success_or_fail,
    whole,
)

KINDS = ("start", "exit", "llm", "tool", "conditional", "human", "fork", "join", "child")
"""The built-in kinds of stage. Any other kind is the name of a custom handler."""


class Edge(Struct, kw_only=True, gc=False):
    source: str
    target: str
    index: int
    """Its place in the pipeline's edges."""
    at: int
    written: Attributes
    condition: Condition | None = None
    condition_text: str = ""

    label: Name = ""
    weight: Annotated[float, number] = 0
    fidelity: Fidelity = ""
    thread_id: Name = ""
    loop_restart: Flag = False


class Stage(Struct, kw_only=True, gc=False):
    id: str
    kind: str
    at: int
    written: Attributes
    """Every attribute under its canonical name, with the place that set it."""
    declared: bool = True
    edges: list[Edge] = []
    """The outgoing ones, in the file's order."""
    classes: tuple[str, ...] = ()
    subgraph: str = ""
    """The class that comes from the label of the innermost subgraph around it."""
    goal_gate: str = ""
    """Empty, `visited` (it must pass if it is reached) or `required`."""
    gate_condition: Condition | None = None
    picks_edge: bool = False
    """A diamond with a prompt."""
    is_check: bool = False
    """A tool stage with no command, which an agent does and gives a verdict on."""
    join: str = ""
    """Of a fork: the stage at which its branches meet, if they do."""
    child_inputs: dict[str, str] = {}
    """From the attributes `var.NAME`."""
    stop_condition: Condition | None = None
    schema: dict[str, Any] | None = None
    """From `output_schema`."""

    label: Text = ""
    shape: Name = "box"
    timeout: Annotated[float | None, duration] = None
    max_visits: Annotated[int, whole(0)] = 0
    max_retries: Annotated[int | None, whole(0)] = None
    retry_policy: Annotated[str, one_of("none", "standard", "aggressive", "linear", "patient")] = ""
    retry_target: Name = ""
    fallback_retry_target: Name = ""
    on_fail: Annotated[str, one_of("continue", "stop")] = "stop"
    allow_partial: Flag = False
    outcome: Annotated[str, success_or_fail] = ""
    pass_env: Names = ()
    output_key: Name = ""

    prompt: Text = ""
    system_prompt: Text = ""
    backend: Name = ""
    llm_model: Name = ""
    llm_provider: Name = ""
    fallback_models: Names = ()
    reasoning_effort: Annotated[str, one_of("none", "minimal", "low", "medium", "high", "xhigh", "max")] = ""
    max_tokens: Annotated[int | None, whole(1)] = None
    max_turns: Annotated[int, whole(0)] = 0
    max_budget_usd: Annotated[float | None, dollars] = None
    allowed_tools: Name = ""
    mcp_servers: Names = ()
    pre_tool_hook: Text = ""
    post_tool_hook: Text = ""
    auto_status: Flag = False
    require_status: Flag = False
    fidelity: Fidelity = ""
    thread_id: Name = ""

    tool_command: Text = ""
    tool_env: Names = ()
    parse_json: Flag = False
    idempotent: Flag = True

    mode: Annotated[str, one_of("choice", "yes_no", "confirmation", "freeform")] = ""
    default_choice: Name = ""

    for_each: Name = ""
    max_parallel: Annotated[int, whole(1)] = 4
    join_policy: Annotated[str, one_of("wait_all", "first_success")] = ""
    merge: Annotated[str, one_of("all", "winner")] = ""
    workspace: Annotated[str, one_of("shared", "isolated")] = ""

    child_graph: Name = ""
    child_workdir: Name = ""
    max_iterations: Annotated[int, whole(1)] = 1
    outputs: Names = ()
    poll_interval: Annotated[float, duration] = 45
    max_cycles: Annotated[int, whole(1)] = 1000
    actions: Names = ()

    @property
    def title(self) -> str:
        return self.label or self.id

    def get(self, attribute: str, default: str = "") -> str:
        """An attribute as text. This is how a custom handler reads its own."""
        return self.written[attribute][0] if attribute in self.written else default

    def place(self, attribute: str) -> int:
        return self.written[attribute][1] if attribute in self.written else self.at


class Pipeline(Struct, kw_only=True):
    name: str
    source: Source
    written: Attributes
    stages: dict[str, Stage]
    edges: list[Edge]
    inputs: dict[str, str | None] = {}
    """Each value that `--var` may set, with its default. None means that it must be given."""
    supplied: set[str] = set()
    """The values that stages set with no verdict: by `output_key`, `output_schema`, `outputs` or `for_each`."""
    after_json: set[str] = set()
    """The stages that can run after one with `parse_json`, whose keys are known only when it has run."""
    json_words: set[str] = set()
    """The words in the commands of those with `parse_json`."""

    goal: Text = ""
    label: Text = ""
    default_max_retries: Annotated[int, whole(0)] = 0
    retry_target: Name = ""
    fallback_retry_target: Name = ""
    max_goal_gate_redirects: Annotated[int, whole(0)] = 5
    max_steps: Annotated[int | None, whole(1)] = None
    max_budget_usd: Annotated[float | None, dollars] = None

    @property
    def start(self) -> Stage:
        return self.of_kind("start")[0]

    def of_kind(self, kind: str) -> list[Stage]:
        return [stage for stage in self.stages.values() if stage.kind == kind]

    def retry_target_of(self, stage: Stage) -> Stage | None:
        """Where a failure of the stage goes when no edge takes it. Only goal gates use the graph's targets."""
        names = [stage.retry_target, stage.fallback_retry_target]
        if stage.goal_gate:
            names += [self.retry_target, self.fallback_retry_target]
        return next((self.stages[name] for name in names if name in self.stages), None)

    def diagnostic(self, at: int, rule: str, severity: Severity, message: str, fix: str) -> Diagnostic:
        return self.source.diagnostic(at, rule, severity, message, fix)

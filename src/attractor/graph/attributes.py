"""Which attributes there are, and where each has a meaning."""

from attractor.graph import dialects
from attractor.graph.pipeline import Edge, Pipeline, Stage
from attractor.graph.values import readers

STAGE_READERS = readers(Stage)
EDGE_READERS = readers(Edge)
GRAPH_READERS = readers(Pipeline)
INHERITED = {"default_fidelity": "fidelity", "default_thread": "thread_id"} | {
    name: name
    for group in (
        ("llm_model", "llm_provider", "fallback_models", "reasoning_effort", "system_prompt", "backend"),
        ("pass_env", "allowed_tools", "mcp_servers", "pre_tool_hook", "post_tool_hook", "max_visits"),
    )
    for name in group
}
"""Graph attributes that are the default of a stage attribute."""

SUPERVISED = ("child_graph", "child_workdir")
"""Graph attributes that are the default for supervisors alone."""
STAGE_KNOWN = {
    *STAGE_READERS,
    "type",
    "node_type",
    "class",
    "goal_gate",
    "output_schema",
    "prompt_file",
    "stop_condition",
}
EDGE_KNOWN = {*EDGE_READERS, "condition"}
GRAPH_KNOWN = {*GRAPH_READERS, *INHERITED, *dialects.INPUT_LISTS, *SUPERVISED, "model_stylesheet", "default_timeout"}
BOUNDS = {
    **dict.fromkeys(("max_turns", "max_tokens", "allowed_tools", "pre_tool_hook"), ("llm", "join")),
    **dict.fromkeys(("max_iterations", "max_cycles", "stop_condition", "child_graph"), ("child",)),
    "max_budget_usd": ("llm", "join", "fork", "child"),
    "pass_env": ("llm", "join", "tool"),
    "idempotent": ("tool",),
    "max_parallel": ("fork",),
}
"""Limits and permissions, each with the kinds of stage on which it has an effect."""

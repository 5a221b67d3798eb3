"""How a session behaves."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from attractor.agent.hooks import Hooks
from attractor.agent.profiles import Profile
from attractor.llm.messages import Json
from attractor.llm.retry import RetryPolicy


class SessionConfig(Struct, kw_only=True):
    """The model, its effort and the limits may be changed between any two calls."""

    model: str = ""
    provider: str | None = None
    fallback_models: Sequence[str] = ()
    reasoning_effort: str | None = None
    max_tokens: int | None = None
    provider_options: dict[str, Json] = {}
    retry: RetryPolicy = RetryPolicy()
    context_window: int | None = None
    """By default the model's own."""

    profile: Profile | None = None
    """By default the one for the model's vendor."""
    goal: str = ""
    instruction: str = ""
    system_prompt: str | None = None
    """In place of all the layers of the usual one."""

    max_turns: int = 0
    """The model's replies in the whole session. For all limits, 0 is none."""
    max_tool_rounds_per_input: int = 0
    max_subagent_depth: int = 1
    loop_detection_window: int = 10

    allowed_tools: str = ""
    hooks: Hooks = Hooks()
    pass_env: tuple[str, ...] = ()
    command_timeout: float | None = None
    """In seconds. By default the profile's."""
    max_command_timeout: float = 600
    tool_output_limits: Mapping[str, int] = {}
    """Characters, by the tool's name."""
    tool_line_limits: Mapping[str, int] = {}

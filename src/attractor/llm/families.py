"""What a family of models takes. Each adapter holds a table of its own."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from attractor.llm.calls import Request
from attractor.llm.errors import ConfigurationError, UnsupportedToolChoiceError

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Family(Struct, frozen=True):
    pattern: str = ""
    """A regular expression that is searched for in a model's id. The first family that matches counts."""
    efforts: Sequence[str] = ()
    """Empty for models that do not reason."""
    default_effort: str = "none"
    """What the model does when it is asked for none in particular."""
    thinking: str = ""
    """How reasoning is asked for, in the adapter's own terms."""
    sampling: Literal["always", "without_reasoning", "never"] = "always"
    forced_tools: Literal["always", "without_reasoning", "never"] = "always"
    max_output: int | None = None

    def effort(self, request: Request, warnings: list[str]) -> str | None:
        """The effort nearest to what was asked for, or None to send none."""
        if (wanted := request.reasoning_effort) is None or wanted in self.efforts:
            return wanted
        if wanted not in EFFORTS:
            raise ConfigurationError(f"reasoning_effort cannot be {wanted!r}; use one of {', '.join(EFFORTS)}")
        rank = EFFORTS.index(wanted)
        nearest = min(self.efforts, key=lambda effort: abs(EFFORTS.index(effort) - rank - 0.1), default=None)
        if nearest or wanted != "none":
            warnings.append(f"{request.model} has no reasoning effort `{wanted}`, so {nearest or 'none'} was sent")
        return nearest

    def samples(self, request: Request, effort: str | None, warnings: list[str]) -> dict[str, float]:
        """Those of `temperature` and `top_p` that are set, and that the model takes at this effort."""
        given = {name: value for name in ("temperature", "top_p") if (value := getattr(request, name)) is not None}
        if given and not self._allows(self.sampling, effort):
            warnings.append(f"{request.model} takes no {' or '.join(given)} at this effort, so it was left out")
            return {}
        return given

    def check_tool_choice(self, request: Request, effort: str | None) -> None:
        if request.tool_choice.mode in ("required", "named") and not self._allows(self.forced_tools, effort):
            when = " while it reasons" * (self.forced_tools != "never")
            raise UnsupportedToolChoiceError(f"{request.model} cannot be made to call a tool{when}; use `auto`")

    def _allows(self, rule: str, effort: str | None) -> bool:
        return rule == "always" or (rule == "without_reasoning" and (effort or self.default_effort) == "none")


def family_of(model: str, families: Sequence[Family]) -> Family:
    return next((family for family in families if re.search(family.pattern, model)), Family())

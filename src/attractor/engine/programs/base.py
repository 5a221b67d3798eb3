"""What the driver asks of an agent program, and what the program's stream comes to."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from attractor.agent.permissions import Permissions
from attractor.engine.backend import model_of
from attractor.errors import AttractorError
from attractor.graph.pipeline import Stage
from attractor.journal.records import Settings
from attractor.llm import catalog
from attractor.llm.calls import Usage
from attractor.llm.messages import Json, ToolCall

TURN_LIMIT = "the agent reached max_turns before it had finished"
_STAGE_SETTINGS = (
    *("allowed_tools", "max_turns", "max_tokens", "reasoning_effort"),
    *("fallback_models", "mcp_servers", "pre_tool_hook", "post_tool_hook"),
)


class Order(Struct, frozen=True, kw_only=True):
    """What one start of a program is to do."""

    stage: Stage
    settings: Settings
    model: str
    instructions: str
    session: str
    resumes: bool
    budget_usd: float
    turns: int
    """How many model calls it may make. 0 is no limit."""
    hidden: list[str]
    """The variables that the program needs, and its commands must not see."""
    scratch: Path
    """A folder beside the workdir that it may use."""
    private: Path
    """A folder for files that set it up."""

    def file(self, name: str, text: str) -> str:
        (self.private / name).write_text(text, encoding="utf-8")
        return str(self.private / name)


class Began(Struct):
    session: str
    model: str = ""


class Said(Struct):
    text: str


class Returned(Struct):
    call: str
    output: str
    is_error: bool = False
    denied: bool = False


class Spent(Struct):
    """One model call, from a program that tells of each."""

    model: str
    usage: Usage
    goes_on: bool


class Ended(Struct, kw_only=True):
    text: str = ""
    """The closing reply, if it is not just what was last said."""
    unfinished: str = ""
    """Why the stage fails."""
    fault: str = ""
    """Why the run pauses."""
    out_of_money: bool = False
    usage: dict[str, Usage] | None = None
    """Since the program started, by model."""
    session_usage: Usage | None = None
    session_usd: float | None = None
    """These two count from the session's beginning."""


Event = Began | Said | ToolCall | Returned | Spent | Ended


class Program(ABC):
    """One start of a program."""

    name: ClassVar[str]
    vendor: ClassVar[str]
    logins: ClassVar[tuple[str, ...]]
    """How the names of its own variables begin."""
    enforces: ClassVar[tuple[str, ...]]
    editing_tools: ClassVar[tuple[str, ...]] = ()
    lost_session: ClassVar[str]
    """What it writes to stderr when it has no such session."""
    meters_calls: ClassVar[bool] = False
    hides_cut_offs: ClassVar[bool] = False
    """Whether a refusal, or a reply that was cut off, looks like any other."""
    takes_instructions: ClassVar[bool] = False
    """If not, they go before the prompt."""

    def __init__(self, order: Order) -> None:
        self.order = order

    @abstractmethod
    def arguments(self) -> list[str]: ...

    @abstractmethod
    def read(self, line: Json) -> Iterator[Event]: ...

    def variables(self) -> dict[str, str]:
        return {}

    @classmethod
    def own_variables(cls) -> list[str]:
        return [name for name in os.environ if name.startswith(cls.logins) and name.isidentifier()]

    @classmethod
    def serves(cls, model: str, provider: str = "") -> bool:
        """Whether the model is its vendor's, or is left open."""
        prefix, rest = catalog.split_provider(model)
        vendor = catalog.vendor_of(catalog.vendors_id(rest if prefix == cls.vendor else model))
        return catalog.provider_name(provider) in ("", cls.vendor) and (not model or vendor == cls.vendor)

    @classmethod
    def model_for(cls, model: str, stage: Stage) -> str:
        """A default for the whole run that is another vendor's leaves the choice to the program."""
        prefix, rest = catalog.split_provider(model)
        if cls._is_anothers(model) and not stage.llm_model:
            return ""
        return catalog.vendors_id(rest if prefix == cls.vendor else model)

    @classmethod
    def _is_anothers(cls, model: str) -> bool:
        return catalog.vendor_of(catalog.vendors_id(model.rpartition("/")[2])) not in (None, cls.vendor)

    @classmethod
    def check(cls, stage: Stage, settings: Settings) -> None:
        """Raise if the stage or the run asks for something that this program would ignore."""
        asked = {name: getattr(stage, name) for name in _STAGE_SETTINGS} | {
            "--no-tools": settings.no_tools,
            "a whole system prompt": settings.system_prompt,
            f"--{settings.confinement.kind}": settings.confinement.kind != "local",
        }
        if ignored := [name for name, value in asked.items() if value and name not in cls.enforces]:
            raise AttractorError(f"it cannot enforce {', '.join(ignored)}; leave that out, or use the backend `agent`")
        model, provider = model_of(stage, settings)
        if stage.llm_model and cls._is_anothers(model):
            raise AttractorError(f"it cannot run {model}; give --map-model {stage.llm_model}=MODEL, or another backend")
        if stage.llm_provider and not cls.serves("", provider):
            raise AttractorError(f"it cannot use the provider {provider}; leave that out, or use the backend `agent`")
        try:
            Permissions(stage.allowed_tools)
        except AttractorError as error:
            raise AttractorError(f"there is a fault in its {error}") from error


def allows_every_command(permissions: Permissions) -> bool:
    """No pattern lets an empty command through."""
    return permissions.refusal(ToolCall("", "shell", {"command": ""})) is None

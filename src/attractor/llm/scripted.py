"""A provider that reads its replies from a script, so that a run needs no key and costs nothing."""

from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from attractor.config import parse_toml
from attractor.errors import AttractorError
from attractor.llm.adapters.base import ProviderAdapter
from attractor.llm.calls import FinishReason, Request
from attractor.llm.client import Client
from attractor.llm.errors import ConfigurationError
from attractor.llm.families import Family
from attractor.llm.messages import Json, Part, Text, ToolCall
from attractor.llm.streaming import Assembler, StreamEvent

REPORTING_TOOL = "report_outcome"


class Visit(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What the model does on one visit: each call in a turn of its own, then its verdict, then its reply.

    The fields from `suggested_next_ids` on are read only by scenarios, which also stand in for commands and people.
    """

    calls: list[Json] = []
    """Each has `tool`, and that tool's arguments."""
    reply: str = "Done."
    outcome: str = ""
    label: str = ""
    notes: str = ""
    context: Json = {}
    suggested_next_ids: tuple[str, ...] = ()
    exit_code: int = 0
    stdout: str = ""
    stderr: str = ""
    answer: str = ""
    error: str = ""
    timed_out: bool = False
    hangs: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(call.get("tool"), str) for call in self.calls):
            raise ValueError('each call needs `tool`, as in { tool = "shell", command = "ls" }')

    def verdict(self) -> Json:
        given = {name: value for name in ("outcome", "label", "notes", "context") if (value := getattr(self, name))}
        return given and {"outcome": "success"} | given


class Script(Struct, forbid_unknown_fields=True, omit_defaults=True):
    stage: dict[str, Annotated[list[Visit], Meta(min_length=1)] | Visit] = {}
    """A stage's visits, in order. The last one repeats. `STAGE@LANE` has those of one branch or item."""
    default: Visit | None = None

    @staticmethod
    def parse(text: str, origin: str) -> "Script":
        script = parse_script(text, _ScenarioAsScript, origin)
        if not (script.stage or script.default):
            raise AttractorError(f'{origin} scripts nothing; add [[stage.NAME]] with reply = "..."')
        return script

    def place(self, stage: str, number: int, lane: str, number_on_lane: int) -> tuple[str, int]:
        """The entry that a visit falls under, and its number there."""
        return (own, number_on_lane) if (own := f"{stage}@{lane}") in self.stage else (stage, number)

    def visit(self, entry: str, number: int) -> Visit | None:
        visits = self.stage.get(entry) or self.default
        return visits[min(number, len(visits)) - 1] if isinstance(visits, list) else visits


class _ScenarioAsScript(Script):
    """A scenario file will do as a script. What only a test reads is passed over."""

    name: str = ""
    pipeline: str = ""
    files: Json = {}
    vars: Json = {}
    max_steps: int = 0
    workdir: str = ""
    expect: Json = {}
    scenario: list[Json] = []


_Shape = TypeVar("_Shape", bound=Script)


def parse_script(text: str, shape: type[_Shape], origin: str | Path) -> _Shape:
    try:
        return parse_toml(text, shape, origin)
    except AttractorError as error:
        if "stage[...]" not in str(error):
            raise
        import tomllib

        # The message leaves out the stage's name, so each is read alone to find the one at fault.
        data = tomllib.loads(text)
        for table in (data, *data.get("scenario", ())) if "$.scenario" in str(error) else (data,):
            for name, visits in table.get("stage", {}).items():
                try:
                    msgspec.convert({"stage": {name: visits}}, Script)
                except msgspec.ValidationError as fault:
                    raise AttractorError(f"{origin}: {fault}".replace("$.stage[...]", f"stage.{name}")) from error
        raise


class ScriptedAdapter:
    """Finds its place by a request's tags, such as `stage`, `visit` and `turn`, so it has no state to lose."""

    name = "scripted"
    default_model = "scripted"
    price_list = ""

    def __init__(self, script: Script) -> None:
        self.script = script

    async def stream(self, request: Request) -> AsyncGenerator[StreamEvent]:
        tags = request.tags
        stage, number = tags.get("stage", "") + tags.get("agent", ""), int(tags.get("visit", 1))
        place = self.script.place(stage, number, tags.get("lane", ""), int(tags.get("lane_visit", 1)))
        if (visit := self.script.visit(*place)) is None:
            raise ConfigurationError(f"the script has no [[stage.{stage}]] and no [default]")
        reply = Assembler(self.name, request.model)
        reply.put(_turn(visit, request, f"{stage}_{number}"))
        reply.finish(FinishReason("stop"))
        for event in reply.drain():
            yield event

    def family(self, model: str) -> Family:
        return Family()

    async def close(self) -> None:
        pass


class ScriptedClient(Client):
    """Sends every request to the script, whatever model it names."""

    def __init__(self, script: Script) -> None:
        super().__init__({ScriptedAdapter.name: ScriptedAdapter(script)})

    def resolve(self, model: str | None, provider: str | None) -> tuple[ProviderAdapter, str]:
        return self.providers[ScriptedAdapter.name], ScriptedAdapter.default_model


def _turn(visit: Visit, request: Request, name: str) -> Part:
    calls, text = visit.calls if request.tools and request.tags.get("prompt", "1") == "1" else [], visit.reply
    if verdict := visit.verdict():
        if any(tool.name == REPORTING_TOOL for tool in request.tools):
            calls = [*calls, {"tool": REPORTING_TOOL, **verdict}]
        else:
            text += "\n\n" + msgspec.json.encode(verdict).decode()
    if not (turn := request.tags.get("turn", "0")).isdigit() or int(turn) >= len(calls):
        return Text(text)
    arguments = dict(calls[int(turn)])
    return ToolCall(f"call_{name}_{turn}", arguments.pop("tool"), arguments)

"""The seam between an LLM stage and whatever does its work."""

import math
from typing import Protocol

import msgspec
from msgspec import Struct

from attractor.agent.recorder import new_task
from attractor.engine.run import Step
from attractor.graph.answers import Answers
from attractor.graph.pipeline import Stage
from attractor.graph.values import names
from attractor.graph.variables import Lookup, expand
from attractor.journal.records import CallReserved, CallSettled, Outcome, Settings, Turn
from attractor.llm import catalog
from attractor.llm.transcript import Entry, Opened, Transcript


class Reply(Struct, frozen=True):
    text: str
    unfinished: str = ""
    """Why the work did not end normally, as after a refusal or at a turn limit. It fails the stage."""
    outcome: Outcome | None = None
    """The verdict, from a backend that has its own way to get one."""


class Conversation:
    """A transcript that lives in the journal. It is the agent's recorder."""

    def __init__(self, step: Step, session: str) -> None:
        self.step = step
        self.session = session
        self.transcript: Transcript = step.lane.transcript(session)

    def record(self, entry: Entry) -> None:
        same = None
        if isinstance(entry, Opened):  # Tools are most of an opening, and the same for most stages.
            same = next((at for at, tools in self.step.run.state.tool_sets.items() if tools == entry.tools), None)
            entry = entry if same is None else Opened(entry.system, [])
        self.step.run.record(Turn(entry, self.session, same, lane=self.step.lane.id))

    async def commit(self, entry: Entry | None = None) -> None:
        await self.step.before_effect(entry and Turn(entry, self.session, lane=self.step.lane.id))

    def child(self, name: str) -> "Conversation":
        return Conversation(self.step, f"{self.session}/{name}")

    def children(self) -> list[str]:
        paths = (session.rpartition("/") for session in self.step.lane.transcripts)
        return [name for parent, slash, name in paths if slash and parent == self.session]


class Task:
    """An LLM stage's work, as a backend is given it."""

    def __init__(self, step: Step, answers: Answers) -> None:
        self.step = step
        self.answers = answers
        self.conversation = Conversation(step, thread_of(step))

    @property
    def prompt(self) -> str:
        """What the model is to answer now: the stage's prompt, or the second request for a verdict."""
        return self.step.visit.prompts[-1]

    @property
    def reported(self) -> Outcome | None:
        return msgspec.convert(self.step.visit.notes.get("verdict"), Outcome | None)

    @property
    def tried_to_report(self) -> bool:
        return "verdict" in self.step.visit.notes

    def report(self, verdict: Outcome | None) -> None:
        """None stands for a report that could not be read. It too replaces the one before."""
        self.step.note("verdict", msgspec.to_builtins(verdict))

    def charge(self, usd: float, model: str = "custom") -> None:
        """Count what a backend has spent on calls of its own."""
        if not 0 <= usd < math.inf:
            raise ValueError(f"a charge is a number of dollars, from 0 up, and not {usd}")
        run, lane, call = self.step.run, self.step.lane.id, self.step.run.state.length
        run.record(CallReserved(usd, lane=lane))
        run.record(CallSettled(call, model, cost_usd=usd, lane=lane))

    def say(self, text: str) -> None:
        for entry in new_task(self.conversation.transcript, text):
            self.conversation.record(entry)


class Backend(Protocol):
    @property
    def has_tools(self) -> bool:
        """Whether the model can call `report_outcome`. If not, it is asked for its verdict in text."""
        ...

    async def __call__(self, task: Task) -> Reply:
        """Answer `task.prompt`. After a crash it is called again, and carries on from what it recorded."""
        ...


def calls_a_model(stage: Stage) -> bool:
    return stage.kind == "llm" or (stage.kind == "join" and bool(stage.prompt))


def fidelity_of(step: Step) -> str:
    return (step.edge and step.edge.fidelity) or step.stage.fidelity or "compact"


def thread_of(step: Step) -> str:
    """The conversation that the stage continues, or nothing if it has one of its own."""
    if fidelity_of(step) != "full":
        return ""
    named = step.stage.thread_id or (step.edge and step.edge.thread_id)
    thread = step.expand(named) if named else step.stage.subgraph
    return "@" + thread.replace("/", "-")


def model_of(stage: Stage, settings: Settings) -> tuple[str, str]:
    """The model and provider that a stage asks for. Either may be empty, which leaves it to the client."""
    model, provider = stage.llm_model or settings.model, stage.llm_provider
    if mapped := settings.map_model.get(model) or settings.map_model.get("*"):
        model, provider = mapped, ""  # The stage's provider was chosen for the old model.
    vendor = catalog.vendor_of(catalog.vendors_id(model.rpartition("/")[2]))
    if stage.llm_model or mapped:
        return model, provider or ("" if vendor else settings.provider)
    is_anothers = provider and (settings.provider or vendor) not in (None, catalog.provider_name(provider))
    return "" if is_anothers else model, provider or settings.provider


def fallbacks_of(stage: Stage, settings: Settings, lookup: Lookup) -> list[str]:
    """One value may name several models, or none."""
    models = names(expand(" ".join(stage.fallback_models), lookup))
    return [settings.map_model.get(model) or settings.map_model.get("*", model) for model in models]

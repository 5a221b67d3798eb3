"""A run as its owner holds it, and a step of it as a handler sees it."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from attractor.engine.values import lookup_for
from attractor.graph.pipeline import Edge, Pipeline, Stage
from attractor.graph.variables import expand
from attractor.journal.lanes import Lane, Visit
from attractor.journal.questions import Question
from attractor.journal.records import Noted, Outcome, Record, Warned
from attractor.journal.writer import Journal

if TYPE_CHECKING:
    from attractor.engine.backend import Backend
    from attractor.engine.interviewers import Interviewer
    from attractor.engine.places import Places
    from attractor.engine.sources import Sources
    from attractor.llm.client import Client
    from attractor.llm.streaming import StreamEvent
    from attractor.workspace.local import Workspace

Handler = Callable[["Step"], Awaitable[Outcome]]


class Pause(Exception):
    """The run cannot go on until a person does something. It is no verdict on the work."""

    def __init__(self, reason: str, resume_with: str = "") -> None:
        super().__init__(reason)
        self.resume_with = resume_with


class Unanswered(Pause):
    """Lanes wait for people. Unlike other pauses, it does not halt the rest."""

    def __init__(self, questions: list[Question]) -> None:
        super().__init__("\n".join(f"`{question.stage}` is waiting for an answer" for question in questions[:10]))
        self.questions = questions

    def is_answered(self, run: "Run") -> bool:
        return any(question.id not in run.state.questions for question in self.questions)


class Handover(Pause):
    """This process must go, and another will carry the run on."""


class Cancelled(Exception):
    """A person has turned the work down. It ends this lane, and all those above it."""


class StageFailure(Exception):
    """Fails the stage from wherever inside it this is raised."""


class Services(Struct, kw_only=True):
    """What the engine is given to work with."""

    sources: "Sources"
    handlers: Mapping[str, Handler]
    backend_for: Callable[[Stage], "Backend"]
    client: "Client"
    places: "Places"
    interviewer: "Interviewer | None" = None
    on_delta: Callable[[str, "StreamEvent"], None] | None = None
    """Shown each lane's tokens as they arrive. They are not stored."""


class Run:
    def __init__(self, journal: Journal, services: Services) -> None:
        self.journal = journal
        self.state = journal.state
        self.record = journal.append
        self.services = services
        self.halted: Pause | None = None
        """Once set, no lane begins a new effect, and those in flight finish."""
        self.cancel_letter: int | None = None
        self.asking: set[str] = set()
        """The lanes whose question an interviewer has yet to answer."""
        self.budget_lines = defaultdict[tuple[str, ...], asyncio.Lock](asyncio.Lock)
        """Where model calls wait for money, by the stages whose caps they are under."""
        self._stir = asyncio.Event()

    def wake(self) -> None:
        """Let those who wait, for budget, an answer or a lane, look again."""
        self._stir.set()
        self._stir = asyncio.Event()

    def stirred(self) -> Awaitable[object]:
        return self._stir.wait()

    async def rest(self, seconds: float) -> None:
        """Sleep, unless the run halts meanwhile."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self.halted:
                    await self.stirred()
                raise self.halted

    async def before_effect(self, announcement: Record | None = None) -> None:
        """Put everything so far on disk, with the record that announces the effect, unless the run has halted."""
        if self.halted:
            raise self.halted
        if announcement:
            self.record(announcement)
        await self.journal.flush()

    def halt(self, pause: Pause) -> Pause:
        self.halted = self.halted or pause
        self.wake()
        return self.halted

    def warn(self, message: str) -> None:
        if message not in self.state.warnings:
            self.record(Warned(message))


class Step(Struct, gc=False):
    """One attempt at one stage. It is all that a handler is given."""

    run: Run
    pipeline: Pipeline
    lane: Lane
    stage: Stage
    visit: Visit

    @property
    def context(self) -> Mapping[str, Any]:
        """To change it, return an outcome with `context_updates`."""
        return MappingProxyType(self.lane.context)

    @property
    def workspace(self) -> "Workspace":
        return self.run.services.places.workspace(self.run, self.lane)

    @property
    def edge(self) -> Edge | None:
        """The edge by which the lane came here."""
        index = self.visit.start.edge
        return None if index is None else self.pipeline.edges[index]

    @property
    def elapsed(self) -> float:
        """The seconds that this attempt has taken, not counting pauses."""
        return self.run.state.clock(time.time()) - self.visit.began - self.visit.notes.get("held_for", 0)

    @property
    def folder(self) -> Path:
        """A folder that is this attempt's alone, which an agent may write in. It is made when it is named."""
        return self.run.services.places.scratch / f"step-{self.visit.step}"

    async def before_effect(self, announcement: Record | None = None) -> None:
        """As the run's, for an effect that may change files: a snapshot that is being taken comes first."""
        await self.run.services.places.settled(self.lane)
        await self.run.before_effect(announcement)

    def lookup(self, name: str) -> object:
        return lookup_for(self.lane, extra=self._own_value)(name)

    def _own_value(self, name: str) -> object:
        if name in ("stage.dir", "stage.status_file"):
            self.folder.mkdir(parents=True, exist_ok=True)
            return str(self.folder if name == "stage.dir" else self.folder / "status.json")
        return {"run.id": self.run.state.created.id, "run.workdir": self.lane.workdir}.get(name)

    def expand(self, text: str) -> str:
        return expand(text, self.lookup)

    def note(self, key: str, value: object) -> None:
        """Keep a value in `visit.notes`, where it will still be after a crash."""
        self.run.record(Noted(key, value, lane=self.lane.id))

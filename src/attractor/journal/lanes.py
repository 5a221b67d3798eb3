"""A lane is one walk through a pipeline: the main path, a branch or a child. A visit is its stay at a stage."""

from collections import deque
from typing import Any

from msgspec import Struct, field

from attractor.journal.records import LaneEnded, Outcome, StageStarted
from attractor.llm.transcript import Transcript

REMEMBERED_VISITS = 12


class Visit(Struct, gc=False):
    """One attempt at a stage."""

    start: StageStarted
    name: str
    """The stage's id, after those of the stages whose children it is in."""
    step: int
    number: int
    """Counts the attempts at this stage over the whole run, from 1."""
    began: float
    """On the run's clock, which stands still while the run does."""
    arrived_with: Outcome
    spent_usd: float = 0
    """By this attempt and those before it on this visit, confirmed or not."""
    prompts: list[str] = []
    thread: str = ""
    """The conversation that the prompts went to, if it outlives the visit."""
    notes: dict[str, Any] = {}
    outcome: Outcome | None = None
    tree: str = ""
    """The files as it left them, in a git repository."""


class Lane(Struct, kw_only=True):
    id: str
    file: str
    workdir: str
    inputs: dict[str, Any]
    context: dict[str, Any]
    prefix: str = ""
    visit: Visit | None = None
    outcome: Outcome = Outcome()
    """Of the last stage that finished."""
    finished: dict[str, Visit] = {}
    """The last visit to each stage."""
    visits: dict[str, int] = {}
    recent: deque[Visit] = field(default_factory=lambda: deque(maxlen=REMEMBERED_VISITS))
    """The last visits that did some work, oldest first."""
    transcripts: dict[str, Transcript] = {}
    redirects: int = 0
    restarts: int = 0
    tree: str = ""
    end: LaneEnded | None = None

    def transcript(self, session: str) -> Transcript:
        if session not in self.transcripts:
            self.transcripts[session] = Transcript()
        return self.transcripts[session]

    def restart(self) -> None:
        self.context = dict(self.inputs)
        self.outcome, self.finished, self.transcripts = Outcome(), {}, {}
        self.recent.clear()
        self.restarts += 1

    def finish(self, visit: Visit, outcome: Outcome) -> None:
        visit.outcome, visit.tree, visit.notes = outcome, self.tree, {}
        self.outcome = outcome
        self.finished[visit.start.stage] = visit
        publish(self.context, visit, outcome)
        if not outcome.carried_from and visit.start.kind != "start":
            self.recent.append(visit)
        if self.transcripts:
            threads = (name for name in self.transcripts if name.startswith("@") and "/" not in name)
            self.transcripts = {name: self.transcripts[name] for name in threads}


def publish(context: dict[str, Any], visit: Visit, outcome: Outcome) -> None:
    """Put a stage's results in a context. They are derived here so that the journal holds each text once."""
    stage, kind = visit.start.stage, visit.start.kind
    context.update(outcome.context_updates)
    context["outcome"] = context[f"{stage}.outcome"] = outcome.status
    context["preferred_label"] = outcome.preferred_label
    if outcome.carried_from or kind == "start":
        return
    context["last_stage"] = stage
    context[f"{stage}.output"] = outcome.output
    if kind == "tool":
        context["tool.output"] = outcome.output
        context["tool.last_line"] = outcome.output.rpartition("\n")[2].strip()
        context["tool.exit_code"] = context[f"{stage}.exit_code"] = outcome.exit_code
    elif kind == "llm":
        context["last_response"] = outcome.output
        context[f"{stage}.cost_usd"] = round(visit.spent_usd, 6)
    if kind in ("llm", "human"):
        context[f"{stage}.label"] = outcome.preferred_label

"""A lane is one walk through a pipeline: the main path, a branch or a child. A visit is its stay at a stage."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from attractor.graph.words import faults, is_failure, is_pass
from attractor.journal.questions import Question
from attractor.journal.records import Answered, LaneEnded, LaneOpened, Outcome, StageStarted
from attractor.llm.transcript import Transcript

REMEMBERED_VISITS = 12
STUCK_FAILURES = 3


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
    """By this attempt and those before it on this visit, its child lanes included, confirmed or not."""
    prompts: list[str] = []
    thread: str = ""
    """The conversation that the prompts went to, if it outlives the visit."""
    notes: dict[str, Any] = {}
    question: Question | None = None
    command_started: bool = False
    answer: Answered | None = None
    outcome: Outcome | None = None
    tree: str = ""
    """The files as it left them, in a git repository."""


class Lane(Struct, kw_only=True, eq=False):
    opened: LaneOpened
    parent: "Lane | None" = None
    inputs: dict[str, Any]
    """The values that came from the pipeline's author, or from whoever started the run."""
    context: dict[str, Any] = {}
    children: "dict[str, Lane]" = {}
    visit: Visit | None = None
    outcome: Outcome = Outcome()
    """Of the last stage that finished."""
    finished: dict[str, Visit] = {}
    """The last visit to each stage, on this lane or on one that it has kept."""
    visits: dict[str, int] = {}
    recent: deque[Visit] = field(default_factory=lambda: deque(maxlen=REMEMBERED_VISITS))
    """The last visits that did some work, oldest first."""
    transcripts: dict[str, Transcript] = {}
    steering: list[str] = []
    """Messages that wait for the lane's next LLM stage."""
    redirects: int = 0
    restarts: int = 0
    tree: str = ""
    commit: str = ""
    unsnapped_step: int = 0
    """The step whose snapshot is still to come."""
    llm_attempts: int = 0
    streaks: dict[str, tuple[str, int, int]] = {}
    """For each failing tool stage: the files, its failures on them, and `llm_attempts` at the last."""
    stuck_at: str = ""
    end: LaneEnded | None = None

    @classmethod
    def open(cls, opened: LaneOpened, parent: "Lane | None") -> "Lane":
        lane = cls(opened=opened, parent=parent, inputs=opened.inputs)
        if parent:
            lane.inputs = parent.inputs | opened.inputs if opened.inputs else parent.inputs
            lane.recent += parent.recent
            lane.steering, lane.tree, lane.commit = list(parent.steering), parent.tree, parent.commit
            parent.children[opened.lane] = lane
        lane.context = lane._first_context()
        return lane

    @property
    def id(self) -> str:
        return self.opened.lane

    @property
    def workdir(self) -> str:
        return self.opened.workdir

    @property
    def step(self) -> int:
        """The number of its latest visit, or 0 before its first."""
        return self.visit.step if self.visit else 0

    @property
    def last_work(self) -> Visit | None:
        """The last visit of its own that did some work."""
        return self.recent[-1] if self.recent and self.recent[-1].start.lane == self.id else None

    def id_for_child(self, name: str) -> str:
        escaped = name.replace("%", "%25").replace("/", "%2F") or "%"
        return f"{self.id}/{escaped}" if self.id else escaped

    def values_set(self) -> dict[str, Any]:
        """What the lane's own stages have put in the context, beside their usual results."""
        visits = sorted(self.finished.values(), key=lambda visit: visit.step)
        own = (visit.outcome for visit in visits if visit.outcome and visit.start.lane == self.id)
        return {key: value for outcome in own for key, value in outcome.context_updates.items()}

    def lineage(self) -> "Iterator[Lane]":
        """This lane, its parent, and so on."""
        lane: Lane | None = self
        while lane:
            yield lane
            lane = lane.parent

    def transcript(self, session: str) -> Transcript:
        if session not in self.transcripts:
            self.transcripts[session] = Transcript()
        return self.transcripts[session]

    def _first_context(self) -> dict[str, Any]:
        return {**(self.parent.context if self.parent else {}), **self.opened.inputs, **self.opened.values}

    def restart(self) -> None:
        self.context = self._first_context()
        self.outcome, self.finished, self.transcripts = Outcome(), {}, {}
        self.recent.clear()
        self.restarts += 1

    def finish(self, visit: Visit, outcome: Outcome) -> None:
        visit.outcome, visit.tree, visit.notes = outcome, self.tree, {}
        self.outcome = outcome
        self.finished[visit.start.stage] = visit
        if visit.start.kind == "fork":
            for branch in self.children.values():
                self._publish_stages(branch.finished)
        publish(self.context, visit, outcome)
        self._count_streak(visit, outcome)
        if not outcome.carried_from and visit.start.kind != "start":
            self.recent.append(visit)
        if self.transcripts:
            if visit.prompts:  # What came too late for this stage waits for the next.
                self.steering += (unheard := self.transcript(visit.thread).steering)
                unheard.clear()
            threads = (name for name in self.transcripts if name.startswith("@") and "/" not in name)
            self.transcripts = {name: self.transcripts[name] for name in threads}

    def _publish_stages(self, finished: dict[str, Visit]) -> None:
        """Of a branch's context, only its stages' own results reach the lane that forked."""
        for visit in finished.values():
            if visit.outcome and visit.name == self.opened.prefix + visit.start.stage:
                _publish_own(self.context, visit, visit.outcome)

    def _count_streak(self, visit: Visit, outcome: Outcome) -> None:
        """A command that keeps failing on the same files, though a model has had its turn, is stuck."""
        stage, kind = visit.start.stage, visit.start.kind
        self.llm_attempts += bool(visit.prompts) or kind in ("fork", "child")
        if kind == "human":
            self.streaks, self.stuck_at = {}, ""
        elif kind == "tool":
            files, failures, llm_attempts = self.streaks.pop(stage, ("", 0, 0))
            if is_failure(outcome.status) and (now := self.tree or outcome.files):
                failures = failures + (llm_attempts < self.llm_attempts) if now == files else 1
                self.streaks[stage] = (now, failures, self.llm_attempts)
                self.stuck_at = stage if failures >= STUCK_FAILURES else self.stuck_at

    def keep(self, lanes: "list[Lane]") -> None:
        """Take on the outcomes of child lanes. Where several ran one stage, a failure is the one that counts."""
        gathered: dict[str, Visit] = {}
        for lane in lanes:
            for visit in lane.finished.values():
                key = visit.name.removeprefix(self.opened.prefix)
                if key not in gathered or _doubt(visit) >= _doubt(gathered[key]):
                    gathered[key] = visit
        if dropped := self.children.keys() - {lane.id for lane in lanes}:  # With what they left on an earlier round.
            self.finished = {key: visit for key, visit in self.finished.items() if visit.start.lane not in dropped}
        self.finished |= gathered
        self._publish_stages(gathered)
        self.steering = []


def _doubt(visit: Visit) -> int:
    outcome = visit.outcome or Outcome("fail")
    return 2 if is_failure(outcome.status) else not is_pass(outcome.status) or faults(outcome.preferred_label)


def publish(context: dict[str, Any], visit: Visit, outcome: Outcome) -> None:
    """Put a stage's results in a context. They are derived here so that the journal holds each text once."""
    kind = visit.start.kind
    context.update(outcome.context_updates)
    context["outcome"], context["preferred_label"] = outcome.status, outcome.preferred_label
    _publish_own(context, visit, outcome)
    if outcome.carried_from or kind == "start":
        return
    context["last_stage"] = visit.start.stage
    if kind == "tool":
        context["tool.output"], context["tool.exit_code"] = outcome.output, outcome.exit_code
        context["tool.last_line"] = outcome.output.rpartition("\n")[2].strip()
    elif visit.prompts:
        context["last_response"] = outcome.output


def _publish_own(context: dict[str, Any], visit: Visit, outcome: Outcome) -> None:
    stage, kind = visit.start.stage, visit.start.kind
    context[f"{stage}.outcome"] = outcome.status
    if outcome.carried_from or kind == "start":
        return
    context[f"{stage}.output"] = outcome.output
    if kind == "tool":
        context[f"{stage}.exit_code"] = outcome.exit_code
    elif kind in ("llm", "human", "join", "child"):
        context[f"{stage}.label"] = outcome.preferred_label
        context[f"{stage}.cost_usd"] = round(visit.spent_usd, 6)

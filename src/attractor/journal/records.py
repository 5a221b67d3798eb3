"""The records that a run is made of. They hold changes, never the whole state."""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from attractor.journal.questions import Question
from attractor.llm.calls import Usage
from attractor.llm.transcript import Entry
from attractor.workspace.confinement import Confinement

Status = Literal["pending", "running", "paused", "interrupted", "completed", "failed", "cancelled"]
Ending = Literal["completed", "failed", "cancelled"]
ENDINGS = ("completed", "failed", "cancelled")


class Settings(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """How a run is carried out. A resume may change them."""

    model: str = ""
    """For stages that name none."""
    provider: str = ""
    map_model: dict[str, str] = {}
    max_budget_usd: float = 50.0
    max_steps: int = 1000
    provider_retries: int = 5
    script: str = ""
    """The text of the script that stands in for every model."""
    logs_dir: str = ""
    backend: str = "auto"
    auto_approve: bool = False
    no_tools: bool = False
    system_prompt: str = ""
    confinement: Confinement = Confinement()


class Outcome(Struct, frozen=True, omit_defaults=True, gc=False):
    """How a stage ended."""

    status: str = "success"
    """`success`, `partial_success`, `retry`, `fail`, `skipped`, or a word that the pipeline's edges invent."""
    preferred_label: str = ""
    suggested_next_ids: tuple[str, ...] = ()
    context_updates: dict[str, Any] = {}
    notes: str = ""
    failure_reason: str = ""
    output: str = ""
    stderr: str = ""
    exit_code: int | None = None
    timed_out: bool = False
    files: str = ""
    """Of a failed command outside git: a fingerprint of the files that it failed on."""
    explicit: bool = False
    """A model or a person said so."""
    carried_from: str = ""
    """The stage whose outcome this is, when a diamond or an exit only passes it on."""
    edge: int | None = None
    """The edge that a person chose, by its place in the pipeline's edges."""


class _Record(Struct, omit_defaults=True, kw_only=True, tag=True, gc=False):
    at: float = 0
    """Unix time, set by the journal."""


class _LaneRecord(_Record, kw_only=True):
    lane: str = ""
    """The main path is the lane with no name."""


class Origin(Struct, frozen=True):
    """Where the files of a run with a worktree of its own came from."""

    workdir: str
    head: str
    """The commit that its review branch begins at."""
    files: str
    """The commit whose files it starts with."""


class Remote(Struct, frozen=True):
    """Where the files of a fleet's run come from, and where its branch goes."""

    url: str
    ref: str = "HEAD"
    setup: str = ""
    """A command for each fresh checkout."""
    commit: str = ""
    """What the ref named when the run was created."""
    clone: str = ""
    """The root of the repository that held the pipeline's file, on the machine that submitted it."""
    allowed_env: tuple[str, ...] | None = None
    """If given, all that `pass_env` may name."""


class RunCreated(_Record):
    id: str
    name: str
    goal: str
    file: str
    files: dict[str, str]
    """The run's own copy of the pipeline and of what it includes, by path."""
    workdir: str
    inputs: dict[str, Any]
    """The first context. Only these values come from the pipeline's author or from whoever started it."""
    settings: Settings
    origin: Origin | None = None
    remote: Remote | None = None

    @property
    def users_workdir(self) -> Path:
        """The folder that the run was started in, also when it works in a worktree."""
        return Path((self.origin or self).workdir)


class Forked(_Record):
    """The records before this one were copied from another run, without their cost."""

    run: str


class RunQueued(_Record):
    """The run waits for a process of this queue, such as a server's, to take it."""

    queue: str
    settings: Settings


class Arrived(_Record):
    """A worker checks the run's files out afresh."""

    folder: str
    """The run's folder on that worker. Its workdirs and artifacts lie in it."""


class Shipped(_Record):
    """These git refs of the run have moved, and the store's parcels hold all that they lead to."""

    refs: dict[str, str]


class RunStarted(_Record):
    """A process has taken the run, for the first time or again."""

    settings: Settings


class RunStopped(_Record):
    status: Status
    error: str = ""
    resume_with: str = ""
    """The options that `attractor resume` needs for the run to get further."""
    files_changed: list[str] | None = None
    """None outside a git repository."""
    remarks: list[str] = []
    branch: str = ""
    """The branch to review, which a run in a worktree of its own leaves at its end."""


class Warned(_LaneRecord):
    message: str


class StageStarted(_LaneRecord):
    stage: str
    kind: str
    edge: int | None = None
    """The edge taken, by its place in the pipeline's edges."""
    why: str = ""
    """Why this way, when it was not the only one."""
    attempt: int = 1
    delay: float = 0
    restart: bool = False
    redirect: bool = False
    """A goal gate that had not passed sent the run here."""


class StageFinished(_LaneRecord):
    stage: str
    outcome: Outcome
    touched: bool = False
    """It may have changed files, so a snapshot follows."""


class Snapshotted(_LaneRecord):
    """The lane's files stood as in this git tree after that step. Step 0 is the run's start."""

    tree: str
    commit: str
    step: int


class Claimed(_LaneRecord):
    """A branch that shares a folder has written this file."""

    path: str


class CommandStarted(_LaneRecord):
    """A tool stage that must not run twice is about to run."""


class Included(_Record):
    """A child pipeline was loaded in mid-run. These are the run's copies of its files."""

    source: str
    file: str
    files: dict[str, str]


class LaneOpened(_LaneRecord):
    name: str
    source: str
    workdir: str
    prefix: str = ""
    """What goes before a stage's id to name it in the whole run."""
    parent: str = ""
    edge: int | None = None
    """The fork's edge on which a branch begins. A child pipeline begins at its start."""
    until: str = ""
    """The stage before which a branch ends."""
    base: str = ""
    """The commit that its worktree began from, if it has one of its own."""
    inputs: dict[str, Any] = {}
    values: dict[str, Any] = {}
    """Both are added to the parent's context. Only `inputs` can be trusted as scripts."""


class Joined(_LaneRecord):
    """The lane takes on the outcomes of these child lanes, and drops the others."""

    kept: list[str]


class Asked(_LaneRecord):
    question: Question

    @property
    def deadline(self) -> float | None:
        """The Unix time at which a run in a queue takes the default answer."""
        return self.at + timeout if (timeout := self.question.timeout) is not None and self.question.default else None


class Answered(_LaneRecord):
    question: str
    text: str
    by: str


class SteeringQueued(_LaneRecord):
    """A message for the lane's agent, now or at its next LLM stage."""

    text: str


class LaneEnded(_LaneRecord):
    status: Ending
    error: str = ""


class Noted(_LaneRecord):
    """Something that a handler must still know after a crash, until its stage finishes."""

    key: str
    value: Any


class Turn(_LaneRecord):
    """An entry in a conversation with a model."""

    entry: Entry
    session: str = ""
    """A thread's name begins with `@`, and outlives the stage. A subagent's holds a `/`."""
    tools: int | None = None
    """Of an `Opened` that is stored without its tools: the number of the earlier record that has the same."""


class CallReserved(_LaneRecord):
    """A model call is about to be sent. This record's number is its id."""

    usd: float
    """The most that it can cost."""


class CallSettled(_LaneRecord):
    call: int
    model: str
    usage: Usage = Usage()
    cost_usd: float = 0
    unconfirmed_usd: float = 0
    """The most that it can have cost, when the provider never said."""
    error: str = ""


Record = (
    RunCreated
    | RunQueued
    | Arrived
    | Shipped
    | RunStarted
    | RunStopped
    | Warned
    | StageStarted
    | StageFinished
    | Snapshotted
    | Claimed
    | CommandStarted
    | Forked
    | Included
    | LaneOpened
    | Joined
    | Asked
    | Answered
    | SteeringQueued
    | LaneEnded
    | Noted
    | Turn
    | CallReserved
    | CallSettled
)

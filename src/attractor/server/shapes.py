"""What requests and replies hold. The OpenAPI document is made from these."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from attractor.graph.source import Diagnostic
from attractor.journal.questions import Option
from attractor.journal.records import Status
from attractor.journal.store import Listing
from attractor.runs.outline import Outline

Count = Annotated[int, Meta(ge=0, le=10**9)]
Included = Annotated[dict[str, str], Meta(max_length=200, description="The files that it names, by relative path.")]


class _Given(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Validation(_Given, kw_only=True):
    dot_source: str
    files: Included = {}
    context: dict[str, Any] | None = None
    svg: Annotated[bool, Meta(description="Also draw it.")] = False


class Resumption(_Given, kw_only=True):
    model: str | None = None
    provider: str | None = None
    max_budget_usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    max_steps: Annotated[int, Meta(ge=1, le=10**9)] | None = None


class Submission(Resumption, kw_only=True):
    dot_source: str
    files: Included = {}
    context: dict[str, Any] | None = None
    goal: str | None = None
    ref: Annotated[str, Meta(pattern=r"^\w[\w./-]{0,200}$", description="For a fleet: the git ref.")] | None = None
    auto_approve: bool | None = None
    idempotency_key: Annotated[str, Meta(description="Or the header Idempotency-Key.")] | None = None


class Forking(Resumption, kw_only=True):
    stage: Annotated[str, Meta(description="The new run begins just before it. NAME#2 is its second visit.")]


class Answering(_Given):
    answer: Annotated[str, Meta(description="A choice's key or label, with any feedback after a colon.")]


class Steering(_Given):
    text: str


class Paging(_Given, kw_only=True):
    status: Status | None = None
    waiting: Annotated[bool, Meta(description="Only runs that are paused or have an open question.")] = False
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50
    offset: Count = 0


class Following(_Given):
    after: Annotated[Count, Meta(description="Or the header Last-Event-ID.")] | None = None


class Format(_Given):
    format: Literal["json", "svg"] | None = None


class OfStage(_Given):
    stage: str


class OfChange(_Given):
    stage: str | None = None
    visit: Count | None = None


class Failure(Struct, omit_defaults=True):
    error: str
    diagnostics: list[Diagnostic] = []


class Health(Struct):
    status: Literal["ok"]


class Standing(Struct):
    id: str
    status: Status


class Steered(Struct):
    taken: Annotated[bool, Meta(description="If not, the message waits until the run goes on.")]


class Page(Struct):
    pipelines: list[Listing]
    next_offset: int | None


class Verdict(Struct):
    valid: bool
    diagnostics: list[Diagnostic]
    graph: Outline | None = None
    svg: str | None = None


class OpenQuestion(Struct, kw_only=True):
    qid: str
    question: str
    stage: str
    options: Annotated[list[str], Meta(description="The choices' labels. With none, any text is an answer.")]
    choices: list[Option]
    type: str
    default: str
    deadline: Annotated[float | None, Meta(description="The Unix time at which the default is taken.")]
    last_output: str
    files_changed: list[str]
    failure: str


class Values(Struct):
    values: dict[str, Any]


class Files(Struct):
    dot_source: str
    files: dict[str, str]


class Patch(Struct):
    diff: str
    truncated: bool


class Event(Struct):
    id: int
    event: str
    data: dict[str, Any]

"""How a run stands, as users are told it."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct

from attractor.graph.words import is_failure
from attractor.journal.folder import outline
from attractor.journal.questions import Question
from attractor.journal.records import ENDINGS, RunStopped, Status
from attractor.journal.state import RunState, Tally


class Report(Struct, kw_only=True):
    id: str
    name: str
    goal: str
    status: Status
    error: str | None
    """Why it failed or paused."""
    completed_nodes: list[str]
    """In order, every visit. A visit's retries are one entry."""
    unresolved: list[str]
    """The stages whose last visit failed."""
    current_node: str | None
    cost_usd: float
    unconfirmed_usd: float
    """The most that calls which never reported back can have cost. It counts toward the budget."""
    max_budget_usd: float
    steps: int
    duration: float
    """In seconds, not counting pauses."""
    stages: dict[str, Tally]
    models: dict[str, Tally]
    cache_hit_rate: float
    files_changed: list[str] | None
    """None outside a git repository, and until the run stops."""
    last_output: str
    """What the stage that failed the run, or else the last one, had to say."""
    questions: list[Question]
    """Those that wait for an answer."""
    warnings: list[str]
    scripted: bool
    next_command: str | None
    branch: str | None
    """The branch to review, once a run in a worktree of its own has ended."""
    forked_from: str | None
    workdir: str
    folder: str
    context: dict[str, Any]

    def __repr__(self) -> str:
        """Short, since a context can be megabytes, and `asyncio.run` takes the repr of its result."""
        return f"<Report {self.id}: {self.status}, {self.steps} steps, error={self.error!r}>"


def report_of(state: RunState, folder: Path, *, owned: bool) -> Report:
    created, main = state.created, state.main
    status = "interrupted" if state.status == "running" and not owned else state.status
    stop = state.stop or RunStopped(status)
    last = next((visit.outcome for visit in reversed(main.recent)), None)
    abandoned_usd = 0 if owned else sum(call.usd for call in state.reserved.values())
    return Report(
        id=created.id,
        name=created.name,
        goal=created.goal,
        status=status,
        error=stop.error or None,
        completed_nodes=state.completed,
        unresolved=_unresolved(state),
        current_node=main.visit.name if main.visit else None,
        cost_usd=round(state.cost_usd, 6),
        unconfirmed_usd=round(state.unconfirmed_usd + abandoned_usd, 6),
        max_budget_usd=state.settings.max_budget_usd,
        steps=state.steps,
        duration=round(state.clock(time.time() if status == "running" else state.updated), 3),
        stages=dict(state.stages),
        models=dict(state.models),
        cache_hit_rate=round(cache_hit_rate(state.models.values()), 4),
        files_changed=stop.files_changed,
        last_output="\n".join(filter(None, (last.output, last.stderr))) if last else "",
        questions=[asked.question for asked in state.questions.values()],
        warnings=[*state.warnings, *stop.remarks, *_unmerged(state)],
        scripted=bool(state.settings.script),
        next_command=_next_command(state, status, stop),
        branch=stop.branch or None,
        forked_from=state.forked_from or None,
        workdir=created.workdir,
        folder=str(folder),
        context=outline(main.context, folder),
    )


def _next_command(state: RunState, status: Status, stop: RunStopped) -> str | None:
    if state.questions and not stop.resume_with:
        first = next(iter(state.questions.values())).question
        which = f" --question {first.id}" * (len(state.questions) > 1)
        return f"attractor answer {state.created.id} {'CHOICE' if first.options else 'TEXT'}{which}"
    if status == "pending":
        return f"attractor logs -f {state.created.id}"
    if status in (*ENDINGS, "running"):
        return None
    return f"attractor resume {state.created.id} {stop.resume_with}".strip()


def _unmerged(state: RunState) -> list[str]:
    if state.status != "cancelled" or not any(lane.opened.base for lane in state.lanes.values()):
        return []
    return [f"its branches were never merged; to find their work: git for-each-ref refs/attractor/{state.created.id}"]


def _unresolved(state: RunState) -> list[str]:
    failed = (
        visit.name
        for lane in state.lanes.values()
        for visit in lane.finished.values()
        if visit.outcome and is_failure(visit.outcome.status) and not visit.outcome.carried_from
    )
    return list(dict.fromkeys(failed))


def cache_hit_rate(tallies: Iterable[Tally]) -> float:
    """The share of input tokens that were read from a provider's cache."""
    usages = [tally.usage for tally in tallies]
    return sum(usage.cache_read_tokens for usage in usages) / max(1, sum(usage.input_tokens for usage in usages))

"""A recorded run becomes a scenario, which is walked and compared with the record."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from attractor.engine.sources import Sources
from attractor.errors import AttractorError
from attractor.graph.paths import beside
from attractor.graph.source import PipelineError
from attractor.graph.words import is_failure
from attractor.journal.lanes import Lane
from attractor.journal.records import Forked, Outcome
from attractor.journal.state import RunState
from attractor.llm.scripted import Script, Visit
from attractor.runs.creation import unread_values
from attractor.runs.home import Home
from attractor.runs.loading import Extensions
from attractor.testing.rehearsal import Rehearsal
from attractor.testing.scenarios import Expect, Scenario, as_toml
from attractor.testing.trace import Stop, Trace, parting

_IDLE = ("start", "exit", "conditional", "fork")


class Replay(Struct, kw_only=True):
    id: str
    scenario: Scenario
    """It expects what was recorded."""
    status: str
    path: list[str]
    difference: str
    """Where the replay first went another way, and why. Empty if it did not."""

    def save(self, file: str | Path) -> None:
        """Write the scenario to a new file."""
        pipeline = os.path.relpath(self.scenario.pipeline, Path(file).parent.resolve())
        try:
            with open(file, "x", encoding="utf-8") as out:
                out.write(as_toml(replace(self.scenario, pipeline=pipeline)))
        except OSError as error:
            raise AttractorError(f"cannot write {file}: {error.strerror}; name another file") from error


def replay(
    run_id: str, pipeline: str | Path | None = None, *, home: str | Path | None = None, **extensions: Any
) -> Replay:
    """Walk a recorded run again, on its own copy of the pipeline or on an edited one. Nothing is called or run."""
    added = Extensions(**extensions)
    trace = _recorded(Home(home), run_id, added)
    scenario, created = _scenario(trace), trace.state.created
    if pipeline:
        scenario.pipeline = os.path.abspath(pipeline)
    played = Rehearsal(scenario, Script(), added)
    asyncio.run(played.perform(None if pipeline else created.files))
    difference = parting(scenario.expect.path or [], played.trace, played.ending)
    if not difference and (played.problems or played.status != scenario.expect.status):
        difference = f"it was to end {scenario.expect.status}, but ended {played.ending}"
    path = played.trace.path()
    return Replay(id=created.id, scenario=scenario, status=played.status, path=path, difference=difference)


def _recorded(home: Home, run_id: str, extensions: Extensions) -> Trace:
    try:
        state = RunState(created := home.created(home.find(run_id)))
        trace = Trace(state, Sources(created.files, state.included, extensions.loader, lambda _: None).load)
        records = iter(home.store.records(created.id, 1))
        try:
            for record in records:
                trace.apply(record)
        except (PipelineError, LookupError) as error:
            if not (fork := next((each for each in records if isinstance(each, Forked)), None)):
                raise
            problem = f"the run {created.id} is a fork whose pipeline lacks the branches or children it inherited"
            raise AttractorError(f"{problem}; replay {fork.run}, with --pipeline for the edit") from error
        return trace
    finally:
        home.close()


def _scenario(trace: Trace) -> Scenario:
    state, created = trace.state, trace.state.created
    script: dict[str, list[Visit]] = defaultdict(list)
    for entry, visit in _visits(state.main, trace.lanes[""]):
        script[entry].append(visit)
    pipeline = trace.load(created.file)
    mirrored = {f"graph.{name}": text for name, (text, _) in pipeline.written.items()}
    # What the pipeline itself supplied is left for it to supply, so that an edit to that counts.
    own = {"graph.goal": ""} | mirrored | pipeline.inputs
    unread = unread_values(pipeline, created.inputs)
    end = state.main.end
    return Scenario(
        stage=dict(script),
        name=f"run {created.id}",
        pipeline=created.file,
        vars={name: value for name, value in created.inputs.items() if own.get(name) != value and name not in unread},
        max_steps=state.settings.max_steps if end else max(state.steps, 1),
        expect=Expect(end.status if end else "paused", trace.path()),
    )


def _visits(lane: Lane, stops: list[Stop]) -> Iterator[tuple[str, Visit]]:
    """A stage in a branch is scripted for that branch alone, since branches come to it in no set order."""
    for stop in stops:
        kind, outcome = stop.stage.kind, stop.visit.outcome
        entry = _entry(lane, stop)
        if kind == "fork" and stop.stage.timeout and not stop.over_limit:
            yield entry, Visit(timed_out=bool(outcome and outcome.timed_out))
            stop.lanes = [] if outcome and outcome.timed_out else stop.lanes
        if kind == "child" and not _can_walk(lane, stop):
            stop.lanes = []
        elif kind in ("fork", "child"):
            for branch, its_stops in stop.branches():
                if not stop.was_cut_short(branch):
                    yield from _visits(branch, its_stops)
                elif first := next((each for each in its_stops if each.stage.kind not in _IDLE), None):
                    yield _entry(branch, first), Visit(hangs=True)
            continue
        if not (kind in _IDLE or (kind == "join" and not stop.visit.prompts) or stop.over_limit):
            yield entry, _visit(stop, outcome) if outcome or stop.visit.answer else Visit(hangs=True)


def _entry(lane: Lane, stop: Stop) -> str:
    return stop.visit.name + f"@{lane.id}" * any(each.opened.edge is not None for each in lane.lineage())


def _can_walk(lane: Lane, stop: Stop) -> bool:
    """Not a child that a stage wrote, or that the clock stopped. Its recorded result stands in for such a one."""
    source = beside(lane.opened.source, stop.stage.child_graph)
    return bool(stop.lanes) and all(
        child.opened.source == source and (child.end or stop.visit.outcome is None) for child, _ in stop.lanes
    )


def _visit(stop: Stop, outcome: Outcome | None) -> Visit:
    stage = stop.stage
    if outcome is None or stage.kind == "human":
        return Visit(answer=stop.visit.answer.text if stop.visit.answer else "")
    failed, is_model = is_failure(outcome.status), stage.kind in ("llm", "join")
    if is_model and failed and not outcome.explicit:
        return Visit(timed_out=True) if outcome.timed_out else Visit(error=outcome.failure_reason or "it failed")
    derived = ("parallel.",) if is_model else ()
    if stage.schema is not None:
        derived += (f"{stage.id}.",)
    context = {k: v for k, v in outcome.context_updates.items() if k != stage.output_key and not k.startswith(derived)}
    verdict = Visit(
        outcome=outcome.status,
        label=outcome.preferred_label,
        notes=outcome.failure_reason or outcome.notes,
        context=context,
        suggested_next_ids=outcome.suggested_next_ids,
    )
    if stage.kind != "tool":
        return replace(verdict if outcome.explicit or not is_model else Visit(), reply=outcome.output)
    if failed and outcome.exit_code is None and not outcome.timed_out:
        return Visit(error=outcome.failure_reason)
    said_more = outcome.exit_code == 0 and verdict != Visit(outcome="success")
    ran = {"stdout": outcome.output, "stderr": outcome.stderr, "timed_out": outcome.timed_out}
    return replace(verdict if said_more else Visit(), exit_code=outcome.exit_code or 0, **ran)

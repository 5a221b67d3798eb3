"""A run on the real walker and handlers, in memory, with a script in place of all that lies outside."""

import asyncio
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from attractor.config import read_text
from attractor.engine import verdicts
from attractor.engine.backend import Backend, Reply, Task
from attractor.engine.handlers import tool
from attractor.engine.handlers.registry import BUILT_IN, custom
from attractor.engine.places import Place, Places
from attractor.engine.run import Handler, Pause, Run, Services, StageFailure, Step, Unanswered
from attractor.engine.sources import Sources
from attractor.engine.walker import walk
from attractor.errors import AttractorError
from attractor.graph.answers import Answers, answers_of
from attractor.graph.paths import beside
from attractor.graph.pipeline import Stage
from attractor.graph.source import did_you_mean
from attractor.graph.words import OUTCOMES, is_failure, is_pass, outcome_word
from attractor.journal.lanes import Lane
from attractor.journal.questions import Question
from attractor.journal.records import Outcome, Record, RunStarted, Settings
from attractor.journal.state import RunState
from attractor.journal.writer import Journal
from attractor.llm.scripted import Script, ScriptedClient, Visit
from attractor.runs.creation import create
from attractor.runs.loading import Extensions
from attractor.testing.scenarios import Scenario
from attractor.testing.trace import Trace
from attractor.workspace.local import CommandResult

_TIMED_OUT = Outcome("fail", failure_reason="it ran past its timeout", timed_out=True)


class _Memory(Journal):
    def __init__(self, trace: Trace) -> None:
        self.trace, self.state = trace, trace.state

    def append(self, record: Record) -> None:
        record.at = time.time()
        self.trace.apply(record)

    async def flush(self) -> None:
        await asyncio.sleep(0)


class _Hurried(Run):
    async def rest(self, seconds: float) -> None:
        pass


class _Scratch(Places):
    def _open(self, workdir: str) -> Place:
        """The folder for temporary files may lie in someone's repository, which must get no snapshots."""
        return Place(super()._open(workdir).workspace, None)


class Rehearsal:
    """It is the run's backend and its interviewer. After `perform`, it tells what happened."""

    has_tools = True

    def __init__(self, scenario: Scenario, base: Script, extensions: Extensions) -> None:
        self.scenario = scenario
        self.script = Script(base.stage | scenario.stage, scenario.default or base.default)
        self.extensions = extensions
        self.played: dict[str, int] = defaultdict(int)
        """How far each of the script's entries was used."""
        self.problems: list[str] = []
        self.status = self.error = ""

    @property
    def ending(self) -> str:
        return f"{self.status} ({self.error})" if self.error else self.status

    async def perform(self, files: Mapping[str, str] | None = None) -> None:
        """With `files`, the pipeline is read from there."""
        with tempfile.TemporaryDirectory(prefix="attractor-test-") as scratch:
            run = self._prepare(Path(scratch).resolve(), files)
            if self.scenario.workdir and (unknown := list(self.unknown(self.script.stage, so_far=True))):
                raise AttractorError("\n".join(unknown))  # The stage that was meant would run its real command.
            try:
                end = await walk(run, run.state.main)
                self.status, self.error = end.status, end.error
            except Pause as pause:
                self.status, self.error = "paused", "\n".join(self.problems) or str(pause) or "a stage did not finish"
            finally:
                await run.services.places.leave()

    def _prepare(self, scratch: Path, files: Mapping[str, str] | None) -> Run:
        scenario, work = self.scenario, scratch / "work"
        if scenario.files:
            files = {beside(scenario.pipeline, name): text for name, text in scenario.files.items()}
            files[scenario.pipeline] = read_text(scenario.pipeline)
        if not scenario.workdir:
            work.mkdir()
        elif Path(scenario.workdir).is_dir():
            shutil.copytree(scenario.workdir, work, symlinks=True, ignore=shutil.ignore_patterns(".git", scratch.name))
        else:
            raise AttractorError(f"its workdir, {scenario.workdir}, is not a folder")
        created, loaded, _ = create(
            "test",
            scenario.pipeline,
            self.extensions,
            workdir=work,
            goal=None,
            variables=scenario.vars,
            given_files=files,
            options={},
        )
        created.at = time.time()
        state = RunState(created)
        self.sources = Sources(created.files, state.included, self.extensions.loader, lambda _: None)
        self.sources.loaded |= loaded
        self.trace = Trace(state, self.sources.load)
        services = Services(
            sources=self.sources,
            handlers=defaultdict[str, Handler](
                lambda: self._custom, BUILT_IN | {"tool": self._command, "child": self._child, "fork": self._fork}
            ),
            backend_for=self._backend,
            client=ScriptedClient(self.script),
            places=_Scratch(scratch / "private", created, Settings().confinement, {}),
            interviewer=self,
        )
        run = _Hurried(_Memory(self.trace), services)
        max_steps = scenario.max_steps or loaded[created.file].max_steps or Settings().max_steps
        run.record(RunStarted(Settings(max_steps=max_steps)))
        return run

    def kinds(self) -> dict[str, str]:
        """Of each stage that a scenario can name: the pipeline's own, and its children's."""
        opened = [lane.opened for stops in self.trace.lanes.values() for stop in stops for lane, _ in stop.lanes]
        files = [(each.prefix, each.source, ()) for each in (self.trace.state.main.opened, *opened)]
        kinds: dict[str, str] = {}
        queue = list[tuple[str, str, tuple[str, ...]]](dict.fromkeys(files))
        for prefix, file, outer in queue:
            for name, stage in self.sources.load(file).stages.items():
                kinds[prefix + name] = stage.kind
                child = stage.kind == "child" and beside(file, stage.child_graph)
                if child in self.sources.loaded and child not in outer:
                    queue.append((f"{prefix}{name}/", child, (*outer, child)))
        return kinds

    def unknown(self, entries: Iterable[str], so_far: bool = False) -> Iterator[str]:
        """`so_far` allows any stage of a child that has yet to be written."""
        kinds = self.kinds()
        unread = {f"{name}/" for name, kind in kinds.items() if kind == "child" and so_far}
        unread -= {name.rpartition("/")[0] + "/" for name in kinds}
        for name in dict.fromkeys(entry if entry in kinds else entry.partition("@")[0] for entry in entries):
            if name not in kinds and not name.startswith(tuple(unread)):
                advice = did_you_mean(name, kinds, "name one of the pipeline, or CHILD/STAGE")
                yield f"there is no stage `{name}`; {advice}"

    def _place(self, lane: Lane) -> tuple[str, int]:
        assert lane.visit
        name = lane.visit.name
        return self.script.place(name, lane.visit.number, lane.id, self.trace.state.lane_attempts[lane.id, name])

    def _is_scripted(self, lane: Lane) -> bool:
        return self._place(lane)[0] in self.script.stage

    def _cue(self, lane: Lane) -> Visit:
        entry, number = self._place(lane)
        if (visit := self.script.visit(entry, number)) is None:
            self._refuse(lane, "was reached, but nothing is scripted for it")
        self.played[entry] = max(self.played[entry], number)
        return visit

    def _play(self, step: Step) -> Visit:
        visit = self._cue(step.lane)
        if visit.hangs:
            raise Unanswered([])
        if visit.error:
            raise StageFailure(visit.error)
        return visit

    def _refuse(self, lane: Lane, problem: str) -> NoReturn:
        """Stop this lane alone, so that the others go as far as they would have."""
        self.problems.append(f"`{self._place(lane)[0]}` {problem}")
        raise Unanswered([])

    def _verdict(self, step: Step, visit: Visit, answers: Answers) -> Outcome | None:
        if not (fields := visit.verdict()):
            return None
        try:
            return verdicts.from_fields(fields | {"suggested_next_ids": visit.suggested_next_ids}, answers)
        except verdicts.Unclear as problem:
            self._refuse(step.lane, f"cannot give its scripted verdict: {problem}")

    def _backend(self, stage: Stage) -> Backend:
        return self

    async def __call__(self, task: Task) -> Reply:
        step, visit = task.step, self._play(task.step)
        if visit.timed_out:
            return Reply("", outcome=_TIMED_OUT)
        verdict = self._verdict(step, visit, task.answers)
        if not visit.calls:
            return Reply(visit.reply, outcome=verdict)
        if not self.scenario.workdir:
            self._refuse(step.lane, "has `calls`, which run only in a scenario that sets `workdir`")
        from attractor.engine.agent_backend import AgentBackend

        return await AgentBackend()(task)

    async def _command(self, step: Step) -> Outcome:
        is_named = any(step.visit.name in (entry, entry.partition("@")[0]) for entry in self.script.stage)
        if self.scenario.workdir and not is_named:
            return await tool.tool_stage(step)
        visit = self._play(step)
        tool.command_of(step)  # A command that could not be put together fails here too.
        # A default's other verdicts are meant for models.
        applies = self._is_scripted(step.lane) or outcome_word(visit.outcome or "success") == "fail"
        if applies and self._verdict(step, visit, answers_of(step.pipeline, step.stage)):
            fields = visit.verdict() | {"suggested_next_ids": visit.suggested_next_ids}
            Path(str(step.lookup("stage.status_file"))).write_bytes(msgspec.json.encode(fields))
        exit_code = None if visit.timed_out else visit.exit_code
        return tool.outcome_of(step, CommandResult(visit.stdout, visit.stderr, exit_code, 0))

    async def _child(self, step: Step) -> Outcome:
        if self._is_scripted(step.lane):
            return self._stand_in(step)
        if not self.scenario.workdir:
            step.workspace.resolve(step.expand(step.stage.child_workdir) or ".").mkdir(parents=True, exist_ok=True)
        return await BUILT_IN["child"](step)

    async def _fork(self, step: Step) -> Outcome:
        is_late = self._is_scripted(step.lane) and self._play(step).timed_out
        return _TIMED_OUT if is_late else await BUILT_IN["fork"](step)

    async def _custom(self, step: Step) -> Outcome:
        given = self.extensions.handlers.get(step.stage.kind)
        return await custom(given)(step) if given and not self._is_scripted(step.lane) else self._stand_in(step)

    def _stand_in(self, step: Step) -> Outcome:
        visit = self._play(step)
        status = outcome_word(visit.outcome or "success")
        if not (is_pass(status) or status in (*OUTCOMES, *answers_of(step.pipeline, step.stage).outcomes)):
            self._refuse(step.lane, f"has the scripted outcome `{status}`, which none of its edges tests for")
        outcome = Outcome(status, visit.label, visit.suggested_next_ids, visit.context, output=visit.reply)
        outcome = replace(outcome, **{"failure_reason" if is_failure(status) else "notes": visit.notes})
        return _TIMED_OUT if visit.timed_out else outcome

    async def ask(self, question: Question, problem: str) -> str | None:
        lane = self.trace.state.lanes[self.trace.state.questions[question.id].lane]
        try:
            visit = self._cue(lane)
            if problem or not (visit.answer or visit.timed_out or visit.hangs):
                self._refuse(lane, f"needs an `answer`{': ' * bool(problem)}{problem}")
            if visit.timed_out and not question.timeout:
                self._refuse(lane, "cannot time out, since it has no `timeout`")
        except Unanswered:
            return None
        return (question.default if visit.timed_out else visit.answer) or None

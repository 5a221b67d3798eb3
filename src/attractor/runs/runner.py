"""The runner starts and resumes runs."""

import asyncio
import shutil
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, Self, Unpack

from attractor.engine.handlers.registry import BackendFunction, CustomHandler
from attractor.engine.interviewers import Interviewer
from attractor.engine.run import Run, Services
from attractor.errors import AttractorError
from attractor.graph.lint import Rule
from attractor.graph.load import Transform
from attractor.graph.pipeline import Pipeline
from attractor.graph.source import Diagnostic
from attractor.journal.folder import RunFolder
from attractor.journal.inbox import Answer
from attractor.journal.records import ENDINGS, Record, RunCreated, RunQueued, RunStopped, Settings, Warned
from attractor.journal.state import RunState
from attractor.journal.store import StoreError
from attractor.journal.writer import Journal, read_state
from attractor.llm.client import Client
from attractor.runs import forking, own_worktree, services, settings
from attractor.runs.creation import create, make_logs_dir
from attractor.runs.drive import drive
from attractor.runs.home import Home
from attractor.runs.loading import Extensions
from attractor.runs.locks import Busy
from attractor.runs.notify import StopHook
from attractor.runs.report import Report, report_of
from attractor.runs.settings import Changes, Options
from attractor.runs.traces import Traces
from attractor.workspace.worktrees import remove_all

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

Observer = Callable[[Run], None]
"""Called as this process takes a run, to add listeners to its journal."""


class Queue(Protocol):
    """Takes runs in place of the process that starts, resumes or answers them."""

    name: str

    async def put(self, run_id: str) -> None:
        """See to it that some process resumes the run, which is `pending` in the store."""
        ...


class Runner:
    """Use it with `async with`. One runner can have many runs going at once."""

    def __init__(
        self,
        *,
        home: Home | str | Path | None = None,
        client: Client | None = None,
        handlers: Mapping[str, CustomHandler] | None = None,
        backends: Mapping[str, BackendFunction] | None = None,
        transforms: Sequence[Transform] = (),
        rules: Sequence[Rule] = (),
        interviewer: Interviewer | None = None,
        observers: Sequence[Observer] = (),
        tracer_provider: "TracerProvider | None" = None,
        queue: Queue | None = None,
    ) -> None:
        """With a `queue`, each method returns as soon as the run is in it."""
        self.home = home if isinstance(home, Home) else Home(home)
        self.queue = queue
        self.extensions = Extensions(
            handlers=handlers or {}, backends=backends or {}, transforms=transforms, rules=rules
        )
        self.interviewer = interviewer
        self.observers = observers
        self._given_client = client
        self._traces = Traces(tracer_provider)

    @cached_property
    def client(self) -> Client:
        return self._given_client or Client.from_env()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._given_client is None and "client" in self.__dict__:
            await self.client.close()
        self.home.close()
        await self._traces.close()

    def validate(self, file: str | Path) -> list[Diagnostic]:
        return self.extensions.loader().check(str(file))

    async def run(
        self,
        file: str | Path,
        *,
        workdir: str | Path = ".",
        goal: str | None = None,
        variables: Mapping[str, object] | None = None,
        run_id: str | None = None,
        files: Mapping[str, str] | None = None,
        worktree: bool = False,
        **options: Unpack[Options],
    ) -> Report:
        """Run a pipeline until it ends or pauses. `AttractorError` means that it was refused, and nothing ran.

        With `files`, the pipeline and all that it includes are taken from there, by path, and not from the disk.
        With `worktree`, the run works on a copy of the workdir's files, and leaves a branch to review.
        """
        home, run = self.home, self.home.new_id(run_id)
        created, loaded, warnings = create(
            run,
            file,
            self.extensions,
            workdir=workdir,
            goal=goal,
            variables=variables or {},
            given_files=files,
            options=options,
        )
        async with self._owning(run, options) as hook:
            if worktree:
                await asyncio.to_thread(own_worktree.move_in, created, home.private(run))
            return await self._begin(created, loaded, map(Warned, warnings), hook)

    async def fork(
        self,
        run_id: str,
        stage: str,
        *,
        pipeline: str | Path | None = None,
        new_id: str | None = None,
        **changes: Unpack[Changes],
    ) -> Report:
        """Start a new run, in a worktree of its own, from just before a stage of this one. It pays only from there."""
        home, run = self.home, self.home.new_id(new_id)
        state = read_state(home.store, home.find(run_id))
        moment = forking.moment_before(home.store, state, stage)
        created, loaded, warnings = forking.create(run, state, moment, pipeline, self.extensions, changes)
        opening = [*forking.opening(moment, loaded[created.file], edited=bool(pipeline)), *map(Warned, warnings)]
        async with self._owning(run, changes) as hook:
            await asyncio.to_thread(own_worktree.move_in, created, home.private(run), moment.origin)
            return await self._begin(created, loaded, opening, hook)

    async def _begin(
        self, created: RunCreated, loaded: Mapping[str, Pipeline], opening: Iterable[Record], hook: StopHook
    ) -> Report:
        self.home.new_id(created.id)  # Another process may have used it before the lock was ours.
        journal = Journal.create(self.home.store, created)
        with ExitStack() as refused:
            if created.origin:
                refused.callback(self._discard, created.id, created.origin.workdir)
            given = self._services(journal.state, created.settings, loaded)
            if created.settings.logs_dir:
                make_logs_dir(Path(created.settings.logs_dir))
            refused.pop_all()
        with self.home.occupy(created.workdir, created.id):
            for record in opening:
                journal.append(record)
            return await self._drive(journal, created.settings, given, hook)

    def _discard(self, run: str, workdir: str) -> None:
        """Leave nothing of a run that was refused."""
        remove_all(Path(workdir), run, private := self.home.private(run))
        shutil.rmtree(private.parent, ignore_errors=True)

    async def resume(self, run_id: str, **changes: Unpack[Changes]) -> Report:
        """Carry a run on from where it stopped. One that has ended is only reported."""
        home, run = self.home, self.home.find(run_id)
        async with self._owning(run, changes) as hook:
            state = read_state(home.store, run)
            if state.status in ENDINGS:
                (folder := RunFolder(home.folder(state), state)).write()
                return report_of(state, folder.path, owned=False)
            if not Path(workdir := (state.created.origin or state.created).workdir).is_dir():
                raise AttractorError(f"the run's workdir, {workdir}, is gone; put it back to resume")
            chosen = settings.changed(state.settings, changes)
            given = self._services(state, chosen, {})
            with home.occupy(state.created.workdir, run):
                return await self._drive(Journal(home.store, state), chosen, given, hook)

    async def take(self, run: str, on_stop: str | None = None) -> float | None:
        """Carry on a run for its queue. Gives the Unix time at which a question's timeout makes it due again.

        Nobody is there to see a refusal, so one pauses the run, with the reason.
        """
        home = self.home
        if not (listing := home.store.listing(run)) or listing.status in ENDINGS:
            return None
        if listing.status == "paused" and not home.store.letters(run):
            deadline = read_state(home.store, run).deadline
            if deadline is None or deadline > time.time():
                return deadline
        try:
            report = await self.resume(run, on_stop=on_stop)
        except StoreError:
            raise
        except (AttractorError, OSError) as refusal:
            with home.own(run):
                journal = Journal(home.store, state := read_state(home.store, run))
                if state.status not in ENDINGS:
                    journal.append(RunStopped("paused", str(refusal)))
                    journal.commit()
            return None
        return read_state(home.store, run).deadline if report.questions else None

    async def answer(self, run_id: str, text: str, question: str | None = None) -> Report:
        """Answer a run's open question. If no process has the run, this one carries it on."""
        home, run = self.home, self.home.find(run_id)
        letter = Answer(home.question(run, question, text).id, text)
        home.store.post(run, letter)
        while letter in (waiting for _, waiting in home.store.letters(run)):
            if not home.is_owned(run):
                try:
                    return await self.resume(run)
                except Busy:
                    if not home.is_owned(run):  # It is the workdir that is busy.
                        raise
            await asyncio.sleep(0.05)
        return home.report(run)

    @asynccontextmanager
    async def _owning(self, run: str, options: Changes) -> AsyncGenerator[StopHook]:
        """The hook and the queue come after the lock is free, since either may take the run."""
        async with StopHook(*settings.on_stop(options), self.home, lambda: self.client.keys.values()) as hook:
            with self.home.own(run):
                yield hook
        if self.queue and (listing := self.home.store.listing(run)) and listing.status == "pending":
            await self.queue.put(run)

    def _services(self, state: RunState, chosen: Settings, loaded: Mapping[str, Pipeline]) -> Services:
        private = self.home.private(state.created.id)
        return services.assemble(state, chosen, private, self.extensions, self.client, self.interviewer, loaded)

    async def _drive(self, journal: Journal, chosen: Settings, given: Services, hook: StopHook) -> Report:
        run, folder = Run(journal, given), self.home.folder(journal.state)
        if self.queue:
            journal.append(RunQueued(self.queue.name, chosen))
            journal.commit()
            return report_of(journal.state, folder, owned=False)
        given.places.private.mkdir(parents=True, exist_ok=True)
        if journal.state.created.origin:
            await asyncio.to_thread(own_worktree.make, journal.state, given.places.private)
            journal.commit()  # What a fork inherits is not news.
        hook.watch(journal)
        self._traces.watch(journal)
        for observe in self.observers:
            observe(run)
        await drive(run, chosen, RunFolder(folder, run.state))
        return report_of(run.state, folder, owned=False)

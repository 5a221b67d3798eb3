"""The runner starts and resumes runs."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from msgspec.structs import replace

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
from attractor.journal.records import ENDINGS, Record, Remote, RunCreated, RunStopped, Settings, Warned
from attractor.journal.state import RunState
from attractor.journal.store import StoreError
from attractor.journal.writer import Journal, read_state
from attractor.llm.client import Client
from attractor.runs import forking, own_worktree, services, settings
from attractor.runs.creation import create, make_logs_dir
from attractor.runs.drive import drive
from attractor.runs.home import Home
from attractor.runs.loading import Extensions, only_passing
from attractor.runs.locks import Owned
from attractor.runs.notify import StopHook
from attractor.runs.queues import FleetQueue, Queue, Queues
from attractor.runs.removal import discard
from attractor.runs.report import Report, report_of
from attractor.runs.settings import Changes, Options
from attractor.runs.traces import Traces
from attractor.runs.travel.arrival import host
from attractor.runs.travel.remote import send_off
from attractor.runs.travel.shipping import Unshipped, inherit

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

Observer = Callable[[Run], None]
"""Called as this process takes a run, to add listeners to its journal."""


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
        fleet: FleetQueue | None = None,
        is_worker: bool = False,
    ) -> None:
        """A run that has a `remote` goes to the `fleet`, unless this is its worker. Any other goes to the `queue`, if
        there is one. A method returns as soon as its run is in either.
        """
        self.home = home if isinstance(home, Home) else Home(home)
        self._has_own_home = self.home is not home
        self._queues = Queues(self.home, queue, fleet)
        self.is_worker = is_worker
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
        if self._has_own_home:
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
        remote: Remote | None = None,
        **options: Unpack[Options],
    ) -> Report:
        """Run a pipeline until it ends or pauses. `AttractorError` means that it was refused, and nothing ran.

        With `files`, the pipeline and all that it includes are taken from there, by path, and not from the disk.
        With `worktree`, the run works on a copy of the workdir's files, and leaves a branch to review.
        With `remote`, a worker of the fleet does so, on a checkout of that repository.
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
            if remote:
                await asyncio.to_thread(send_off, created, remote, home.private(run))
            elif worktree:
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
            if remote := state.created.remote:
                await asyncio.to_thread(send_off, created, replace(remote, ref=remote.commit), home.private(run))
                opening.append(inherit(home.store, moment.run, run, moment.origin.files))
            else:
                await asyncio.to_thread(own_worktree.move_in, created, home.private(run), moment.origin)
            return await self._begin(created, loaded, opening, hook)

    async def _begin(
        self, created: RunCreated, loaded: Mapping[str, Pipeline], opening: Iterable[Record], hook: StopHook
    ) -> Report:
        self.home.new_id(created.id)  # Another process may have used it before the lock was ours.
        journal = Journal.create(self.home.store, created)
        if created.remote:
            await self._queues.check_fleet()  # Before the run is stored: one that was refused must not run later.
            journal.extend(opening)
            return self._queues.enqueue(journal, created.settings)
        with ExitStack() as refused:
            if created.origin:
                refused.callback(discard, self.home, created)
            given = self._services(journal.state, created.settings, loaded)
            if created.settings.logs_dir:
                make_logs_dir(Path(created.settings.logs_dir))
            refused.pop_all()
        with self.home.occupy(created.workdir, created.id):
            journal.extend(opening)
            return await self._drive(Run(journal, given), created.settings, hook)

    async def resume(self, run_id: str, **changes: Unpack[Changes]) -> Report:
        """Carry a run on from where it stopped. One that has ended is only reported."""
        home, run = self.home, self.home.find(run_id)
        async with self._owning(run, changes) as hook:
            state = read_state(home.store, run)
            if state.status in ENDINGS:
                (folder := RunFolder(home.folder(state), state)).write()
                return report_of(state, folder.path, owned=False)
            journal, chosen = Journal(home.store, state), settings.changed(state.settings, changes)
            if state.created.remote and not self.is_worker:
                return self._queues.enqueue(journal, chosen)
            if state.created.remote:
                hosted = await host(journal, home.private(run), lambda: self._services(state, chosen, {}))
                return await self._drive(hosted, chosen, hook)
            if not (workdir := state.created.users_workdir).is_dir():
                raise AttractorError(f"the run's workdir, {workdir}, is gone; put it back to resume")
            given = self._services(state, chosen, {})
            with home.occupy(state.created.workdir, run):
                return await self._drive(Run(journal, given), chosen, hook)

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
        except Exception as refusal:
            if isinstance(refusal, StoreError | Owned) and not isinstance(refusal, Unshipped):
                raise
            await self._pause(run, str(refusal) if isinstance(refusal, AttractorError) else repr(refusal), on_stop)
            return None
        return read_state(home.store, run).deadline if report.questions else None

    async def _pause(self, run: str, reason: str, on_stop: str | None) -> None:
        async with self._owning(run, {"on_stop": on_stop}) as hook:
            journal = Journal(self.home.store, read_state(self.home.store, run))
            if journal.state.status not in ENDINGS:
                hook.watch(journal)
                journal.append(RunStopped("paused", reason))
                journal.commit()

    async def answer(self, run_id: str, text: str, question: str | None = None) -> Report:
        """Answer a run's open question. If no process has the run, this one carries it on."""
        home, run = self.home, self.home.find(run_id)
        letter = Answer(home.question(run, question, text).id, text)
        home.store.post(run, letter)
        while home.is_unread(run, letter):
            if not home.is_owned(run):
                try:
                    return await self.resume(run)
                except Owned:
                    pass
            await asyncio.sleep(0.05)
        return home.report(run)

    @asynccontextmanager
    async def _owning(self, run: str, options: Changes) -> AsyncGenerator[StopHook]:
        """The hook and the queue come after the lock is free, since either may take the run."""
        async with StopHook(*settings.on_stop(options), self.home, lambda: self.client.keys.values()) as hook:
            with self.home.own(run):
                yield hook
        await self._queues.announce(run)

    def _services(self, state: RunState, chosen: Settings, loaded: Mapping[str, Pipeline]) -> Services:
        private, extensions = self.home.private(state.created.id), self.extensions
        if (remote := state.created.remote) and remote.allowed_env is not None:
            extensions = replace(extensions, rules=(*extensions.rules, only_passing(remote.allowed_env)))
        return services.assemble(state, chosen, private, extensions, self.client, self.interviewer, loaded)

    async def _drive(self, run: Run, chosen: Settings, hook: StopHook) -> Report:
        if self._queues.local:
            return self._queues.enqueue(run.journal, chosen)
        journal, private, folder = run.journal, run.services.places.private, self.home.folder(run.state)
        private.mkdir(parents=True, exist_ok=True)
        if run.state.created.origin:
            await asyncio.to_thread(own_worktree.make, run.state, private)
            journal.commit()  # What a fork inherits is not news.
        hook.watch(journal)
        self._traces.watch(journal)
        for observe in self.observers:
            observe(run)
        await drive(run, chosen, RunFolder(folder, run.state))
        return report_of(run.state, folder, owned=False)

"""The runner starts and resumes runs."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self, Unpack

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
from attractor.journal.records import ENDINGS, Settings, Warned
from attractor.journal.state import RunState
from attractor.journal.writer import Journal, read_state
from attractor.llm.client import Client
from attractor.runs import services, settings
from attractor.runs.creation import create, make_logs_dir
from attractor.runs.drive import drive
from attractor.runs.home import Home
from attractor.runs.loading import Extensions
from attractor.runs.locks import Busy
from attractor.runs.report import Report, report_of
from attractor.runs.settings import Changes, Options

Observer = Callable[[Run], None]
"""Called as this process takes a run, to add listeners to its journal."""


class Runner:
    """Use it with `async with`. One runner can have many runs going at once."""

    def __init__(
        self,
        *,
        home: str | Path | None = None,
        client: Client | None = None,
        handlers: Mapping[str, CustomHandler] | None = None,
        backends: Mapping[str, BackendFunction] | None = None,
        transforms: Sequence[Transform] = (),
        rules: Sequence[Rule] = (),
        interviewer: Interviewer | None = None,
        observers: Sequence[Observer] = (),
    ) -> None:
        self.home = Home(home)
        self.extensions = Extensions(
            handlers=handlers or {}, backends=backends or {}, transforms=transforms, rules=rules
        )
        self.interviewer = interviewer
        self.observers = observers
        self._given_client = client

    @cached_property
    def client(self) -> Client:
        return self._given_client or Client.from_env()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._given_client is None and "client" in self.__dict__:
            await self.client.close()
        self.home.close()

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
        **options: Unpack[Options],
    ) -> Report:
        """Run a pipeline until it ends or pauses. `AttractorError` means that it was refused, and nothing ran.

        With `files`, the pipeline and all that it includes are taken from there, by path, and not from the disk.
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
        journal = Journal.create(home.store, created)
        given = self._services(journal.state, created.settings, loaded)
        with home.own(home.new_id(run)), home.occupy(created.workdir, run):
            if created.settings.logs_dir:
                make_logs_dir(Path(created.settings.logs_dir))
            for warning in warnings:
                journal.append(Warned(warning))
            return await self._drive(journal, created.settings, given)

    async def resume(self, run_id: str, **changes: Unpack[Changes]) -> Report:
        """Carry a run on from where it stopped. One that has ended is only reported."""
        home, run = self.home, self.home.find(run_id)
        with home.own(run):
            state = read_state(home.store, run)
            if state.status in ENDINGS:
                (folder := RunFolder(home.folder(state), state)).write()
                return report_of(state, folder.path, owned=False)
            if not Path(state.created.workdir).is_dir():
                raise AttractorError(f"the run's workdir, {state.created.workdir}, is gone; put it back to resume")
            chosen = settings.changed(state.settings, changes)
            given = self._services(state, chosen, {})
            with home.occupy(state.created.workdir, run):
                return await self._drive(Journal(home.store, state), chosen, given)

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

    def _services(self, state: RunState, chosen: Settings, loaded: Mapping[str, Pipeline]) -> Services:
        private = self.home.private(state.created.id)
        return services.assemble(state, chosen, private, self.extensions, self.client, self.interviewer, loaded)

    async def _drive(self, journal: Journal, chosen: Settings, given: Services) -> Report:
        run, folder = Run(journal, given), self.home.folder(journal.state)
        given.places.private.mkdir(parents=True, exist_ok=True)
        for observe in self.observers:
            observe(run)
        await drive(run, chosen, RunFolder(folder, run.state))
        return report_of(run.state, folder, owned=False)

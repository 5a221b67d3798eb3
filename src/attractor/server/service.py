"""What the server does with runs, and the bounds that it keeps requests within."""

import asyncio
import contextlib
import hashlib
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from attractor.engine.sources import from_copies
from attractor.engine.values import first_values
from attractor.errors import AttractorError
from attractor.graph.pipeline import Pipeline
from attractor.graph.source import Diagnostic, PipelineError
from attractor.journal.inbox import Answer
from attractor.journal.records import Asked, Remote, RunCreated, Settings
from attractor.journal.state import RunState
from attractor.journal.store import Listing
from attractor.journal.writer import catch_up
from attractor.runs import drawing, settings
from attractor.runs.creation import MissingInputs
from attractor.runs.home import UnknownRun
from attractor.runs.loading import Extensions
from attractor.runs.manage import Manager
from attractor.runs.report import Report, report_of
from attractor.runs.runner import Runner
from attractor.runs.settings import Changes, Options
from attractor.server.shapes import Resumption, Submission, Validation
from attractor.server.stream import Audience
from attractor.workspace import confinement
from attractor.workspace.git import in_repository

ROOT = "/submitted"
"""Where a submission's files seem to be. They are kept in the journal, and nothing is read from there."""
MAIN = f"{ROOT}/pipeline.dot"
_STATES_KEPT = 32
_DRAWINGS_AT_ONCE = 4


class Conflict(AttractorError):
    pass


class Forbidden(AttractorError):
    pass


class Full(AttractorError):
    pass


class Service:
    def __init__(
        self,
        runner: Runner,
        audience: Audience,
        workdir: Path,
        options: Options,
        max_queued: int,
        remote: Remote | None,
    ) -> None:
        """The runner has a queue. `options` are for every new run, and their limits are the most that one can have."""
        self.runner = runner
        self.home = runner.home
        self.manager = Manager(runner.home)
        self.audience = audience
        self.workdir = workdir
        self._options = options
        self._caps = settings.for_new_run(None, workdir, options)
        if remote:
            self.home.shared_store()
        else:
            confinement.check(self._caps.confinement)
        self._remote = remote
        self._max_queued = max_queued
        self._in_git = bool(remote) or in_repository(workdir)
        self._easels = asyncio.Semaphore(_DRAWINGS_AT_ONCE)
        self._starting: set[str] = set()
        self._states: dict[str, RunState] = {}

    def listing(self, run: str) -> Listing:
        """Only a whole id will do: a prefix could come to mean another run."""
        if not (run.isascii() and run.isprintable() and (listing := self.home.store.listing(run))):
            raise UnknownRun(f"there is no run {run!r}")
        return listing

    async def state(self, run: str) -> RunState:
        """As far as it is on disk. The latest few are kept, so that asking again reads only what is new."""
        if (journal := self.audience.journal(run)) and journal.committed == journal.state.length:
            return journal.state
        born, state = self.listing(run).created, self._states.pop(run, None)
        if not (state and state.created.at == born):
            state = RunState(self.home.created(run))
        self._states[run] = await catch_up(self.home.store, state)
        if len(self._states) > _STATES_KEPT:
            del self._states[next(iter(self._states))]
        return state

    async def report(self, run: str) -> Report:
        was_owned = self.home.is_owned(run)
        state = await self.state(run)
        return report_of(state, self.home.folder(state), owned=was_owned or self.home.is_owned(run))

    async def questions(self, run: str) -> dict[str, Asked]:
        """Without those whose answer waits in the inbox for the run's turn."""
        state = await self.state(run)
        answered = {letter.question for _, letter in self.home.store.letters(run) if isinstance(letter, Answer)}
        return {name: asked for name, asked in state.questions.items() if name not in answered}

    async def pipeline(self, run: str) -> Pipeline:
        created = self.home.created(run)
        return (await asyncio.to_thread(Extensions().loader(from_copies(created.files)).load, created.file))[0]

    async def draw(self, pipeline: Pipeline) -> bytes:
        async with self._easels:
            return await drawing.draw(pipeline)

    async def load(self, draft: Submission | Validation) -> tuple[Pipeline, list[Diagnostic]]:
        loader = self.runner.extensions.loader(from_copies(_files(draft)))
        try:
            pipeline, warnings = await asyncio.to_thread(loader.load, MAIN, draft.context or ())
        except PipelineError as error:
            raise PipelineError(_as_submitted(error.diagnostics)) from error
        return pipeline, _as_submitted(warnings)

    async def submit(self, submission: Submission, key: str | None) -> tuple[str, bool]:
        """The run's id, and whether it is new. A key names the run, so it holds over a restart and between servers."""
        pipeline, _ = await self.load(submission)
        files, context, changes = _files(submission), submission.context or {}, self.changes(submission)
        if submission.auto_approve is not None:
            changes["auto_approve"] = submission.auto_approve
        run = f"key-{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:20]}" if key else self.home.new_id(None)
        if run in self._starting:
            raise Conflict("a request with this idempotency key is under way; send it again in a moment")
        if self.home.store.has(run):
            if not _repeats(self.home.created(run), submission, pipeline, changes):
                raise Conflict(f"this idempotency key was used for another submission, the run {run}")
            return run, False
        if submission.ref and not self._remote:
            raise AttractorError("`ref` is for a server that was started with --fleet; leave it out")
        self.make_room()
        options = cast(Options, {**self._options, **self.within_caps(pipeline), **changes})
        folder = self.workdir if self._in_git else self.workdir / run
        folder.mkdir(exist_ok=True)
        self._starting.add(run)
        try:
            await self.runner.run(
                MAIN,
                files=files,
                variables=context,
                goal=submission.goal,
                run_id=run,
                workdir=folder,
                worktree=self._in_git,
                remote=self._remote and replace(self._remote, ref=submission.ref or self._remote.ref),
                **options,
            )
        except MissingInputs as missing:
            raise MissingInputs(missing.names, "in `context`") from missing
        finally:
            self._starting.remove(run)
            if not (self._in_git or self.home.store.has(run)):
                with contextlib.suppress(OSError):
                    folder.rmdir()
        return run, True

    def check_confined(self, run: str) -> None:
        """To direct a run that is less confined than the server's own would be a way out of the sandbox."""
        own, its = self._caps.confinement, self.home.created(run).settings.confinement
        if own.kind != "local" and (its.kind == "local" or its.network > own.network):
            raise Forbidden(f"the run {run} is less confined than this server's runs; use the command line for it")

    def make_room(self) -> None:
        room = self._max_queued - len(self._starting)
        if room <= 0 or self.home.store.listings(statuses=["pending"], limit=1, offset=room - 1):
            raise Full(f"{self._max_queued:,} runs are waiting already; try again later, or raise --max-queued")

    def changes(self, asked: Resumption) -> Changes:
        """What a request asks to change, if it may."""
        for name in ("max_budget_usd", "max_steps"):
            if (getattr(asked, name) or 0) > (cap := getattr(self._caps, name)):
                flag = "--" + name.replace("_", "-")
                raise Forbidden(f"{name} is above this server's cap of {cap:g}; ask for less, or serve with {flag}")
        given = {name: getattr(asked, name) for name in Resumption.__struct_fields__}
        return Changes(**{name: value for name, value in given.items() if value is not None})

    def within_caps(self, wanted: Settings | Pipeline) -> Changes:
        caps, usd, steps = self._caps, wanted.max_budget_usd, wanted.max_steps
        return Changes(
            max_budget_usd=caps.max_budget_usd if usd is None else min(usd, caps.max_budget_usd),
            max_steps=min(steps or caps.max_steps, caps.max_steps),
        )


def _repeats(created: RunCreated, submission: Submission, pipeline: Pipeline, changes: Changes) -> bool:
    goal = {} if submission.goal is None else {"goal": submission.goal}
    try:
        inputs = first_values(pipeline, {**(submission.context or {}), **goal})
    except ValueError:
        return False
    has_same_files = created.files.items() <= _files(submission).items()
    has_same_ref = submission.ref in (None, created.remote and created.remote.ref)
    if not (has_same_files and has_same_ref):
        return False
    return settings.changed(created.settings, changes) == created.settings and inputs == created.inputs


def _as_submitted(found: list[Diagnostic]) -> list[Diagnostic]:
    """With the names that the client gave its files."""
    return [replace(d, file=d.file.removeprefix(f"{ROOT}/"), message=d.message.replace(f"{ROOT}/", "")) for d in found]


def _files(draft: Submission | Validation) -> Mapping[str, str]:
    files = {MAIN: draft.dot_source}
    for name, text in draft.files.items():
        path = posixpath.normpath(posixpath.join(ROOT, name))
        if name.startswith("/") or not path.startswith(f"{ROOT}/") or path in files:
            raise AttractorError(f"{name!r} cannot be a file's name; give a relative path of its own, with no `..`")
        files[path] = text
    return {path: text.removeprefix("\ufeff").replace("\r\n", "\n") for path, text in files.items()}

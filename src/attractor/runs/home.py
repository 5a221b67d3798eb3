"""The folder where runs live: the store, and for each run its run folder and its lock."""

import hashlib
import os
import re
import time
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from attractor.config import state_home
from attractor.errors import AttractorError
from attractor.graph.source import did_you_mean
from attractor.journal.inbox import Letter
from attractor.journal.questions import Question
from attractor.journal.records import RunCreated
from attractor.journal.sqlite import SqliteStore
from attractor.journal.state import RunState
from attractor.journal.store import Store, StoreError
from attractor.journal.writer import read_state
from attractor.runs import locks
from attractor.runs.report import Report, report_of

if TYPE_CHECKING:
    from attractor.journal.postgres import PostgresStore


class UnknownRun(AttractorError):
    pass


class UnknownQuestion(AttractorError):
    pass


class Home:
    def __init__(self, path: str | Path | None = None) -> None:
        """With no path, it is the one that the environment names, and its store may be a shared one."""
        self.path = Path(path).resolve() if path else state_home()
        self._database = "" if path else os.environ.get("ATTRACTOR_DATABASE_URL", "")

    @cached_property
    def store(self) -> Store:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in ("runs", "locks"):
                (self.path / name).mkdir(mode=0o700, exist_ok=True)
            # Closing any descriptor of an open database would drop this process's SQLite locks on it.
            if not self.has_store:
                (self.path / "runs.db").touch(0o600)
        except OSError as error:
            raise AttractorError(f"cannot keep runs in {self.path}: {error.strerror}; set ATTRACTOR_HOME") from error
        if not self._database:
            return SqliteStore(self.path / "runs.db")
        try:
            from attractor.journal.postgres import PostgresStore
        except ImportError as error:
            raise AttractorError("ATTRACTOR_DATABASE_URL is set; install Attractor with its `fleet` extra") from error
        return PostgresStore(self._database)

    @property
    def has_store(self) -> bool:
        """Whether `store` would find one, and not make one."""
        return bool(self._database) or (self.path / "runs.db").exists()

    def shared_store(self) -> "PostgresStore":
        if not self._database:
            raise AttractorError("a fleet needs the `fleet` extra, and PostgreSQL; set ATTRACTOR_DATABASE_URL")
        return cast("PostgresStore", self.store)

    def close(self) -> None:
        if store := self.__dict__.pop("store", None):
            store.close()

    def new_id(self, wanted: str | None) -> str:
        run = wanted or f"{os.urandom(3).hex()}-{time.strftime('%m%d-%H%M')}"
        if not re.fullmatch(r"[A-Za-z0-9](\.?[A-Za-z0-9_-]){0,63}", run) or run == "last" or run.endswith(".lock"):
            raise AttractorError(f"{run!r} cannot be a run's id; use up to 64 letters, digits, `-` and `_`")
        if self.store.has(run):
            raise AttractorError(f"the run {run} exists; choose another id, or continue it: attractor resume {run}")
        return run

    def find(self, name: str) -> str:
        """The id of the run that has this id, or the only one that begins with it, or is the `last`."""
        if not (name.isascii() and name.isprintable()):
            raise UnknownRun(f"there is no run {name!r} in {self.path}")
        if self.store.has(name):
            return name
        found = self.store.listings(limit=1) if name == "last" else self.store.listings(prefix=name or " ", limit=5)
        if len(found) > 1:
            raise UnknownRun(f"several runs begin with {name}: {', '.join(run.id for run in found)}")
        if not found:
            advice = did_you_mean(name, (run.id for run in self.store.listings(limit=50)), "see `attractor runs`")
            raise UnknownRun(f"there is no run {name} in {self.store.name if self._database else self.path}; {advice}")
        return found[0].id

    def created(self, run: str) -> RunCreated:
        if not isinstance(first := next(self.store.records(run, page_size=1), None), RunCreated):
            raise StoreError(f"run {run} in {self.store.name} has no records")
        return first

    def private(self, run: str) -> Path:
        """What the run keeps for itself, beside the files of its run folder."""
        return self.path / "runs" / run / ".private"

    def folder(self, state: RunState) -> Path:
        return Path(state.settings.logs_dir or self.path / "runs" / state.created.id)

    def own(self, run: str) -> AbstractContextManager[None]:
        if self._database:
            return locks.hold_in(self.shared_store(), run)
        return locks.hold(
            self._lock(run), str(os.getpid()), lambda pid: locks.Owned(f"the run {run} is live, in process {pid}")
        )

    def occupy(self, workdir: str, run: str) -> AbstractContextManager[None]:
        def refusal(other: str) -> locks.Busy:
            advice = "wait for it, or give this one its own files with --worktree"
            return locks.Busy(f"the run {other} is live in {workdir}; {advice}")

        return locks.hold(self._workdir_lock(workdir), run, refusal)

    def remove_workdir_lock(self, workdir: str) -> None:
        """Only for a workdir that is no more. Two runs could otherwise hold one lock each."""
        self._workdir_lock(workdir).unlink(missing_ok=True)

    def _workdir_lock(self, workdir: str) -> Path:
        return self.path / "locks" / f"workdir-{hashlib.sha256(os.fsencode(workdir)).hexdigest()[:32]}"

    def is_owned(self, run: str) -> bool:
        return self.shared_store().is_owned(run) if self._database else locks.is_held(self._lock(run))

    def remove_lock(self, run: str) -> None:
        """Only for the owner of a run that is no more."""
        self._lock(run).unlink(missing_ok=True)

    def _lock(self, run: str) -> Path:
        return self.path / "locks" / f"run-{run}"

    def is_unread(self, run: str, letter: Letter) -> bool:
        return any(waiting == letter for _, waiting in self.store.letters(run))

    def question(self, run: str, wanted: str | None, answer: str) -> Question:
        """The open question that this answers. It need be named, by its id or its stage, only if there are several."""
        state = read_state(self.store, run)
        questions = [asked.question for asked in state.questions.values()]
        found = [question for question in questions if wanted in (None, question.id, question.stage)]
        if not questions:
            raise UnknownQuestion(f"the run {run} is {state.status}, and has no open question")
        if len(found) != 1:
            listed = ", ".join(f"{question.id} ({question.stage})" for question in questions)
            raise UnknownQuestion(f"say which question with --question; the open ones are {listed}")
        found[0].read(answer)
        return found[0]

    def report(self, name: str) -> Report:
        """How a run stands. Any process may ask."""
        run = self.find(name)
        was_owned = self.is_owned(run)
        state = read_state(self.store, run)
        return report_of(state, self.folder(state), owned=was_owned or self.is_owned(run))

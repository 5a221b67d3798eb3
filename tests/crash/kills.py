"""Taking a run to its end through the command, with `kill -9` at random moments on the way."""

import os
import time
from contextlib import suppress
from pathlib import Path

from tests.crash.trial import ANSWER, RUN
from tests.support.project import finish, wait_until

ROOT = Path(__file__).parents[2]


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            found += map(int, listing.read_text().split())
    return found + [each for child in found for each in descendants(child)]


def survivors(folder, pids=()):
    """The live processes that are among these, or that work in the folder."""
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):  # One that has exited has no folder, even before it is reaped.
            if Path(os.readlink(f"/proc/{pid}/cwd")).is_relative_to(folder) or pid in pids:
                found.append(pid)
    return found


def _environment(trial):
    plugins = trial.project.folder / "plugins"
    (package := plugins / "stamp-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: stamp\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[attractor.handlers]\nstamp = tests.crash.plugin:stamp\n")
    return os.environ | {"PYTHONPATH": f"{plugins}:{ROOT}"}


def run_with_kills(trial, random, most):
    """Each kill comes 0 to 30 ms after a random record. Gives the number of kills that hit a live process."""
    project, environment, kills, answers = trial.project, _environment(trial), 0, 0
    while (state := trial.state()) is None or state.status not in ("completed", "failed", "cancelled"):
        arguments = ["resume", RUN]
        if state is None:
            arguments = ["run", trial.file, "--run-id", RUN, "--var", f"log={trial.log}"]
        elif state.status == "paused":
            assert state.questions, state.stop
            arguments, answers = ["answer", RUN, ANSWER], answers + 1
        process = project.start(*arguments, env=environment)
        family = []
        try:
            if kills < most:
                _await_record(trial, process, (state.length if state else 0) + random.randrange(60))
                time.sleep(random.uniform(0, 0.03))
                with suppress(OSError):
                    family = descendants(process.pid)
                process.kill()
            done = finish(process)
        finally:
            process.kill()
        assert done.code in (0, 3, -9), done
        kills += done.code == -9
        wait_until(lambda family=family: not survivors(project.folder, family), 10)
        trial.crashed()
    assert answers == 1, "an answer was asked for again"
    return kills


def _await_record(trial, process, number):
    with trial.store() as store:
        wait_until(lambda: process.poll() is not None or next(store.records(RUN, number), None), 90)

"""A real Temporal dev server, and workers that share no folder."""

import os
import socket
import subprocess
import threading
import uuid
from contextlib import contextmanager

import pytest

import attractor
from tests.support.fake import Reply
from tests.support.needs import ROOT, missing
from tests.support.postgres import free_port
from tests.support.project import wait_until

TEMPORAL = ROOT / ".tools/temporal/bin/temporal"


WORK = 'start -> work -> done; work [prompt="A private task"]'


@contextmanager
def temporal_server(home, port):
    """It keeps its history in memory."""
    if not TEMPORAL.exists():
        missing("the Temporal CLI that .ci/components installs")
    command = [TEMPORAL, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    with (home / "log").open("w") as log:
        server = subprocess.Popen(command, env={"HOME": str(home)}, stdout=log, stderr=log)

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0 and "Server:" in (home / "log").read_text()

    try:
        wait_until(is_up, 60)
        yield f"127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    with temporal_server(tmp_path_factory.mktemp("temporal"), free_port()) as address:
        yield address


class Model:
    """Makes its calls in turn. It holds back its first answer to one turn until it is let go."""

    def __init__(self, fake, *calls, held=None):
        self.fake, self.calls, self.held = fake, calls, held
        self.reached, self.released = threading.Event(), threading.Event()
        fake.respond = self

    def __call__(self, seen):
        if seen.turn == self.held and not self.reached.is_set():
            self.reached.set()
            self.released.wait(60)
        return self.calls[seen.turn] if seen.turn < len(self.calls) else Reply("A private reply")

    @property
    def turns(self):
        return [seen.turn for seen in self.fake.requests]


class Team:
    """The project's workdir is the repository that runs name by its URL."""

    def __init__(self, project):
        self.project, self.url, self.manager = project, f"file://{project.workdir}", attractor.Manager()

    def worker(self, *options, home=None):
        (home := home or self.project.folder / f"worker-{len(self.project.started)}").mkdir(exist_ok=True)
        with (home / "log").open("w") as log:
            own = {"HOME": str(home), "ATTRACTOR_HOME": str(home / "runs")}
            worker = self.project.start("worker", *options, env=os.environ | own, stderr=log)
        worker.home = home
        wait_until(lambda: "taking up to" in (home / "log").read_text() or worker.poll() is not None)
        assert worker.poll() is None, (home / "log").read_text()
        return worker

    def submit(self, body, *options):
        done = self.project.cli("run", self.project.pipeline(body), *self.options, "--detach", "--json", *options)
        assert done.code == 0, done
        return done.json["id"]

    @property
    def options(self):
        return "--fleet", "--repo", self.url

    def until(self, run, status):
        def stands():
            report = self.manager.report(run)
            assert report.status in (status, "pending", "running", "interrupted"), report.error
            return report.status == status and not self.manager.home.is_owned(run) and report

        return wait_until(stands, 60)

    def records(self, run):
        return [record for _, record in self.manager.history(run).records()]

    def file(self, run, name):
        return self.project.git("show", f"attractor/{run}:{name}")


@pytest.fixture
def team(project, temporal, fake, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal)
    monkeypatch.setenv("TEMPORAL_TASK_QUEUE", uuid.uuid4().hex)
    monkeypatch.setenv("ATTRACTOR_TAKEOVER_SECONDS", "3")
    project.write("base.txt", "base\n")
    project.write(".gitignore", "built\n")
    project.commit()
    team = Team(project)
    yield team
    team.manager.home.close()
    for log in project.folder.glob("worker-*/log"):
        print(log, log.read_text())
        assert "Traceback" not in log.read_text()

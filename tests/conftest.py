"""Every test runs in a scrubbed environment: no keys, no logins, no agent programs, and a home of its own."""

import os
import shutil
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.fake import FakeProvider
from tests.support.needs import REAL_ENVIRONMENT
from tests.support.postgres import Postgres
from tests.support.project import Project
from tests.support.serving import serve  # noqa: F401

AGENT_PROGRAMS = {"claude", "codex", "gemini", "bd"}

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Keep every test's runs in PostgreSQL.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--postgres"):
        items[:] = [item for item in items if not item.get_closest_marker("sqlite")]


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """A folder of links to the system's programs, less the agents."""
    folder = tmp_path_factory.mktemp("bin")
    found = {program.name: program for place in ("/bin", "/usr/bin") for program in Path(place).iterdir()}
    for name in ("bash", "git", "rg", "bwrap", "node"):
        if program := shutil.which(name, path=REAL_ENVIRONMENT["PATH"]):
            found[name] = program
    found["python3"] = os.path.realpath(sys.executable)
    for name in found.keys() - AGENT_PROGRAMS:
        (folder / name).symlink_to(found[name])
    return folder


@pytest.fixture(autouse=True)
def scrubbed_environment(programs, tmp_path, monkeypatch, request):
    for name in list(os.environ):
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    (home := tmp_path / "home").mkdir()
    scrubbed = {"PATH": programs, "HOME": home, "ATTRACTOR_HOME": home / "attractor", "LANG": "C.UTF-8"}
    for name, value in scrubbed.items():
        monkeypatch.setenv(name, str(value))
    with ExitStack() as stack:
        if request.config.getoption("--postgres") or request.node.get_closest_marker("fleet"):
            database = request.getfixturevalue("postgres").database()
            monkeypatch.setenv("ATTRACTOR_DATABASE_URL", stack.enter_context(database))
        yield


@pytest.fixture
def fake(monkeypatch):
    """A provider on loopback, which the environment points at."""
    provider = FakeProvider()
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value)
    yield provider
    provider.close()


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    for process in project.started:
        process.kill()
        process.wait()

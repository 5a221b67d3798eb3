import os
import shutil

import pytest

from attractor.workspace import docker, processes
from attractor.workspace.confinement import Confinement, open_workspace
from attractor.workspace.secrets import Secrets
from tests.support.docker import IMAGE, Engine
from tests.support.needs import missing


@pytest.fixture(scope="session")
def running_engine():
    engine = Engine()
    yield engine
    engine.close()


@pytest.fixture
def engine(running_engine, monkeypatch):
    running_engine.use(monkeypatch)
    return running_engine


@pytest.fixture(params=["local", "sandbox", "docker"])
def kind(request):
    if request.param == "docker":
        request.getfixturevalue("engine")
    elif request.param == "sandbox" and not shutil.which("bwrap"):
        missing("bubblewrap")
    return request.param


@pytest.fixture
async def opened(kind, project, monkeypatch):
    """Opens workspaces of each kind, and closes them after the test."""
    workspaces = []
    for module in (processes, docker):
        monkeypatch.setattr(module, "GRACE_SECONDS", 0.3)

    def open_one(root=project.workdir, **options):
        confinement = Confinement(kind, **{"image": IMAGE} | options)
        workspaces.append(open_workspace(root, project.folder / "scratch", Secrets(os.environ), confinement))
        return workspaces[-1]

    yield open_one
    for workspace in workspaces:
        await workspace.close()

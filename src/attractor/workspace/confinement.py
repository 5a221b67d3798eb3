"""How far a run's commands are confined, and the workspace that does it. Importing this is cheap."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from attractor.workspace.local import Workspace
    from attractor.workspace.secrets import Secrets

DEFAULT_IMAGE = "python:3.12-slim"


class Confinement(Struct, frozen=True, omit_defaults=True):
    kind: Literal["local", "sandbox", "docker"] = "local"
    image: str = ""
    """For Docker. Empty means the default image."""
    network: bool = False
    """Whether confined commands may use the network. Local ones always can."""


def check(confinement: Confinement) -> None:
    """Raise unless this machine can confine commands as asked."""
    if confinement.kind == "sandbox":
        from attractor.workspace import sandbox

        sandbox.check(confinement.network)
    elif confinement.kind == "docker":
        from attractor.workspace import docker

        docker.check(confinement.image or DEFAULT_IMAGE)


def open_workspace(
    root: Path, scratch: Path | None, secrets: "Secrets | None", confinement: Confinement
) -> "Workspace":
    if confinement.kind == "sandbox":
        from attractor.workspace.sandbox import SandboxWorkspace

        return SandboxWorkspace(root, scratch=scratch, secrets=secrets, network=confinement.network)
    if confinement.kind == "docker":
        from attractor.workspace.docker import DockerWorkspace

        image = confinement.image or DEFAULT_IMAGE
        return DockerWorkspace(root, scratch=scratch, secrets=secrets, network=confinement.network, image=image)
    from attractor.workspace.local import Workspace

    return Workspace(root, scratch=scratch, secrets=secrets)

"""How far a run's commands are confined, and the workspace that does it. Importing this is cheap."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from attractor.errors import AttractorError

if TYPE_CHECKING:
    from attractor.workspace.local import Workspace
    from attractor.workspace.secrets import Secrets


class Confinement(Struct, frozen=True, omit_defaults=True):
    kind: Literal["local", "sandbox", "docker"] = "local"
    image: str = ""
    """For Docker. Empty means the default image."""
    network: bool = False
    """Whether confined commands may use the network. Local ones always can."""


def check(confinement: Confinement) -> None:
    """Raise unless this machine can confine commands as asked."""
    if confinement.kind != "local":
        raise AttractorError(f"--{confinement.kind} is not available")


def open_workspace(
    root: Path, scratch: Path | None, secrets: "Secrets | None", confinement: Confinement
) -> "Workspace":
    from attractor.workspace.local import Workspace

    check(confinement)
    return Workspace(root, scratch=scratch, secrets=secrets)

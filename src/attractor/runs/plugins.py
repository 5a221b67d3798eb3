"""What installed packages add, through the entry point groups `attractor.handlers` and the like."""

import contextlib
import os
import sys
from functools import cache
from typing import Any

from attractor.errors import AttractorError


def installed(kind: str) -> dict[str, Any]:
    """The objects in the group `attractor.<kind>`, by name."""
    if not _any_installed(tuple(sys.path)):
        return {}
    from importlib.metadata import entry_points

    found: dict[str, Any] = {}
    for point in sorted(entry_points(group=f"attractor.{kind}"), key=lambda point: point.name):
        try:
            found[point.name] = point.load()
        except Exception as error:
            package = point.dist.name if point.dist else point.module
            raise AttractorError(
                f"the plug-in {point.value} does not load ({error!r}); mend or uninstall {package}"
            ) from error
    return found


@cache
def _any_installed(path: tuple[str, ...]) -> bool:
    """A quick look, since importlib.metadata alone would add half to the time of `attractor validate`."""
    for folder in filter(os.path.isdir, path):
        for name in os.listdir(folder):
            if name.endswith((".dist-info", ".egg-info")):
                with contextlib.suppress(OSError), open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
                    if b"[attractor." in file.read():
                        return True
    return False

"""What installed packages add, through the entry point groups `attractor.handlers` and the like."""

import contextlib
import os
import sys
from functools import cache, reduce
from importlib import import_module
from typing import Any

from attractor.errors import AttractorError


def declared(kind: str) -> dict[str, tuple[str, str]]:
    """The target and the package of each name in the group `attractor.<kind>`. Nothing is imported."""
    return _groups(tuple(sys.path)).get(f"[attractor.{kind}]", {})


def installed(kind: str) -> dict[str, Any]:
    """The objects in the group `attractor.<kind>`, by name."""
    found: dict[str, Any] = {}
    for name, (target, package) in sorted(declared(kind).items()):
        module, _, attributes = (part.strip() for part in target.partition("[")[0].partition(":"))
        try:
            found[name] = reduce(getattr, filter(None, attributes.split(".")), import_module(module))
        except Exception as error:
            problem = f"the plug-in {target} does not load ({error!r}); mend or uninstall {package}"
            raise AttractorError(problem) from error
    return found


@cache
def _groups(path: tuple[str, ...]) -> dict[str, dict[str, tuple[str, str]]]:
    """Read by hand, since importlib.metadata alone would add half to the time of `attractor validate`."""
    groups: dict[str, dict[str, tuple[str, str]]] = {}
    for folder in filter(os.path.isdir, path):
        for name in sorted(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))):
            group, package = "", name.rpartition(".")[0].partition("-")[0]
            with contextlib.suppress(OSError), open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
                for line in map(str.strip, file.read().decode(errors="replace").splitlines()):
                    if line.startswith("["):
                        group = line
                    elif "=" in line and not line.startswith("#"):
                        key, _, target = line.partition("=")
                        groups.setdefault(group, {}).setdefault(key.strip(), (target.strip(), package))
    return groups

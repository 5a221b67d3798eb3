"""Package exports that load on first use, so that a command pays only for what it touches."""

import sys
from collections.abc import Callable
from importlib import import_module


def exports(package: str, modules: dict[str, str]) -> Callable[[str], object]:
    """Make a package's `__getattr__`, and set its `__all__`, from the names that each module gives it."""
    homes = {name: module for module, names in modules.items() for name in names.split()}
    namespace = vars(sys.modules[package])
    namespace["__all__"] = sorted(homes)

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        namespace[name] = getattr(import_module(homes[name], package), name)
        return namespace[name]

    return load

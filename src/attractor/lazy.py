"""Package exports that load on first use, so that a command pays only for what it touches."""

import sys
from collections.abc import Callable
from importlib import import_module


def exports(package: str, modules: dict[str, str]) -> Callable[[str], object]:
    """Make a package's `__getattr__` from the names, separated by spaces, that each module gives it."""
    homes = {name: module for module, names in modules.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(homes[name], package), name)
        setattr(sys.modules[package], name, value)
        return value

    return load

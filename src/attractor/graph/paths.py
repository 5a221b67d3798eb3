"""How a pipeline names other files."""

import posixpath
from collections.abc import Callable

FileReader = Callable[[str], str]
"""Gives the text at a path, or raises `AttractorError`."""


def beside(file: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), path))


def child_paths(parent: str, workdir: object, name: str) -> tuple[str, str]:
    """Where a child pipeline is looked for: beside its parent, and then in the workdir."""
    return beside(parent, name), posixpath.normpath(posixpath.join(str(workdir), name))

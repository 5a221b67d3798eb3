"""Glob patterns: `*`, `?`, `[a-z]`, `{a,b}` and `**`. One without a slash matches at any depth."""

import fnmatch
import re
from collections.abc import Callable
from functools import cache

from attractor.workspace.local import WorkspaceError

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_ALTERNATIVES = 200
_MAX_LENGTH = 1000


def select(pattern: str, paths: list[str]) -> list[str]:
    """The paths that match. After a leading `!`, those that do not."""
    if pattern.startswith("!"):
        unwanted = set(select(pattern.lstrip("!"), paths))
        return [path for path in paths if path not in unwanted]
    return list({path: None for plain in _alternatives(pattern) for path in filter(_matcher(plain), paths)})


def _alternatives(pattern: str) -> list[str]:
    patterns = [pattern]
    for index, text in enumerate(patterns):
        if len(patterns) > _MAX_ALTERNATIVES or len(pattern) > _MAX_LENGTH:
            raise WorkspaceError("the glob pattern is too long, or has too many alternatives")
        if group := _BRACES.search(text):
            patterns[index] = ""
            patterns += (text[: group.start()] + word + text[group.end() :] for word in group[1].split(","))
    return [text for text in patterns if text]


def _matcher(pattern: str) -> Callable[[str], object]:
    """Parts are matched one at a time, so that no pattern can backtrack without end."""
    *folders, name = (pattern if "/" in pattern else f"**/{pattern}").split("/")
    if name in ("**", ""):
        folders, name = [*folders, "**"], "*"
    name_fits = re.compile(fnmatch.translate(name)).match

    @cache
    def folder_fits(folder: str) -> bool:
        parts = folder.split("/") if folder else []
        reached = {0}
        for wanted in folders:
            if wanted == "**" and reached:
                reached = set(range(min(reached), len(parts) + 1))
            elif wanted not in (".", ""):
                reached = {at + 1 for at in reached if at < len(parts) and fnmatch.fnmatchcase(parts[at], wanted)}
        return len(parts) in reached

    def fits(path: str) -> object:
        folder, _, last = path.rpartition("/")
        return name_fits(last) and folder_fits(folder)

    return fits

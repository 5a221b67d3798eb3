"""Where Attractor keeps things, and how it reads the files that people write for it."""

import os
import re
import sys
import unicodedata
from pathlib import Path
from typing import TypeVar

import msgspec

from attractor.errors import AttractorError

T = TypeVar("T")

MAX_FILE_BYTES = 16 * 1024 * 1024


def state_home() -> Path:
    """The folder that holds runs. It lies outside any workdir, where `git clean` cannot reach."""
    if home := os.environ.get("ATTRACTOR_HOME"):
        return Path(home).expanduser().resolve()
    if state := os.environ.get("XDG_STATE_HOME"):
        return Path(state, "attractor").resolve()
    platform = "Library/Application Support" if sys.platform == "darwin" else ".local/state"
    return (Path.home() / platform / "attractor").resolve()


def user_config_path() -> Path:
    if named := os.environ.get("ATTRACTOR_CONFIG"):
        if not (path := Path(named).expanduser()).exists():
            raise AttractorError(f"ATTRACTOR_CONFIG names {path}, which does not exist")
        return path
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "attractor", "config.toml")


def read_text(path: str | Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark, whatever its line ends."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise AttractorError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise AttractorError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise AttractorError(f"{path} holds NUL bytes, so it is binary or UTF-16; save it as UTF-8")
    if len(text) > MAX_FILE_BYTES:
        raise AttractorError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
    return text


def parse_toml(text: str, shape: type[T], origin: str | Path) -> T:
    import tomllib

    try:
        return msgspec.convert(tomllib.loads(text), shape)
    except tomllib.TOMLDecodeError as error:
        raise AttractorError(f"{origin}: {error}{_culprit(text, str(error))}") from error
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        # A fault further in ends with its path, and these are not the keys that belong there.
        stray_key = re.fullmatch("Object contains unknown field `[^`]*`", str(error))
        keys = ", ".join(getattr(shape, "__struct_encode_fields__", ()))
        raise AttractorError(f"{origin}: {error}" + f"; the file can set: {keys}" * bool(stray_key)) from error


def _culprit(text: str, error: str) -> str:
    """Name a character that came with pasted text. The line itself is not shown, since it may hold a key."""
    place = re.search(r"line (\d+), column (\d+)\)$", error)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if found.isascii() and found != "`":
        return ""
    return f"; TOML does not take the {unicodedata.name(found, 'character').lower()} ({found!r}) there"


def read_config(path: Path, shape: type[T]) -> T:
    """Read a TOML file that need not exist."""
    return parse_toml(read_text(path), shape, path) if path.exists() else shape()

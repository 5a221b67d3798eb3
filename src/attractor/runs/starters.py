"""Pipelines to copy and edit. The first line of each is a comment that says what it does."""

import os
from pathlib import Path

from attractor.config import read_text
from attractor.errors import AttractorError
from attractor.graph.source import did_you_mean

_FILES = Path(__file__).with_name("starter_files")
TEMPLATES = Path(__file__).parents[1] / "templates"


def read_pipeline(path: str) -> str:
    """Read a pipeline, or a file that one includes. Where `templates/NAME` is missing, the package's own stands in."""
    folder, _, name = os.path.normpath(path).partition("/")
    shipped = folder == "templates" and not os.path.lexists(path) and (TEMPLATES / name).is_file()
    return read_text(TEMPLATES / name if shipped else path)


def starters() -> dict[str, str]:
    """What each does, by name."""
    return {file.stem: read_text(file).partition("\n")[0].removeprefix("// ") for file in sorted(_FILES.glob("*.dot"))}


def copy_starter(name: str, path: Path | None) -> Path:
    """Write a starter to a new file, or into a folder, and give the file."""
    if (name := name.removesuffix(".dot")) not in (known := starters()):
        hint = did_you_mean(name, known, f"choose one of {', '.join(known)}")
        raise AttractorError(f"there is no starter `{name}`; {hint}")
    path = path or Path()
    if path.is_dir():
        path /= f"{name}.dot"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write((_FILES / f"{name}.dot").read_bytes())
    except FileExistsError as error:
        raise AttractorError(f"{path} exists, and is left as it is; name another file with -o") from error
    return path

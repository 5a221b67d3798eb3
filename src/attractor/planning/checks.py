"""The command that runs a project's tests."""

import re
from pathlib import Path

import msgspec
from msgspec import Struct

from attractor.config import read_text
from attractor.errors import AttractorError

_BY_FILE = {
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
    "gradlew": "./gradlew test",
    "pom.xml": "mvn -q test",
    "mix.exs": "mix test",
    ".rspec": "bundle exec rspec",
}
_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun run"}
_PYTHON_SIGNS = ("pyproject.toml", "setup.py", "pytest.ini", "test_*.py", "tests/**/test_*.py")
_PYTHONS = {"uv.lock": "uv run python", "poetry.lock": "poetry run python", ".venv/bin/python": ".venv/bin/python"}

_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_ALWAYS_PASSES = re.compile(r"\s*(?:(?:(?:/usr)?/bin/)?true|:|exit 0|echo|printf|cat|tee|head|tail|$)(?:\s|$)")


class _Package(Struct):
    scripts: dict[str, str] = {}


def check_for(root: Path, given: str | None, option: str) -> str:
    """The given command, or else the one that the project's files suggest. `option` is how to give one."""
    if given and _cannot_fail(given):
        raise AttractorError(f"`{given}` cannot fail, so it checks nothing; give the real test command with {option}")
    if command := given or _detect(root):
        return command
    raise AttractorError(f"no test command was found in {root}, and no task is closed untested; give one with {option}")


def _cannot_fail(command: str) -> bool:
    """Catches the usual blunders, such as `true`, `pytest || true` and `pytest | tail`."""
    last = re.split(r";|\n|\|\|", _QUOTED.sub("x", command).strip().rstrip(";"))[-1]
    if re.search(r"\bset -\w*e|pipefail", command) and "||" not in command:
        return False
    return all(_ALWAYS_PASSES.match(part.rpartition("|")[2]) for part in last.split("&&"))


def _detect(root: Path) -> str:
    def first(choices: dict[str, str], otherwise: str) -> str:
        return next((choice for name, choice in choices.items() if (root / name).exists()), otherwise)

    if (makefile := root / "Makefile").is_file() and re.search(r"^test\s*:(?!=)", read_text(makefile), re.MULTILINE):
        return "make test"
    if (package := root / "package.json").is_file():
        try:
            script = msgspec.json.decode(read_text(package), type=_Package).scripts.get("test", "")
        except msgspec.DecodeError as error:
            raise AttractorError(f"{package} cannot be read: {error}") from error
        if "no test specified" not in script and not _cannot_fail(script):
            return f"{first(_NODE_LOCKS, 'npm')} test"
    is_python = any(any(root.glob(sign)) for sign in _PYTHON_SIGNS)
    return first(_BY_FILE, f"{first(_PYTHONS, 'python3')} -m pytest -q" * is_python)

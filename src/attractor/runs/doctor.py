"""What this machine has for a run to use. Nothing here logs in, calls a model or starts an agent program."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Literal

from msgspec import Struct

from attractor.config import state_home, user_config_path
from attractor.engine.programs import PACKAGES, how_to_install
from attractor.errors import AttractorError
from attractor.llm.client import Client
from attractor.llm.endpoints import HOSTED, how_to_configure
from attractor.runs import settings

_TOOLS = {
    "bash": "install bash; no command can run without it",
    "git": "install git, for snapshots, diffs, forks and a worktree for each branch",
    "rg": "install ripgrep, for faster searches",
    "bwrap": "install bubblewrap, for --sandbox on Linux",
    "docker": "install Docker, for --docker",
    "bd": "install Beads, to keep planned tasks there and not in a file",
}
_EXTRAS = {
    "mcp": ("mcp", "tool servers"),
    "ui": ("pygraphviz", "drawings"),
    "otel": ("opentelemetry", "traces"),
    "fleet": ("temporalio", "--fleet and workers"),
}


class Finding(Struct, frozen=True):
    group: str
    name: str
    state: Literal["found", "missing", "broken"]
    detail: str
    """What was found, or what to do."""


def examine() -> list[Finding]:
    client, config = _configuration()
    return [*_providers(client), *_backends(client), *_tools(), *_extras(), _home(), config]


def _configuration() -> tuple[Client, Finding]:
    try:
        path, client = user_config_path(), Client.from_env()
        settings.on_stop({})  # It reads the part of the file that the client does not.
    except AttractorError as error:
        return Client({}), Finding("Files", "config", "broken", str(error))
    if path.exists():
        return client, Finding("Files", "config", "found", str(path))
    return client, Finding("Files", "config", "missing", f"write {path}, for defaults and local servers")


def _providers(client: Client) -> Iterator[Finding]:
    for name in dict.fromkeys([*HOSTED, *client.providers]):
        if adapter := client.providers.get(name):
            yield Finding("Providers", name, "found", f"configured; default model {adapter.default_model or 'not set'}")
        else:
            hint = how_to_configure(name) if client.providers else f"set {name.upper()}_API_KEY"
            yield Finding("Providers", name, "missing", hint)


def _backends(client: Client) -> Iterator[Finding]:
    found = {name: shutil.which(name) for name in PACKAGES}
    if client.providers or found["claude"]:
        choice = "the built-in agent, where a stage's provider is configured" if client.providers else "claude"
        yield Finding("Backends", "auto", "found", f"takes {choice}")
    elif other := next((name for name, path in found.items() if path), None):
        yield Finding("Backends", "auto", "missing", f"configure a provider, or give --backend {other}")
    else:
        yield Finding(
            "Backends", "auto", "broken", "nothing can do an LLM stage; configure a provider or install claude"
        )
    for name, path in found.items():
        detail = f"{path} (its login is not checked)" if path else how_to_install(name)
        yield Finding("Backends", name, "found" if path else "missing", detail)


def _tools() -> Iterator[Finding]:
    for name, advice in _TOOLS.items():
        if not (path := shutil.which(name)):
            yield Finding("Tools", name, "broken" if name == "bash" else "missing", advice)
        elif name != "git":
            yield Finding("Tools", name, "found", path)
        else:
            try:
                version = subprocess.check_output([path, "--version"], text=True, timeout=10).strip()
                yield Finding("Tools", name, "found", f"{path} ({version})")
            except (OSError, subprocess.SubprocessError) as error:
                yield Finding("Tools", name, "broken", f"install it again: {error}")


def _extras() -> Iterator[Finding]:
    for extra, (module, purpose) in _EXTRAS.items():
        if find_spec(module):
            yield Finding("Extras", extra, "found", purpose)
        else:
            yield Finding("Extras", extra, "missing", f"for {purpose}; in Attractor's clone, pip install '.[{extra}]'")


def _home() -> Finding:
    home = state_home()
    nearest = next(folder for folder in (home, *home.parents) if os.path.exists(folder))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return Finding("Files", "home", "found", f"runs are kept in {home}")
    return Finding("Files", "home", "broken", f"runs cannot be kept in {home}; set ATTRACTOR_HOME to a writable folder")

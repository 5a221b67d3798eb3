"""The system prompt, in layers: profile, environment, project instructions, goal, instruction."""

import asyncio
import platform
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from weakref import WeakKeyDictionary

from attractor.agent.config import SessionConfig
from attractor.agent.profiles import Profile
from attractor.workspace.git import GitError, git, repository_root
from attractor.workspace.local import Workspace

MAX_INSTRUCTION_BYTES = 32 * 1024

_first_looks = WeakKeyDictionary[Workspace, list[str]]()


async def system_prompt(config: SessionConfig, profile: Profile, workspace: Workspace, model: str) -> str:
    if config.system_prompt is not None:
        return config.system_prompt
    root = repository_root(workspace.cwd)
    facts = [
        f"Working directory: {workspace.cwd}",
        f"Platform: {platform.system()} {platform.release()}",
        f"Today's date: {date.today()}",
        f"Model: {model}",
        *(await _first_look(workspace) if root else ["Is git repository: false"]),
    ]
    found = "\n".join(["<environment>", *facts, "</environment>"]) + _instructions(profile, root, workspace)
    layers = [
        profile.prompt,
        workspace.secrets.redact(found),
        config.goal and f"[GOAL]\n{config.goal}",
        config.instruction and f"[INSTRUCTION]\n{config.instruction}",
    ]
    return "\n\n".join(filter(None, layers))


async def _first_look(workspace: Workspace) -> list[str]:
    """Sessions that share a workspace get the same words, which a provider can then serve from its cache."""
    if workspace not in _first_looks:
        _first_looks[workspace] = await asyncio.to_thread(_git_facts, workspace.cwd)
    return _first_looks[workspace]


def _git_facts(folder: Path) -> list[str]:
    try:
        branch, *changes = git(folder, "--no-optional-locks", "status", "--porcelain", "--branch").splitlines()
        commits = git(folder, "log", "-5", "--no-show-signature", "--format=- %<(100,trunc)%s", allowed=(0, 128))
    except GitError:
        return []
    recent = ["Recent commits:", *map(str.rstrip, commits.splitlines())] if commits else []
    state = [f"Git branch: {branch[3:]}", f"Uncommitted changes: {len(changes)}", *recent]
    return ["Is git repository: true", "As first seen, perhaps before other work; ask git for the present:", *state]


def _instructions(profile: Profile, repository: Path | None, workspace: Workspace) -> str:
    """The project's own, from its root down to the working directory, so that the nearest has the last word."""
    sections = "".join(
        f"\n\nThe project's instructions, from {file}:\n{text}"
        for file, text in _instruction_files(profile, repository or workspace.root, workspace.cwd)
    )
    if len(data := sections.encode()) <= MAX_INSTRUCTION_BYTES:
        return sections
    kept = workspace.secrets.redact(sections).encode()[:MAX_INSTRUCTION_BYTES].decode(errors="ignore")
    return f"{kept}\n[Project instructions truncated at 32KB, of {len(data) // 1024}KB]"


def _instruction_files(profile: Profile, root: Path, cwd: Path) -> Iterator[tuple[Path, str]]:
    seen: set[Path] = set()
    for folder in [folder for folder in reversed([cwd, *cwd.parents]) if folder.is_relative_to(root)]:
        for name in profile.instruction_files:
            # A link in a repository must not bring a file from elsewhere into the prompt.
            real = (folder / name).resolve()
            if real.is_file() and real.is_relative_to(root) and ".git" not in real.parts and real not in seen:
                seen.add(real)
                with open(real, encoding="utf-8-sig", errors="replace") as file:
                    yield folder / name, file.read(2 * MAX_INSTRUCTION_BYTES).strip()

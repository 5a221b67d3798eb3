"""Removing what Attractor keeps of a run. All of it is for the holder of the run's lock."""

import os
import shutil
from pathlib import Path

from attractor.journal.records import RunCreated
from attractor.journal.store import StoreError
from attractor.runs.home import Home
from attractor.workspace.worktrees import remove_all


def remove_run(home: Home, run: str) -> None:
    try:
        created = home.created(run)
    except StoreError:
        created = None  # A damaged run must still be removable.
    _remove_files(home, run, created)
    # The records go after what they point to, so that a removal that was cut short can be repeated.
    home.store.remove(run)
    home.remove_lock(run)


def discard(home: Home, created: RunCreated) -> None:
    """Leave nothing of a run that was refused after it had been given a worktree."""
    private = home.private(created.id)
    remove_all(created.users_workdir, created.id, private)
    shutil.rmtree(private.parent, ignore_errors=True)


def _remove_files(home: Home, run: str, created: RunCreated | None) -> None:
    private = home.private(run)
    if created and not created.remote:
        remove_all(created.users_workdir, run, private)
        if created.origin:
            home.remove_workdir_lock(created.workdir)
    logs = created and created.settings.logs_dir
    holds_logs = logs and Path(logs).is_relative_to(private.parent.resolve())
    _remove_folder(private if holds_logs else private.parent)


def _remove_folder(folder: Path) -> None:
    if not folder.exists():
        return
    try:
        shutil.rmtree(folder)
    except PermissionError:  # Some tools, such as Go's, make read-only folders.
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(folder)

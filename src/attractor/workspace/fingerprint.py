"""Whether the files of a folder that git does not track are the same as before."""

import hashlib
import os
from pathlib import Path

MAX_FILES = 20_000
_MOST_READ = 1 << 20
_SKIPPED = ("__pycache__", "node_modules", ".pytest_cache", ".venv")


def fingerprint(root: Path) -> str:
    """Empty if the folder has too many files to tell."""
    digest, count = hashlib.sha256(), 0
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if name not in _SKIPPED)
        if (count := count + len(files) + 1) > MAX_FILES:
            return ""
        for path in (Path(folder, name) for name in sorted(files)):
            try:
                small = path.is_file() and path.stat().st_size <= _MOST_READ
                digest.update(os.fsencode(path) + (path.read_bytes() if small else b"%d" % path.lstat().st_mtime_ns))
            except OSError:
                continue
    return digest.hexdigest()

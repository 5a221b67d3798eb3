"""The files of the demo: a small repository with a failing test, a pipeline and a script."""

import shutil
import tempfile
from pathlib import Path

from attractor.errors import AttractorError
from attractor.workspace.git import git

_FILES = Path(__file__).with_name("demo_files")


def lay_out(folder: Path | None) -> Path:
    """Make `demo.dot`, `script.toml` and the repository `project` in an empty folder, or a new one."""
    folder = folder or Path(tempfile.mkdtemp(prefix="attractor-demo-"))
    if folder.exists() and any(folder.iterdir()):
        raise AttractorError(f"{folder} is not empty; name a new folder for the demo")
    shutil.copytree(_FILES, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    project = folder / "project"
    for file in project.iterdir():
        file.rename(file.with_suffix(""))
    (project / ".gitignore").write_text("__pycache__/\n")
    git(project, "init", "--quiet")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--no-gpg-sign", "--message", "Add slugify and its tests")
    return folder.resolve()

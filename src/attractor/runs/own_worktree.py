"""A run that works away from the user's files, in a worktree of its own, and leaves a branch to review."""

from pathlib import Path

from attractor.engine.run import Run
from attractor.errors import AttractorError
from attractor.journal.records import Origin, RunCreated
from attractor.journal.state import RunState
from attractor.workspace.extras import nested_work
from attractor.workspace.git import as_text, commit_of, git, in_repository, repository_root
from attractor.workspace.snapshots import REFS, Snapshots
from attractor.workspace.worktrees import Worktree


def _source(created: RunCreated, private: Path, workdir: str) -> Snapshots:
    return Snapshots(Path(workdir), private / "indexes" / "origin", f"{REFS}/{created.id}/origin")


def move_in(created: RunCreated, private: Path, earlier: Origin | None = None) -> None:
    """Point a new run at its worktree. It starts from the workdir's present files, or from an earlier run's."""
    folder = Path(created.workdir)
    if not (in_repository(folder) and (root := repository_root(folder))):
        raise AttractorError(f"a run in a worktree needs a git repository, and {folder} is not in one; run `git init`")
    now = _source(created, private, created.workdir).take("Uncommitted changes, from before the run").commit
    created.origin = earlier or Origin(created.workdir, now, now)
    git(root, "update-ref", f"{REFS}/{created.id}/main", created.origin.files)
    created.workdir = str(Worktree(private, created.id, "main").path / folder.relative_to(root))


def make(state: RunState, private: Path) -> None:
    """Make the run's worktree if it is not there, from the run's last snapshot if it has one."""
    created, worktree = state.created, Worktree(private, state.created.id, "main")
    if created.origin and not worktree.is_ready:
        source = _source(created, private, created.origin.workdir)
        source.take("The workdir")
        worktree.create(source, state.main.commit or created.origin.files, created.origin.head)


def result_of(state: RunState, folder: Path, head: str, files: str) -> str:
    """A commit of the run's files, after any commits that it made."""
    created = state.created
    head, old, new = git(folder, "rev-parse", head, f"{head}^{{tree}}", f"{files}^{{tree}}").split()
    message = f"{created.goal.strip().partition(chr(10))[0][:72] or created.name}\n\nThe work of the run {created.id}."
    return head if old == new else commit_of(folder, new, message, head)


def lack(run: Run) -> str:
    """Says what of the run's work its branch cannot hold, if anything: nested repositories, and unreadable files."""
    created, places = run.state.created, run.services.places
    if (snapshots := places.at(created.workdir).snapshots) is None:
        return ""
    root = created.origin and repository_root(Path(created.origin.workdir))
    is_trusted = run.state.settings.confinement.kind == "local"
    nested = nested_work(snapshots.root, snapshots.index, places.worktree("main").ledger, root, is_trusted=is_trusted)
    names = as_text(", ".join([*nested, *snapshots.unreadable][:20]))
    return names and f"a branch cannot hold a submodule's changes, or an unreadable file: {names}, in {snapshots.root}"


def leave_branch(state: RunState) -> str:
    """Gives the branch's name."""
    created, folder = state.created, Path(state.created.workdir)
    commit = result_of(state, folder, "HEAD", state.main.tree)
    name, number = f"attractor/{created.id}", 1
    if git(folder, "for-each-ref", "refs/heads/attractor").partition("\n")[0].endswith("\trefs/heads/attractor"):
        name = f"attractor-{created.id}"  # Git cannot have both a branch and a folder of branches by one name.
    branch = name
    while taken := git(folder, "rev-parse", "-q", "--verify", f"refs/heads/{branch}^{{tree}}", allowed=(0, 1)):
        if taken == state.main.tree:
            return branch
        branch = f"{name}-{(number := number + 1)}"
    git(folder, "update-ref", f"refs/heads/{branch}", commit, "")
    return branch

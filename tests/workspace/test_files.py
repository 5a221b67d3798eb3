import pytest

from attractor.workspace.local import Workspace, WorkspaceError


@pytest.mark.parametrize("path", ["../secret", "out/secret", "link", ".git/config", "a/.GIT/x", "inner/config", "a\0"])
def test_file_tools_stay_inside_the_roots(project, path):
    (secret := project.folder / "secret").write_text("kept")
    project.write(".git/config", "kept")
    for name, target in {"out": project.folder, "link": secret, "inner": ".git"}.items():
        (project.workdir / name).symlink_to(target)
    workspace = Workspace(project.workdir)
    uses = [workspace.read_bytes, workspace.subfolder, lambda path: workspace.write_bytes(path, b"")]
    for use in uses + [workspace.remove] * (path != "link"):
        with pytest.raises(WorkspaceError):
            use(path)
    assert secret.read_text() == project.read(".git/config") == "kept"


def test_removing_a_link_leaves_its_target(project):
    (project.workdir / "link").symlink_to(project.write("sub/file", "kept"))
    workspace = Workspace(project.workdir)
    workspace.remove("link")
    assert project.read("sub/file") == "kept"
    workspace.subfolder("sub").remove("file")
    assert [path.name for path in project.workdir.rglob("*")] == ["sub"]
    with pytest.raises(WorkspaceError, match="folder"):
        workspace.remove("sub")


def test_a_write_keeps_the_mode_and_leaves_nothing_else(project):
    (script := project.write("run.sh", "old")).chmod(0o750)
    Workspace(project.workdir).write_bytes("run.sh", b"new")
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("new", 0o750)
    assert list(project.workdir.iterdir()) == [script]

"""`init` copies a starter, and overwrites nothing."""

import pytest
from click.testing import CliRunner

import attractor
from attractor.cli import main


@pytest.fixture
def init(project, monkeypatch):
    monkeypatch.chdir(project.workdir)
    return lambda *arguments: CliRunner().invoke(main, ["init", *arguments])


def test_without_a_name_it_lists_the_starters_and_writes_nothing(project, init):
    assert "fix-tests  Run the tests" in init().stdout
    assert list(project.workdir.iterdir()) == []


@pytest.mark.parametrize(
    ("options", "file"), [((), "build.dot"), (("-o", "ci/my.dot"), "ci/my.dot"), (("-o", "ci/"), "ci/build.dot")]
)
def test_a_copy_is_a_valid_pipeline(init, options, file):
    assert f"attractor run {file} --dry-run" in init("build", *options).stdout
    assert attractor.validate(file) == []


def test_a_file_that_exists_is_left_alone(project, init):
    project.write("build.dot", "mine")
    done = init("build")
    assert (done.exit_code, project.read("build.dot")) == (2, "mine")
    assert "build.dot exists" in done.stderr


def test_a_misspelt_name_gets_a_suggestion(init):
    done = init("fix-test")
    assert done.exit_code == 2
    assert "did you mean `fix-tests`?" in done.stderr

"""`attractor doctor`, and what is said of a program that is not there."""

import pytest

from attractor.errors import AttractorError
from tests.support.fake import KEY


def test_doctor_says_what_it_finds_and_shows_no_key(project, fake):
    done = project.cli("doctor")
    assert done.code == 0 and KEY not in done.out + done.err and not fake.requests
    for text in ("✓ anthropic", "set OPENAI_API_KEY", "npm install -g @openai/codex", "git version", "runs are kept"):
        assert text in done.out


def test_doctor_fails_on_what_would_stop_every_run(project, monkeypatch):
    monkeypatch.setenv("ATTRACTOR_CONFIG", str(project.write("config.toml", "modle = 1")))
    monkeypatch.setenv("ATTRACTOR_HOME", str(project.write("file", "") / "home"))
    done = project.cli("doctor", "--json")
    assert done.code == 1
    assert {each["name"] for each in done.json if each["state"] == "broken"} == {"auto", "home", "config"}


def test_a_program_that_is_not_installed_refuses_the_run(project):
    with pytest.raises(AttractorError, match="not on PATH; install it with `npm install -g @google/gemini-cli`"):
        project.run('work [prompt="Work", backend=gemini]; start -> work -> done')

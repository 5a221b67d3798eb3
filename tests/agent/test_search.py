"""Searching gives the same answers with ripgrep and without."""

import os
import shutil

import pytest

from attractor.agent.tools.search import glob, grep
from attractor.errors import AttractorError
from attractor.workspace import search
from tests.support.needs import missing
from tests.support.tools import MARKER, SECRET, Bench


@pytest.fixture(params=["ripgrep", "python"])
def bench(request, tmp_path, monkeypatch):
    if request.param == "python":
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/bash").symlink_to(shutil.which("bash"))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    elif not shutil.which("rg"):
        missing("ripgrep")
    return Bench(tmp_path)


async def found(bench, tool, pattern, **arguments):
    return (await bench.call(tool, pattern=pattern, **arguments)).split("\n")


async def test_each_output_mode(bench):
    bench.write({"b.py": "Hit\r\nno\r\nhit\r\n", "a/c.txt": b"\xe9 hit", "binary": b"hit\n\0"})
    assert await found(bench, grep, "hit$") == ["a/c.txt:1:\ufffd hit", "b.py:3:hit"]
    assert await found(bench, grep, "hit", output_mode="files_with_matches", glob_filter="!*.py") == ["a/c.txt"]
    assert await found(bench, grep, "hit", output_mode="count", case_insensitive=True) == ["a/c.txt:1", "b.py:2"]


@pytest.mark.parametrize("repository", [False, True])
async def test_ignored_files_git_and_links_are_left_out(bench, repository):
    names = [".hidden.py", "a.py", "no.py", "build/a.py", "sub/deep/a.py", "sub/deep/b.py", "sub/no.py", "sub/x.log"]
    bench.write(dict.fromkeys([*names, "../outside/a.py", *[".git/a.py"] * repository], "hit"))
    rules = "no.py\nbuild/\n*.log\n/sub/deep/b.py\n"
    bench.write({".gitignore": rules, "sub/.gitignore": "!no.py", ".ignore": "a.py", "../.gitignore": ".hidden.py"})
    (bench.root / "folder").symlink_to("../outside")
    (bench.root / "link.py").symlink_to("../outside/a.py")
    kept = [*[".hidden.py"] * repository, "a.py", "sub/deep/a.py", "sub/no.py"]
    assert sorted(await found(bench, glob, "*.py")) == kept
    assert await found(bench, grep, "hit", path="sub", output_mode="files_with_matches") == kept[-2:]
    for path in ("folder", ".git", ".."):
        with pytest.raises(AttractorError, match=r"outside|\.git"):
            await bench.call(grep, pattern="hit", path=path)


async def test_glob_lists_the_newest_first(bench):
    bench.write(dict.fromkeys(names := ["src/b/x.ts", "src/a.tsx", "src/c/d/y.ts", "z.ts"], ""))
    for age, name in enumerate(names):
        os.utime(bench.root / name, (0, 1000 - age))
    assert await found(bench, glob, "src/**/*.{ts,tsx}") == names[:3]
    assert await found(bench, glob, f"{bench.root}/src/*") == ["src/a.tsx"]
    assert await found(bench, glob, "*.none") == ["No files match."]


async def test_patterns_and_paths_are_never_options_and_no_user_config_is_read(bench, tmp_path):
    bench.write({"-v": "--files\n", "../config": "--invert-match\n"})
    bench.workspace.secrets = type(bench.workspace.secrets)({"RIPGREP_CONFIG_PATH": str(tmp_path / "config")})
    assert await found(bench, grep, "--files", path="-v") == ["-v:1:--files"]


async def test_results_are_bounded_and_redacted_before_they_are_cut(bench):
    bench.write({"a": f"{'x' * 480}{SECRET}{'x' * 100_000}\n" + "x\n" * 100_000})
    first, second, note = await found(bench, grep, "x", max_results=2)
    assert first == f"a:1:{'x' * 480}{MARKER}x [...]" and second == "a:2:x" and "There are more" in note


async def test_a_bad_pattern_is_explained(bench):
    with pytest.raises(AttractorError, match="regex parse error"):
        await bench.call(grep, pattern="(")


@pytest.mark.parametrize("bench", ["python"], indirect=True)
async def test_a_runaway_pattern_is_stopped(bench, monkeypatch):
    monkeypatch.setattr(search, "TIMEOUT_SECONDS", 0.3)
    bench.write({"a": "a" * 60 + "!"})
    with pytest.raises(AttractorError, match="simplify the pattern"):
        await bench.call(grep, pattern="(a+)+$")

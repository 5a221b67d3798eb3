"""Patches, in the v4a format and as unified diffs."""

import errno
import random
import subprocess

import pytest

from attractor.agent.tools.patch import apply_patch
from attractor.errors import AttractorError
from tests.support.tools import MARKER, Bench

TWINS = "def f():\n    return 0\ndef g():\n    return 0\n"


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def v4a(body):
    return f"*** Begin Patch\n{body}\n*** End Patch\n"


EVERYTHING = v4a("*** Add File: new/n\n+hi\n*** Delete File: b\n*** Update File: a\n*** Move to: c\n@@\n-1\n+2")


async def test_one_patch_adds_deletes_and_moves(bench):
    bench.write({"a": "1\n", "b": ""})
    (bench.root / "a").chmod(0o755)
    assert await bench.call(apply_patch, patch=EVERYTHING) == "Added new/n\nDeleted b\nMoved a to c"
    assert bench.files() == {"new/n": b"hi\n", "c": b"2\n"}
    assert (bench.root / "c").stat().st_mode & 0o777 == 0o755


async def test_a_write_that_fails_midway_undoes_the_others(bench, monkeypatch):
    bench.write(before := {"a": b"1\n", "b": b"kept"})
    remove = bench.workspace.remove

    def failing(path):
        if path.name == "a":
            raise OSError(errno.EIO, "disk fault")
        remove(path)

    monkeypatch.setattr(bench.workspace, "remove", failing)
    with pytest.raises(AttractorError, match=r"No file was changed.*disk fault"):
        await bench.call(apply_patch, patch=EVERYTHING)
    assert bench.files() == before and not (bench.root / "new").exists()


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (TWINS, "@@ def f():\n-    return 0\n+    return 1", TWINS.replace("0", "1", 1)),
        (TWINS, "@@ def g():\n-    return 0\n+    return 1", TWINS[:-2] + "1\n"),
        (TWINS, "@@\n-    return 0\n+    return 1\n*** End of File", TWINS[:-2] + "1\n"),
        (f"A\n{TWINS}B\n{TWINS}", "@@ A\n@@ def g():\n-    return 0\n+x", f"A\n{TWINS[:-13]}x\nB\n{TWINS}"),
        ("T = 30\n", "@@ T = 30\n-T = 30\n+T = 60", "T = 60\n"),
        ("a\nb\n", "@@ a\n+x\n@@\n+y", "a\nx\nb\ny\n"),
        ("a\nb\n", "@@\n-b\n+B\n@@\n-a\n+A", "A\nB\n"),
        ("\tsay(\u201chi\u201d)  \n\nb\n", '@@\n say("hi")\n\n-b\n+c', "\tsay(\u201chi\u201d)  \n\nc\n"),
        (b"\xef\xbb\xbfa\r\nb\n\xe9\r\nc", " a\n+x\n b\n-\ufffd\n+\ufffd!", b"\xef\xbb\xbfa\r\nx\r\nb\n\xe9!\r\nc"),
    ],
)
async def test_hunks_land_where_they_are_meant(bench, before, hunks, after):
    bench.write({"a": before})
    await bench.call(apply_patch, patch=v4a(f"*** Update File: a\n{hunks}"))
    assert bench.files() == {"a": after if isinstance(after, bytes) else after.encode()}


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("*** Update File: a\n@@\n-    return 0\n+x", "both line 2 and line 4"),
        ("*** Update File: a\n@@\n def g():\n-    return 7", r"nearest match is:\n3 \| def g"),
        ("*** Update File: a\n@@\n-def f():\n+x\n@@\n-def f():\n+y", "overlaps"),
        ("*** Update File: a\n@@ def h():\n+x", "exactly once"),
        ("*** Update File: a\n@@\noops", "Line 6 of the patch"),
        ("*** Update File: a", "no hunk"),
        ("*** Update File: a\n*** Move to:", "not a regular file"),
        ("*** Update File: a\n@@     return 0\n-    return 0\n+x", "both line 2 and line 4"),
        ("*** Add File: a\n+x", "already exists"),
        ("*** Delete File: none", "does not exist"),
        ("*** Add File: ../out\n+x", "outside"),
        ("*** Add File: .git/config\n+x", "inside .git"),
        ("*** Add File: first/below\n+x", "No file was changed"),
        (f"*** Add File: b\n+{MARKER}", "redaction marker"),
    ],
)
async def test_a_patch_that_does_not_fit_changes_nothing(bench, body, problem):
    bench.write({"a": TWINS})
    with pytest.raises(AttractorError, match=problem):
        await bench.call(apply_patch, patch=v4a(f"*** Add File: first\n+x\n{body}"))
    assert bench.files() == {"a": TWINS.encode()}


@pytest.mark.parametrize("patch", ["", "prose", "*** Begin Patch\n*** Add File: a\n+cut of", "--- a/a\n"])
async def test_text_that_is_no_whole_patch_is_refused(bench, patch):
    with pytest.raises(AttractorError, match="No file was changed"):
        await bench.call(apply_patch, patch=patch)


async def test_a_unified_diff_may_have_wrong_numbers(bench):
    bench.write({"a": "1\n2\n3\n"})
    await bench.call(apply_patch, patch="--- a\n+++ a\n@@ -40,7 +40,9 @@\n 2\n-3\n+4\n")
    assert bench.files() == {"a": b"1\n2\n4\n"}


@pytest.mark.parametrize("context", [0, 1, 3])
async def test_what_git_diff_prints_turns_one_tree_into_the_other(bench, context):
    chance = random.Random(context)

    def text():
        return "\n".join(chance.choices(["a", "b", "", "-- c", "++ d", " e"], k=chance.randrange(15))).encode()

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=bench.root, capture_output=True, check=True).stdout.decode()

    before = {f"é {number}": text() for number in range(40)} | {"old name": b"moved\n" * 9}
    after = {f"é {number}": text() for number in range(5, 45)} | {"new name": b"moved\n" * 9, "empty": b""}
    git("init")
    trees = []
    for files in (after, before):
        git("rm", "-rfq", "--ignore-unmatch", ".")
        bench.write(files)
        git("add", ".")
        trees.insert(0, git("write-tree").strip())
    await bench.call(apply_patch, patch=git("diff", f"-U{context}", *trees))
    assert {name: data for name, data in bench.files().items() if not name.startswith(".git")} == after


@pytest.mark.parametrize("hunk", ["-\ufeffa\r\n+\ufeffb\r\n z\r\n", "-a\n+b\n z\n"])
async def test_a_diff_may_quote_the_bom_as_git_does(bench, hunk):
    bench.write({"f": "\ufeffa\r\nz\r\n"})
    await bench.call(apply_patch, patch=f"--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n{hunk}")
    assert bench.files() == {"f": "\ufeffb\r\nz\r\n".encode()}


async def test_a_link_named_from_the_home_folder_does_not_lose_its_target(bench, monkeypatch):
    monkeypatch.setenv("HOME", str(bench.root.parent))
    bench.write({"target": "kept"})
    (bench.root / "link").symlink_to("target")
    with pytest.raises(AttractorError, match="is a link"):
        await bench.call(apply_patch, patch=v4a("*** Delete File: ~/work/link"))


@pytest.mark.parametrize("name", ['"a\\"', '"\\x"', '"\\u20ac"', '"\\777"', '"a'])
async def test_a_badly_quoted_path_is_refused(bench, name):
    with pytest.raises(AttractorError, match="not quoted as git does"):
        await bench.call(apply_patch, patch=f"--- /dev/null\n+++ {name}\n@@\n+a\n")


async def test_an_absurd_line_number_is_passed_over(bench):
    bench.write({"f": "a\n"})
    await bench.call(apply_patch, patch=f"--- f\n+++ f\n@@ -{'9' * 5000} +1 @@\n-a\n+b\n")
    assert bench.files() == {"f": b"b\n"}

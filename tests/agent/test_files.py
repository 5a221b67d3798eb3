"""Reading, listing, writing and editing files."""

import re
import tracemalloc

import pytest

from attractor.agent.tools.files import edit_file, list_dir, read_file, read_many_files, write_file
from attractor.errors import AttractorError
from tests.support.fake import call
from tests.support.tools import MARKER, SECRET, Bench

PNG = b"\x89PNG\r\n\x1a\n\0\0"


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_a_model_edits_a_windows_file_from_a_pipeline(project, fake):
    (project.workdir / "a.txt").write_bytes(b"one\r\ntwo\r\n")
    fake.queue(call("edit_file", file_path="a.txt", old_string="one\ntwo", new_string="1\n2"), "Done.")
    project.run('digraph { start [shape=Mdiamond]; a [prompt="Edit"]; done [shape=Msquare]; start -> a -> done }')
    assert (project.workdir / "a.txt").read_bytes() == b"1\r\n2\r\n"


@pytest.mark.parametrize(
    ("content", "options", "shown"),
    [
        (b"\xef\xbb\xbfa\r\n\xe9\x0cb", {}, "1 | a\n2 | \ufffd\x0cb"),
        ("a\nb\nc\n", {"offset": 2, "limit": 1}, "2 | b\n[There is more. Read on with offset=3.]"),
        ("a\nb", {"offset": 9}, "[The file has 2 lines.]"),
        ("a\nb\n", {"offset": 3}, "[The file has 2 lines.]"),
        ("", {}, "[The file has 0 lines.]"),
        (f"key={SECRET}", {}, f"1 | key={MARKER}"),
    ],
)
async def test_lines_are_numbered(bench, content, options, shown):
    bench.write({"a": content})
    assert await bench.call(read_file, file_path="a", **options) == shown


async def test_pages_add_up_to_the_whole_file(bench):
    lines = [f"{number} {SECRET} {'é' * 90}" for number in range(3000)]
    bench.write({"a": "\n".join(lines)})
    seen, offset = [], ["1"]
    while offset:
        page = await bench.call(read_file, file_path="a", offset=int(offset[0]))
        assert len(page) <= read_file.max_characters
        seen += re.findall(r"^\d+ \| (.*)", page, re.MULTILINE)
        offset = re.findall(r"offset=(\d+)", page)
    assert seen == [line.replace(SECRET, MARKER) for line in lines]


async def test_a_huge_line_is_cut_or_skipped_in_little_memory(bench):
    bench.write({"a": SECRET * 1_000_000 + "\nend\n"})
    tracemalloc.start()
    pages = [await bench.call(read_file, file_path="a", offset=offset) for offset in (1, 2)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "cut short" in pages[0] and "dummy" not in pages[0] and pages[1] == "2 | end"
    assert peak < 8_000_000


@pytest.mark.parametrize(
    ("data", "kind"),
    [(PNG, "png"), (b"\xff\xd8\xff\xe0", "jpeg"), (b"GIF89a\1\0", "gif"), (b"RIFF\n\0\0\0WEBPVP8 ", "webp")],
)
async def test_an_image_is_known_by_its_content(bench, data, kind):
    bench.write({"a.txt": data})
    image = await bench.call(read_file, file_path="a.txt")
    assert (image.data, image.media_type) == (data, f"image/{kind}")


@pytest.mark.parametrize(
    ("path", "problem"),
    [("big", "smaller"), ("binary", "binary"), ("none", "not exist"), (".", "regular"), ("../x", "outside")],
)
async def test_what_cannot_be_read_is_explained(bench, path, problem):
    bench.write({"big": PNG + bytes(4_000_000), "binary": b"a\0"})
    with pytest.raises(AttractorError, match=problem):
        await bench.call(read_file, file_path=path)


async def test_many_files_share_the_room_and_fail_alone(bench):
    bench.write({"long": "line\n" * 50_000, "short": "hello"})
    text = await bench.call(read_many_files, paths=["long", "none", "short"])
    assert len(text) <= read_many_files.max_characters
    assert "Read on" in text and "none does not exist" in text and text.endswith("==> short <==\n1 | hello")


async def test_a_listing_goes_to_its_depth_and_follows_no_link(bench):
    bench.write({"a/b/c": "", ".git/config": "", ".env": ""})
    (bench.root / "up").symlink_to("..")
    assert (await bench.call(list_dir, depth=2)).split() == [".env", "a/", "a/b/", "up@"]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "a", "a\nx", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc", "a\nb\nC", b"a\r\nb\nC\r\nd\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"\xef\xbb\xbfa\n\xff", "a", "b", b"\xef\xbb\xbfb\n\xff"),
        (b"caf\xe9 = 1\n", "caf\ufffd = 1", "caf\ufffd = 2", b"caf\xe9 = 2\n"),
    ],
)
async def test_an_edit_changes_nothing_else(bench, before, old, new, after):
    bench.write({"a": before})
    (bench.root / "a").chmod(0o750)
    await bench.call(edit_file, file_path="a", old_string=old, new_string=new)
    assert bench.files() == {"a": after}
    assert (bench.root / "a").stat().st_mode & 0o777 == 0o750


async def test_an_overwrite_keeps_the_files_form(bench):
    bench.write({"a": b"\xef\xbb\xbfa\r\nb\n\xe9\r\n"})
    await bench.call(write_file, file_path="a", content="a\nb\nnew\n\ufffd\n")
    assert bench.files() == {"a": b"\xef\xbb\xbfa\r\nb\nnew\r\n\xe9\r\n"}


async def test_several_occurrences_need_replace_all(bench):
    bench.write({"a": "x x x"})
    for old in ("x", "x x"):
        with pytest.raises(AttractorError, match="occurs"):
            await bench.call(edit_file, file_path="a", old_string=old, new_string="y")
    assert "3 repl" in await bench.call(edit_file, file_path="a", old_string="x", new_string="y", replace_all=True)
    assert bench.files() == {"a": b"y y y"}


async def test_a_miss_shows_the_nearest_match_redacted(bench):
    bench.write({"a": "pass\n" * 500 + f"def login():\n\treturn send('{SECRET}')\n"})
    with pytest.raises(AttractorError) as caught:
        await bench.call(edit_file, file_path="a", old_string="def login():\n    return send(", new_string="")
    assert str(caught.value).endswith(f"501 | def login():\n502 | \treturn send('{MARKER}')")


async def test_a_redaction_marker_is_never_written(bench):
    bench.write({"a": "x"})
    for tool, arguments in ((write_file, {"content": MARKER}), (edit_file, {"old_string": "x", "new_string": MARKER})):
        with pytest.raises(AttractorError, match="redaction marker"):
            await bench.call(tool, file_path="a", **arguments)
    assert bench.files() == {"a": b"x"}

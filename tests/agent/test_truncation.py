"""Long tool output is cut, visibly, and none of it is lost."""

import re
from pathlib import Path

import pytest

from attractor.agent.truncation import truncate
from tests.support.agents import ONE_STAGE
from tests.support.fake import call
from tests.support.tools import Bench

LINES = "\n".join(f"line {number}" for number in range(1000))


@pytest.fixture
def workspace(tmp_path):
    return Bench(tmp_path).workspace


def saved(text):
    return [Path(path).read_text() for path in re.findall(r"is in (\S+\.txt)", text)]


def test_output_within_both_limits_is_untouched(workspace):
    assert truncate(LINES, len(LINES), 1000, workspace) == LINES


@pytest.mark.parametrize(("characters", "lines"), [(400, None), (100_000, 40), (2000, 40)])
def test_both_ends_stay_and_the_whole_is_saved(workspace, characters, lines):
    text = truncate(LINES, characters, lines, workspace)
    head, warning, tail = re.split(r"\n(\[WARNING: Tool output was truncated.*)\n", text)
    assert LINES.startswith(head) and LINES.endswith(tail) and 0 < len(head) < len(tail)
    assert len(head + tail) <= characters and text.count("\n") <= (lines or 1000)
    assert f"{len(LINES) - len(head + tail):,} characters" in warning
    assert saved(text) == [LINES]


def test_two_huge_lines_are_cut_by_characters(workspace):
    assert len(truncate("a" * 10**6 + "\n" + "b" * 10**6, 1000, 256, workspace)) < 1400


async def test_the_file_that_a_command_spilled_to_is_the_one_named(workspace):
    result = await workspace.run("printf '%s\\n' {1..50000}", timeout=30)
    [whole] = saved(truncate(result.output, 30_000, 256, workspace))
    assert whole.split() == [str(number) for number in range(1, 50_001)]


def test_the_warning_counts_what_a_commands_capture_left_out(project, fake):
    fake.queue(call("shell", command="head -c 1000000 /dev/zero | tr '\\0' Z"), "Done.")
    project.run(ONE_STAGE)
    [shown] = fake.requests[-1].results
    assert f" {1_000_000 - shown.count('Z'):,} characters were removed" in shown

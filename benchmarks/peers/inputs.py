"""What every side is given."""

from pathlib import Path

MODEL = "claude-sonnet-4-5"
PIECE = "sixteen letters "
"""The fake sends one in each delta."""
LINE = "total += price(item)  # some code here.\n"
TEXT = LINE * 51
"""2 KB."""
RESULTS, RESULT = 100, LINE * 107
"""A history of 440 KB."""


def chunk(number):
    return f"{number} {TEXT}"


def count_right(values, expected):
    """How many of the values are what that function gives for their place."""
    return sum(value == expected(number) for number, value in enumerate(values))


def double(number):
    return number * 2


def lay_out_files(count):
    for number in range(count):
        Path(f"file_{number}.py").write_text(TEXT)


def read_file(file_path: str) -> str:
    """Read a file."""
    return Path(file_path).read_text()

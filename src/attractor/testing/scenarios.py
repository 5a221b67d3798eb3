"""Scenarios, and the files that hold them."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from attractor.config import read_text
from attractor.errors import AttractorError
from attractor.llm.scripted import Script, parse_script

SUFFIX = ".test.toml"
_PIPELINES = (".dot", ".gv")
_Text = Annotated[str, Meta(min_length=1)]


class Expect(Struct, forbid_unknown_fields=True, omit_defaults=True):
    status: Literal["completed", "failed", "cancelled", "paused"] = "completed"
    path: list[str] | None = None
    visits: dict[str, int] = {}
    context: dict[str, Any] = {}
    prompt: dict[str, _Text | Annotated[list[_Text], Meta(min_length=1)]] = {}
    """Text that one of the stage's prompts holds."""
    error: str = ""


class Scenario(Script):
    name: str = ""
    pipeline: str = ""
    files: dict[str, str] = field(default_factory=dict[str, str])
    """In place of the disk: all the files that the pipeline includes, by the names that it gives them."""
    vars: dict[str, Any] = field(default_factory=dict[str, Any])
    max_steps: Annotated[int, Meta(ge=0)] = 0
    workdir: str = ""
    """A folder, in a copy of which commands and the model's tool calls really run."""
    expect: Expect = field(default_factory=Expect)


class _File(Scenario):
    scenario: tuple[Scenario, ...] = ()


def find_scenarios(paths: Iterable[str | Path]) -> list[Path]:
    """The scenario files in folders, beside pipelines, or named outright. Each path must yield one."""
    found: list[Path] = []
    for path in map(Path, paths):
        named = path.with_suffix(SUFFIX) if path.suffix in _PIPELINES else path
        files = [] if path.is_dir() else [named]
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
            files += (Path(folder, name) for name in sorted(names) if name.endswith(SUFFIX))
        if not (files and files[0].exists()):
            raise AttractorError(f"found no scenarios for {path}; write NAME{SUFFIX} beside NAME.dot")
        found += files
    return list({file.resolve(): file for file in found}.values())


def load_scenarios(file: str | Path) -> list[tuple[Scenario, Script]]:
    """The file's own scenario and then its variations, each with the script that it falls back on."""
    file = Path(file)
    top = parse_script(read_text(file), _File, file)
    names = [file.name.removesuffix(SUFFIX) + suffix for suffix in _PIPELINES]
    beside = next((name for name in names if (file.parent / name).exists()), names[0])

    def complete(each: Scenario, number: int) -> Scenario:
        workdir = each.workdir or top.workdir
        return replace(
            each,
            name=each.name or f"scenario {number}",
            pipeline=str(file.parent / (each.pipeline or top.pipeline or beside)),
            files=top.files | each.files,
            vars=top.vars | each.vars,
            max_steps=each.max_steps or top.max_steps,
            workdir=workdir and str(file.parent / workdir),
        )

    return [(complete(each, n), Script() if each is top else top) for n, each in enumerate([top, *top.scenario], 1)]


def as_toml(scenario: Scenario) -> str:
    data = msgspec.to_builtins(scenario)
    stages, expect = data.pop("stage", {}), {"status": scenario.expect.status} | data.pop("expect", {})
    tables = [("", {key: value for key, value in data.items() if value}), ("[expect]\n", expect)]
    tables += [(f"[[stage.{_key(name)}]]\n", visit) for name, visits in stages.items() for visit in visits]
    return "\n".join(head + "".join(f"{pair}\n" for pair in _pairs(table)) for head, table in tables)


def _pairs(table: dict[str, Any]) -> list[str]:
    return [f"{_key(key)} = {_value(value)}" for key, value in table.items() if value is not None]


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pairs(cast('dict[str, Any]', value)))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, cast('list[object]', value)))}]"
    return json.dumps("" if value is None else value, ensure_ascii=False).replace("\x7f", "\\u007f")

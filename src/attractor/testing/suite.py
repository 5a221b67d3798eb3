"""Running scenarios, and judging them. Whatever a scenario says that the run did not bear out fails it."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from attractor.engine.values import lookup_for
from attractor.errors import AttractorError
from attractor.graph.pipeline import Edge, Pipeline
from attractor.llm.scripted import Script
from attractor.runs.creation import unread_values
from attractor.runs.loading import Extensions
from attractor.testing.rehearsal import Rehearsal
from attractor.testing.scenarios import Scenario, find_scenarios, load_scenarios
from attractor.testing.trace import parting

_VERDICT = {"outcome", "label", "notes", "context", "suggested_next_ids", "error"}
_KEYS = {
    "llm": _VERDICT | {"reply", "calls"},
    "join": _VERDICT | {"reply", "calls"},
    "tool": _VERDICT | {"exit_code", "stdout", "stderr"},
    "human": {"answer"},
    "fork": set[str](),
}
_ENDINGS = ("hangs", "error", "timed_out", "exit_code")


class Result(Struct, kw_only=True):
    name: str
    file: str = ""
    failures: list[str]
    status: str = ""
    path: list[str] = []
    context: dict[str, Any] = {}
    pipelines: dict[str, Pipeline] = {}
    edges: set[tuple[str, int]] = set()

    @property
    def passed(self) -> bool:
        return not self.failures

    def check(self) -> None:
        """Raise `AssertionError`, with all that went wrong, unless it passed."""
        if self.failures:
            raise AssertionError("\n".join([f"{self.name or 'the scenario'} failed:", *self.failures]))


class Suite(Struct):
    results: list[Result]

    @property
    def passed(self) -> bool:
        return bool(self.results) and all(result.passed for result in self.results)

    def edges(self) -> list[tuple[Pipeline, Edge, bool]]:
        """Every edge of the pipelines that were tested, and whether a scenario that passed took it."""
        pipelines = {source: each for result in self.results for source, each in result.pipelines.items()}
        taken = {edge for result in self.results if result.passed for edge in result.edges}
        return [(each, e, (source, e.index) in taken) for source, each in pipelines.items() for e in each.edges]

    @property
    def coverage(self) -> float:
        """In per cent."""
        return 100 * sum(taken for _, _, taken in edges) / len(edges) if (edges := self.edges()) else 0

    def junit(self) -> bytes:
        from xml.etree.ElementTree import Element, SubElement, tostring

        def legal(text: str) -> str:
            return "".join(c if c.isprintable() or c == "\n" else " " for c in text)

        failed = sum(not result.passed for result in self.results)
        suite = Element("testsuite", name="attractor", tests=str(len(self.results)), failures=str(failed))
        for result in self.results:
            case = SubElement(suite, "testcase", classname=legal(result.file), name=legal(result.name))
            if result.failures:
                SubElement(case, "failure", message=legal(result.failures[0])).text = legal("\n".join(result.failures))
        return tostring(suite, encoding="utf-8", xml_declaration=True)


def run_scenario(scenario: Scenario | Mapping[str, Any], **extensions: Any) -> Result:
    """A mapping has the keys of a scenario file. `extensions` are `handlers`, `transforms` and `rules`."""
    try:
        scenario = msgspec.convert(msgspec.to_builtins(scenario, enc_hook=str), Scenario)
    except msgspec.ValidationError as error:
        raise AttractorError(f"bad scenario: {error}") from error
    return asyncio.run(_run(scenario, Script(), "", Extensions(**extensions)))


def run_suite(*paths: str | Path, **extensions: Any) -> Suite:
    """Run the scenarios in these files and folders. A file that cannot be read counts as one that failed."""
    return asyncio.run(_run_all(find_scenarios(paths or ["."]), Extensions(**extensions)))


async def _run_all(files: Iterable[Path], extensions: Extensions) -> Suite:
    results: list[Result] = []
    for file in files:
        try:
            results += [await _run(each, base, str(file), extensions) for each, base in load_scenarios(file)]
        except AttractorError as error:
            results.append(Result(name="the file", file=str(file), failures=[str(error)]))
    return Suite(results)


async def _run(scenario: Scenario, base: Script, file: str, extensions: Extensions) -> Result:
    played = Rehearsal(scenario, base, extensions)
    try:
        await played.perform()
    except (AttractorError, OSError) as error:
        return Result(name=scenario.name, file=file, failures=[str(error)])
    trace, named = played.trace, [*scenario.stage, *scenario.expect.visits, *scenario.expect.prompt]
    unread = unread_values(played.sources.load(trace.state.created.file), scenario.vars)
    mistakes = [*played.unknown(named), *unread.values(), *_idle_keys(played), *played.problems]
    failures = mistakes or [*_unmet(played), *_unused(played)]
    path = " -> ".join(trace.path())
    return Result(
        name=scenario.name,
        file=file,
        failures=failures and [*failures, f"actual path:   {path}"],
        status=played.status,
        path=trace.path(),
        context=trace.state.main.context,
        pipelines={
            source: each for source, each in played.sources.loaded.items() if source not in trace.state.included
        },
        edges=trace.edges,
    )


def _idle_keys(played: Rehearsal) -> Iterator[str]:
    """A key that can have no effect would let its author believe that it was tested."""
    kinds = played.kinds()
    for entry, visits in played.scenario.stage.items():
        if kind := kinds.get(entry) or kinds.get(entry.partition("@")[0]):
            allowed = _KEYS.get(kind, _VERDICT | {"reply"}) | {"timed_out", "hangs"}
            for visit in visits if isinstance(visits, list) else [visits]:
                keys = set[str](msgspec.to_builtins(visit))
                for key in sorted(keys - allowed):
                    yield f"`{entry}` is a stage of the kind `{kind}`, to which `{key}` means nothing"
                if ending := next((key for key in _ENDINGS if key in keys & allowed), None):
                    for key in sorted(keys - {ending, "stdout", "stderr"}):
                        yield f"a visit of `{entry}` ends by its `{ending}`, so its `{key}` means nothing"


def _unused(played: Rehearsal) -> Iterator[str]:
    for entry, visits in played.scenario.stage.items():
        if (used := played.played[entry]) < (wanted := len(visits) if isinstance(visits, list) else 1):
            yield (
                f"`{entry}` is scripted for {wanted} visits, but had {used}"
                if used
                else f"`{entry}` never used its script"
            )


def _unmet(played: Rehearsal) -> Iterator[str]:
    expect, trace = played.scenario.expect, played.trace
    if played.status != expect.status:
        yield f"the status was to be {expect.status}, but is {played.ending}"
    if expect.error not in played.error:
        yield f"the error was to hold {expect.error!r}, but is {played.error!r}"
    counts = Counter(stop.visit.name for stop in trace.stops())
    for name, wanted in expect.visits.items():
        if counts[name] != wanted:
            yield f"`{name}` was to have {wanted} visits, but had {counts[name]}"
    for key, wanted in expect.context.items():
        found = lookup_for(trace.state.main)(key)
        if found != wanted or isinstance(found, bool) != isinstance(wanted, bool):
            yield f"`{key}` was to be {wanted!r}, but is {'not set' if found is None else repr(found)}"
    for name, texts in expect.prompt.items():
        visits = [stop.visit for stop in trace.stops() if stop.visit.name == name]
        prompts = [text for each in visits for text in ([each.question.text] if each.question else each.prompts)]
        for text in [texts] if isinstance(texts, str) else texts:
            if not any(text in prompt for prompt in prompts):
                last = f"; the last: {prompts[-1][:500]!r}" if prompts else ""
                yield f"no prompt of `{name}` holds {text!r}{last}"
    if expect.path is not None and (parted := parting(expect.path, trace, played.ending)):
        yield from (parted, f"expected path: {' -> '.join(expect.path)}")

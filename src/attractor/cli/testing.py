"""Commands that try a pipeline's routes, with no model and at no cost."""

import math
from pathlib import Path
from textwrap import indent

import click

from attractor.cli.options import number_option, run_argument
from attractor.cli.output import json_option, one_line, say, say_json
from attractor.wording import count


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False))
@click.option("--explore", is_flag=True, help="Search these pipelines' routes for faults. Needs no scenario.")
@number_option("--bound", type=click.IntRange(1), metavar="N", help="About how many states to explore.")
@number_option("--fail-under", type=click.FloatRange(0, 100), metavar="PERCENT", help="The least edge coverage.")
@click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Write JUnit XML there.")
def test(
    paths: tuple[str, ...], explore: bool, bound: int | None, fail_under: float | None, junit: Path | None
) -> None:
    """Test pipelines against scenarios, with no model.

    It runs each NAME.test.toml in these folders, or beside these pipelines, and exits with 1 if one fails.
    """
    if explore and (not paths or junit or fail_under is not None):
        raise click.UsageError("--explore takes a pipeline, and neither --fail-under nor --junit")
    if bound and not explore:
        raise click.UsageError("--bound is for --explore")
    passed = sum(_explore(path, bound) for path in paths) == len(paths) if explore else _test(paths, fail_under, junit)
    raise click.exceptions.Exit(int(not passed))


def _test(paths: tuple[str, ...], fail_under: float | None, junit: Path | None) -> bool:
    from attractor.testing.exploring import describe
    from attractor.testing.suite import run_suite

    suite = run_suite(*paths)
    failed = [result for result in suite.results if not result.passed]
    for result in failed:
        say(f"FAILED {result.file}: {result.name}", "red")
        say(indent("\n".join(result.failures), "    "))
    edges = suite.edges()
    missed = [f"not taken: {pipeline.source.name}: {describe(edge)}" for pipeline, edge, taken in edges if not taken]
    for line in missed:
        say(line, "dim")
    say(f"Edge coverage: {len(edges) - len(missed)} of {len(edges)} ({math.floor(suite.coverage)}%)")
    if is_short := fail_under is not None and not suite.coverage >= fail_under:
        say(f"That is less than --fail-under {fail_under:g}", "red")
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
        junit.write_bytes(suite.junit())
    say(f"{len(suite.results) - len(failed)} passed, {len(failed)} failed", "red" if failed else "green")
    return suite.passed and not is_short


def _explore(file: str, bound: int | None) -> bool:
    from attractor.testing.exploring import DEFAULT_BOUND, explore

    found = explore(file, bound=bound or DEFAULT_BOUND)
    for finding in found.findings:
        say(f"{finding.kind}: {finding.message}", "red")
        say(f"    {' -> '.join(finding.path)}")
    if not found.complete:
        say("The search was cut short, so there may be more; raise --bound", "yellow")
    if found.unseen:
        say(f"Not seen to fire: {one_line(', '.join(found.unseen), 600)}", "yellow")
    say(f"{file}: {count(len(found.findings), 'finding')} in {count(found.states, 'state')}")
    return not found.findings


@click.command()
@run_argument
@click.option(
    "--pipeline", metavar="FILE", type=click.Path(readable=False), help="An edited pipeline, in place of the run's own."
)
@click.option("--save", type=click.Path(dir_okay=False), metavar="FILE", help="Write the run as a scenario.")
@json_option
def replay(run_id: str, pipeline: str | None, save: str | None, as_json: bool) -> None:
    """Walk a recorded run again, with no model and no command. Exits with 1 if it goes another way."""
    from attractor.testing import replaying

    found = replaying.replay(run_id, pipeline)
    if save:
        found.save(save)
        say(f"Saved. To run it: attractor test {save}", err=True)
    expect = found.scenario.expect
    if as_json:
        recorded = {"recorded_status": expect.status, "recorded_path": expect.path}
        say_json(
            {
                "id": found.id,
                "status": found.status,
                "path": found.path,
                "difference": found.difference or None,
                **recorded,
            }
        )
    elif found.difference:
        say(f"recorded path: {' -> '.join(expect.path or [])}")
        say(f"The replay goes another way: {found.difference}", "red")
    else:
        say(" -> ".join(found.path))
        ending = "as far as the run got" if found.status == "paused" else f"and ends the same: {found.status}"
        say(f"The replay takes the same path, {ending}", "green")
    raise click.exceptions.Exit(int(bool(found.difference)))

"""Each kind of finding appears where its fault is planted, and goes once it is mended."""

import pytest

from attractor.testing import explore
from tests.support.needs import ROOT

CHECK = 'test [shape=parallelogram, tool_command="touch ran"];'
PASSES = CHECK + 'start -> build -> test; test -> done [condition="outcome=success"];'
SOUND = PASSES + 'build [max_visits=3]; test -> build [condition="outcome=fail"];'
FORK = CHECK + "split [shape=component]; join [shape=tripleoctagon]; start -> split -> { a b }; a -> join;"
FORK += 'b -> join [condition="outcome=success"]; join -> test -> done;'

PLANTED = [
    (
        "unchecked_success",
        SOUND + 'start -> done [condition="quick=yes"]',
        SOUND + 'start -> test [condition="quick=yes"]',
        ["start[quick='yes']", "done"],
    ),
    ("no_route", PASSES + "build;", SOUND, ["start", "build", "test[fail]"]),
    ("no_route", FORK, FORK + 'b -> a [condition="outcome=fail"]', ["start", "split", "b[fail]"]),
    (
        "dead_edge",
        SOUND
        + 'test -> help [condition="outcome=fail && internal.node_visit_count.build > 3", weight=1]; help -> done',
        SOUND + 'test -> help [condition="outcome=fail && internal.node_visit_count.build > 2", weight=1];'
        "help [shape=Msquare, outcome=fail]",
        ["start", "build", "test"],
    ),
    ("endless_loop", SOUND.replace("max_visits=3", ""), SOUND, ["start", "build", "test", "build"]),
    ("endless_loop", SOUND + "build [on_fail=continue]", SOUND, None),
]


@pytest.mark.parametrize(("kind", "faulty", "mended", "path"), PLANTED, ids=[each[0] for each in PLANTED])
def test_a_planted_fault_is_found_and_a_mended_one_is_not(project, kind, faulty, mended, path):
    (finding,) = explore(project.pipeline(faulty)).findings
    assert (finding.kind, finding.path) == (kind, path or finding.path)
    found = explore(project.pipeline(mended))
    assert (found.findings, found.complete) == ([], True)


def test_a_search_that_is_cut_short_calls_no_edge_dead(project):
    found = explore(project.pipeline(PLANTED[3][2]), bound=1)
    assert (found.findings, found.complete) == ([], False)
    assert "test -> help" in found.unseen[0]


def test_gates_forks_and_bounded_loops_raise_no_alarm():
    found = explore(ROOT / "examples/feature_factory.dot")
    assert (found.findings, found.complete) == ([], True)


def test_the_command_reports_and_runs_nothing(project):
    done = project.cli("test", "--explore", project.pipeline(PASSES + "build"))
    assert done.code == 1 and "no_route: no edge from `test` takes fail\n    start -> build -> test[fail]" in done.out
    assert not list(project.folder.rglob("ran"))


def test_an_edge_that_only_an_unusual_verdict_takes_is_not_dead(project):
    body = 'start -> review; review -> done [condition="outcome=success"]; review -> done [condition="outcome=fail"];'
    assert explore(project.pipeline(body + "review -> rest; rest [shape=Msquare, outcome=fail]")).findings == []

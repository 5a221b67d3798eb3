"""The spend cap by the provider's own bill, what a pause lets finish, and how fast a signal stops a run."""

import asyncio
import json
import random
import signal
import sys
import threading
import time

import pytest

import attractor
from attractor.engine.run import Pause
from attractor.workspace.processes import GRACE_SECONDS
from tests.crash.kills import descendants, survivors
from tests.support import anthropic_wire
from tests.support.fake import Fault, Reply, call
from tests.support.needs import missing
from tests.support.project import finish, wait_until

MODEL, CAP = "claude-sonnet-4-5", 5
BAD_KEY = Fault(401, {"error": {"type": "authentication_error", "message": "invalid x-api-key"}})


def forked(**branches):
    stages = "".join(f"{name} [{settings}]; fork -> {name} -> join;" for name, settings in branches.items())
    return f"fork [shape=component, max_parallel=8]; join [shape=tripleoctagon]; start -> fork; join -> done; {stages}"


def command(text):
    return f'shape=parallelogram, tool_command="{text}"'


RUNAWAYS = forked(**{f"b{n}": f'prompt="Branch {n}", max_tokens=8000, max_turns=1000' for n in range(8)})


class Runaway:
    """Never finishes. It bills each call as it arrives, at $3 and $15 a million tokens, whether or not it is heard."""

    def __init__(self, seed):
        self.bills, self.random, self.speaking = [], random.Random(seed), threading.Event()
        self.hold_from = None

    def __call__(self, seen):
        output = self.random.choice([seen.max_tokens, self.random.randint(50, seen.max_tokens)])
        size = len(json.dumps(seen.body)) // 4
        self.bills.append((size * 3 + output * 15) / 1e6)
        if self.hold_from is not None and len(self.bills) > self.hold_from:
            self.speaking.wait(30)
        calls = [("glob", {"pattern": f"*{seen.turn}"})]
        if seen.turn == 1 and "spawn_agent" in seen.tools:
            calls = [("spawn_agent", {"task": "Help"})]
        return Reply("Hm. " * 300, calls, input_tokens=size, output_tokens=output)


def test_eight_runaway_branches_spend_the_cap_and_no_more(project, fake):
    fake.respond = model = Runaway(1)
    report = project.run(RUNAWAYS, model=MODEL, max_budget_usd=CAP)
    assert report.status == "paused" and "--max-budget-usd" in report.next_command
    assert CAP * 0.98 < sum(model.bills) <= CAP
    assert (report.cost_usd, report.unconfirmed_usd) == (pytest.approx(sum(model.bills)), 0)


def test_the_cap_holds_across_a_kill_that_cuts_off_a_call_on_every_branch(project, fake):
    fake.respond = model = Runaway(2)
    model.hold_from = 20
    process = project.start("run", project.pipeline(RUNAWAYS), "--model", MODEL, "--max-budget-usd", CAP)
    wait_until(lambda: len(model.bills) >= 28)
    process.kill()
    finish(process)
    model.speaking.set()
    before, report = sum(model.bills), attractor.resume("last")
    assert report.status == "paused" and report.cost_usd < sum(model.bills)
    assert before < sum(model.bills) <= report.cost_usd + report.unconfirmed_usd <= CAP


@pytest.mark.parametrize("cause", ["a bad key", "the step limit"])
def test_a_pause_in_one_branch_lets_the_calls_of_the_others_finish(project, fake, cause):
    runs = []

    def respond(seen):
        if seen.prompt.startswith("Stop"):
            wait_until(lambda: len(fake.requests) == 3 and (project.workdir / "began").exists())
            return BAD_KEY if cause == "a bad key" and not runs[0].halted else "Done."
        if seen.turn:
            return "Done."
        if seen.prompt.startswith("Run"):
            return call("shell", command="touch began; until [ -e halted ]; do sleep 0.01; done; echo ran | tee -a log")
        wait_until(lambda: runs[0].halted)
        project.write("halted", "")
        return call("shell", command="echo thought >> log")

    def respond_after_the_pause(seen):
        assert seen.turn or seen.prompt.startswith("Stop")
        return "Done."

    fake.respond = respond
    body = forked(think='prompt="Think"', run='prompt="Run"', after="shape=diamond")
    body = body.replace("fork -> after", 'stop [prompt="Stop"]; fork -> stop -> after')
    report = project.run(body, observers=[runs.append], max_steps=5 if cause == "the step limit" else 99)
    assert (report.status, report.unconfirmed_usd, len(fake.requests)) == ("paused", 0, 3)
    assert project.read("log") == "ran\n"
    fake.respond = respond_after_the_pause
    assert attractor.resume(report.id, max_steps=99).status == "completed"
    assert project.read("log") == "ran\nthought\n"
    assert ["ran"] in [[result.split()[0] for result in seen.results] for seen in fake.requests]


def test_a_pause_does_not_wait_out_another_branchs_retry(project, fake):
    def respond(seen):
        if seen.prompt.startswith("Wait"):
            return Fault(429, headers={"retry-after": "500"})
        return wait_until(lambda: len(fake.requests) == 2) and BAD_KEY

    fake.respond = respond
    report = project.run(forked(wait='prompt="Wait"', stop='prompt="Stop"'))
    assert (report.status, len(fake.requests)) == ("paused", 2)
    assert "invalid x-api-key" in report.error


@pytest.fixture
def skip_an_hour(monkeypatch):
    def skip():
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 3600)

    return skip


def test_paused_time_counts_toward_no_timeout(project, fake, skip_an_hour):
    project.pipeline('work [prompt="Work", timeout="60s"]; start -> work -> done', "child.dot")
    fake.queue(BAD_KEY)
    report = project.run('child [shape=house, child_graph="child.dot", timeout="90s"]; start -> child -> done')
    assert report.status == "paused"
    skip_an_hour()
    report = attractor.resume(report.id)
    assert report.status == "completed" and report.duration < 3600


def test_a_halted_stage_is_not_timed_while_another_branch_finishes(project, fake, skip_an_hour):
    async def slow(step):
        while not step.run.halted:
            await step.run.stirred()
        await asyncio.sleep(0.05)
        skip_an_hour()

    fake.queue(BAD_KEY)
    report = project.run(forked(work='prompt="Work", timeout="60s"', slow="type=slow"), handlers={"slow": slow})
    assert report.status == "paused"
    assert attractor.resume(report.id, handlers={"slow": slow}).status == "completed"


def test_the_time_that_a_stage_worked_before_a_pause_still_counts(project, skip_an_hour):
    def work(step):
        skip_an_hour()
        if "paused" not in step.visit.notes:
            step.note("paused", True)
            raise Pause("for now")

    report = project.run('work [type=work, timeout="90m"]; start -> work -> done', handlers={"work": work})
    assert report.status == "paused"
    assert "timeout" in attractor.resume(report.id, handlers={"work": work}).error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_stops_everything_in_one_period_of_grace(project, fake, number):
    if sys.platform != "linux":
        missing("Linux's /proc")
    (marks := project.folder / "marks").mkdir()

    def stubborn(name):
        return f"trap '' INT TERM; test -e {marks}/go || {{ touch {marks}/{name}; sleep 600; }}"

    def respond(seen):
        task = seen.prompt.split()[0]
        if task == "Stream":
            (marks / "stream").touch()
            if not (marks / "go").exists():  # The stream begins, and the rest that it promises never comes.
                begun = "".join(anthropic_wire.frames(seen, Reply("Let me", broken=True)))
                return Fault(200, begun, {"content-length": 10**6}, "text/event-stream")
        shell = call("shell", command=stubborn(task))
        lead = [call("spawn_agent", task="Help"), shell, call("wait", agent_id="agent-1")]
        return [*{"Lead": lead, "Help": [shell]}.get(task, []), "Done."][seen.turn]

    fake.respond = respond
    project.commit()
    body = forked(tool=command(stubborn("tool")), lead='prompt="Lead"', stream='prompt="Stream"')
    serve = command(f"({stubborn('serve')}) &")
    body = body.replace("start -> fork", f"serve [{serve}]; start -> serve -> fork")
    process = project.start("run", project.pipeline(body), "--json")
    wait_until(lambda: len(list(marks.iterdir())) == 5)
    family, began = descendants(process.pid), time.monotonic()
    process.send_signal(number)
    done, seconds = finish(process), time.monotonic() - began
    assert (done.code, done.json["status"], done.json["completed_nodes"]) == (130, "interrupted", ["start", "serve"])
    print(f"stopped in {seconds:.2f} s")
    assert seconds < 2 * GRACE_SECONDS
    assert not survivors(project.folder)
    wait_until(lambda: not survivors(project.folder, family))
    (marks / "go").touch()
    assert attractor.resume("last").status == "completed"
    assert sum("was interrupted" in "".join(seen.results[-1:]) for seen in fake.requests) == 2

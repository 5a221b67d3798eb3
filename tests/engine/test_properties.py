"""What holds of every run, over random graphs and outcomes."""

import asyncio
import itertools
import random
from collections import Counter

import pytest

from attractor import Outcome

RUNS_PER_SEED = 10
MAX_STEPS = 300
ON_FAIL = ("stop", "continue")


class RandomPipeline:
    """Blocks within blocks. Each method gives the first and last stage of the block that it adds."""

    def __init__(self, chance):
        self.chance, self.numbers = chance, itertools.count()
        self.lines, self.work, self.gates, self.discarding = [], [], set(), set()
        self.repeats = chance.random() < 0.6
        first, last = self.block(3)
        self.lines.append(f"start -> {first}; {last} -> done")
        for name in self.work if self.repeats else ():
            if chance.random() < 0.3:
                self.lines.append(f"{name} [retry_target={chance.choice(self.work)}]")

    def stage(self, attributes):
        self.lines.append(f"{(name := f's{next(self.numbers)}')} [{attributes}]")
        return name

    def block(self, depth):
        kinds = [self.task, self.sequence, self.sequence, self.fork, self.fork, self.diamond]
        return self.chance.choice(kinds + [self.loop] * self.repeats if depth else [self.task])(depth - 1)

    def task(self, _):
        gate = self.chance.random() < 0.4
        self.work.append(name := self.stage(f"goal_gate={str(gate).lower()}, on_fail={self.chance.choice(ON_FAIL)}"))
        self.gates |= {name} if gate else set()
        return name, name

    def sequence(self, depth):
        (first, middle), (onward, last) = self.block(depth), self.block(depth)
        self.lines.append(f"{middle} -> {onward}")
        return first, last

    def diamond(self, depth):
        (first, tested), (mend, mended), (last, _) = self.block(depth), self.block(depth), self.task(0)
        self.lines.append(f"{tested} -> {(check := self.stage('shape=diamond'))}; {mended} -> {last}")
        self.lines.append(
            f'{check} -> {last} [condition="outcome=success"]; {check} -> {mend} [condition="outcome=fail"]'
        )
        return first, last

    def loop(self, depth):
        (first, last), check = self.block(depth), self.stage("shape=diamond")
        self.lines.append(f'{last} -> {check}; {check} -> {first} [condition="outcome=fail"]')
        return first, check

    def fork(self, depth):
        policy = self.chance.choice(["", "", "allow_partial=true", "merge=winner", "join_policy=first_success"])
        fork = self.stage(f"shape=component, max_parallel={self.chance.randint(1, 3)}, {policy}")
        join = self.stage("shape=tripleoctagon")
        for _ in range(self.chance.randint(2, 3)):
            first, last = self.block(depth)
            self.lines.append(f"{fork} -> {first}; {last} -> {join}")
        if "winner" in policy or "first" in policy:
            self.discarding.add(fork)
        return fork, join


def check_one_run(project, chance):
    pipeline, last, calls = RandomPipeline(chance), {}, Counter()
    failing = chance.choice([0, 0.1, 0.3])

    async def work(step):
        for _ in range(chance.randrange(3)):
            await asyncio.sleep(0)
        calls[step.stage.id] += 1
        status = "fail" if chance.random() < failing else "success"
        forks = (lane.visit.start.stage for lane in step.lane.lineage())
        if pipeline.discarding.isdisjoint(forks):
            last[step.stage.id] = status
        else:
            last.pop(step.stage.id, None)
        return Outcome(status)

    body = "\n".join(pipeline.lines)
    report = project.run(body, handlers={"llm": work}, max_steps=MAX_STEPS)
    looping = pipeline.repeats and report.steps >= MAX_STEPS
    assert report.status in ("completed", "failed") or (looping and report.status == "paused"), body
    if report.status == "completed":
        assert all(last[gate] == "success" for gate in last.keys() & pipeline.gates), body
    if not pipeline.repeats or not failing:
        assert set(calls.values()) == {1}, body
    if not failing:
        assert report.status == "completed", body


@pytest.mark.parametrize("seed", range(6))
def test_every_run_ends_with_no_failed_gate_passed_and_no_branch_run_twice(project, seed):
    chance = random.Random(seed)
    for _ in range(RUNS_PER_SEED):
        check_one_run(project, chance)

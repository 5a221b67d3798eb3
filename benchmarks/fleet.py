"""What a fleet's run asks of PostgreSQL and of its worker. It starts a PostgreSQL and a Temporal of its own.

python -m benchmarks.fleet
"""

import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import attractor
from attractor.fleet import Fleet
from attractor.journal.store import Store
from attractor.runs.home import Home
from tests.fleet.conftest import temporal_server
from tests.support.fake import FakeProvider, call
from tests.support.postgres import Postgres, free_port, query
from tests.support.project import Project, wait_until

TURNS = 100
SECONDS = 3
PROCESSES = 4


def agent_turns(project: Project, fake: FakeProvider) -> None:
    """Each turn writes a file of 2 kB, and reads it back."""
    command = "head -c 1500 /dev/urandom | base64 | tee {}.txt"
    fake.respond = lambda seen: call("shell", command=command.format(seen.turn)) if seen.turn < TURNS else "Done."
    pipeline = project.pipeline(f'start -> work -> done; work [prompt="Work", max_turns={TURNS * 2}]')
    run = attractor.run(pipeline, remote=attractor.Remote(str(project.workdir)), fleet=Fleet()).id
    commits = Counter[str]()

    def count(held) -> None:
        store: Store = held.journal.store
        write = store._write
        store._write = lambda rows, *rest: (commits.update(["records" if rows else "parcels"]), write(rows, *rest))

    began = time.perf_counter()
    assert attractor.resume(run, is_worker=True, observers=[count]).status == "completed"
    print(f"an agent's turn: {(time.perf_counter() - began) / TURNS * 1000:.0f} ms")
    for table, number in commits.items():
        ((size,),) = query("", f"SELECT pg_total_relation_size('{table}')")
        print(f"  {table}: {number / TURNS:.1f} commits, {size / TURNS / 1000:.1f} kB on disk")


def rate(kind: str) -> float:
    with closing(Home()) as home:
        store, run, done, end = home.store, f"load-{os.getpid()}-{kind}", 0, time.monotonic() + SECONDS
        while time.monotonic() < end:
            if kind == "commits":
                store.append([(run, done, os.urandom(1000))], [], [])
            else:
                store.letters(run)
                store.check(run, 0)
            done += 1
    return done / SECONDS


def hand_outs(project: Project) -> None:
    worker = project.start("worker", stderr=subprocess.DEVNULL)
    pipeline, remote = project.pipeline("start -> done"), attractor.Remote(str(project.workdir))

    async def one() -> float:
        async with attractor.Runner(fleet=Fleet()) as runner:
            began, run = time.perf_counter(), (await runner.run(pipeline, remote=remote)).id
            wait_until(lambda: runner.home.store.listing(run).status == "completed")
            return time.perf_counter() - began

    try:
        seconds = statistics.median(asyncio.run(one()) for _ in range(9))
        ((connections,),) = query("", "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'attractor'")
        print(f"an empty run, from submission to its branch: {seconds:.2f} s; a worker's connections: {connections}")
    finally:
        worker.terminate()
        worker.wait()


def main() -> None:
    os.environ.clear()
    with (
        tempfile.TemporaryDirectory() as name,
        closing(FakeProvider()) as fake,
        closing(Postgres(fsync=True)) as postgres,
        postgres.database() as url,
        temporal_server(Path(name), free_port()) as address,
    ):
        os.environ.update(fake.env, PATH=os.defpath, HOME=name, ATTRACTOR_DATABASE_URL=url, TEMPORAL_ADDRESS=address)
        (project := Project(Path(name))).commit()
        agent_turns(project, fake)
        hand_outs(project)
        for kind in ("commits", "polls"):
            with ProcessPoolExecutor(PROCESSES, get_context("spawn")) as pool:
                print(f"{kind} a second, from {PROCESSES} processes: {sum(pool.map(rate, [kind] * PROCESSES)):,.0f}")


if __name__ == "__main__":
    main()

"""The agent's CPU time and memory. From the repository's root: python -m benchmarks.agent

A pipeline's one stage reads a 2 KB file each round, with the journal and the budget on. The fake provider runs in
another process, so only the runner's own work is counted.
"""

import asyncio
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import attractor
from tests.support.fake import FakeProvider
from tests.support.long_task import Reader, lay_out

MODEL = "claude-sonnet-4-5"
PIPELINE = 'digraph Read { work [prompt="Read the files"]; start -> work -> end }'


def serve(pipe, reader, progress):
    def respond(seen):
        fake.requests.clear()
        progress[:] = reader.done, reader.summaries, reader.overflows
        return reader(seen)

    fake = FakeProvider()
    fake.respond = respond
    pipe.send(fake.env)
    pipe.recv()


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


async def run(folder, progress):
    """The CPU time and the peak memory, by the rounds done."""
    samples = {}
    async with attractor.Runner() as runner:
        running = asyncio.create_task(runner.run(folder / "read.dot", workdir=folder / "work", model=MODEL))
        while not running.done():
            await asyncio.wait([running], timeout=0.05)
            samples[progress[0]] = time.process_time(), peak_mb()
    assert running.result().status == "completed", running.result().error
    return {done: sample for done, sample in samples.items() if done}


def measure(rounds, window):
    (pipe, far_end), progress = multiprocessing.Pipe(), multiprocessing.Array("i", 3)
    multiprocessing.Process(target=serve, args=(far_end, Reader(rounds, window), progress), daemon=True).start()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "work").mkdir()
        lay_out(folder / "work")
        (folder / "read.dot").write_text(PIPELINE)
        (folder / "config.toml").write_text(f'[models."{MODEL}"]\ncontext_window = {window}')
        own = {"HOME": name, "ATTRACTOR_HOME": f"{name}/runs", "ATTRACTOR_CONFIG": f"{name}/config.toml"}
        os.environ.clear()
        os.environ.update(pipe.recv() | own | {"PATH": os.defpath})
        samples = asyncio.run(run(folder, progress))
    first = min(samples)
    cpu = (samples[rounds][0] - samples[first][0]) / (rounds - first)
    print(f"{rounds} rounds in {window} tokens: {progress[1]} compactions, {progress[2]} overflows")
    print(f"  CPU a round: {cpu * 1000:.2f} ms")
    marks = [min(done for done in samples if done >= rounds * share) for share in (0.1, 0.5, 1)]
    print("  peak memory: " + ", ".join(f"{samples[done][1]:.1f} MB at round {done}" for done in marks))


def main():
    for job in (200, 1_000_000), (1000, 16_000):
        process = multiprocessing.Process(target=measure, args=job)
        process.start()
        process.join()
        if process.exitcode:
            return process.exitcode
    return 0


if __name__ == "__main__":
    sys.exit(main())

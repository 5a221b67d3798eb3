"""The server under load, on loopback. From the repository's root: python -m benchmarks.server [RUNS]

Each run is an agent that writes and reads files over five model calls, and has a client for its events. The fake
provider, the clients and the server are three processes. A fourth asks for the status of a run every 20 ms.
"""

import asyncio
import json
import multiprocessing
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter

import aiohttp
from aiohttp import web

from tests.support import anthropic_wire
from tests.support.fake import KEY, Reply, Seen

FIRST_TOKEN_SECONDS = (1, 5)
PIECE_SECONDS = 0.05
"""Between pieces of 16 characters, which is about 80 tokens a second."""
SUBMITTERS = 8
TEXT = "I will look at this next. " * 12
CALLS = [
    (tool, {"file_path": name, **more})
    for name in ("a.txt", "b.txt")
    for tool, more in (("write_file", {"content": "A line of text.\n" * 128}), ("read_file", {}))
]
PIPELINE = 'digraph Load { work [prompt="Do the work"]; start -> work -> end }'
AUTHORIZED = {"Authorization": "Bearer benchmark"}


def provide(pipe):
    async def answer(request):
        anthropic_wire.read(seen := Seen("anthropic", request.path, {}, await request.json()))
        await asyncio.sleep(random.uniform(*FIRST_TOKEN_SECONDS))
        await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        for frame in anthropic_wire.frames(seen, Reply(TEXT, CALLS[seen.turn : seen.turn + 1])):
            await response.write(frame.encode())
            await asyncio.sleep(PIECE_SECONDS * ("_delta" in frame))
        return response

    async def listen():
        await (runner := web.ServerRunner(web.Server(answer))).setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        pipe.send(f"http://127.0.0.1:{runner.addresses[0][1]}")
        await asyncio.Event().wait()

    asyncio.run(listen())


def probe(url, pipe):
    """Takes ids until it is sent None, and then sends how long each request took. None waits for the one before."""

    async def ask(session, run):
        began = time.perf_counter()
        async with session.get(f"/pipelines/{run}") as response:
            assert (await response.json())["id"] == run
        return time.perf_counter() - began

    async def keep_asking():
        runs, asked = [pipe.recv()], []
        async with aiohttp.ClientSession(url, headers=AUTHORIZED) as session:
            while runs[-1]:
                asked.append(asyncio.create_task(ask(session, random.choice(runs))))
                await asyncio.sleep(0.02)
                while pipe.poll():
                    runs.append(pipe.recv())
            pipe.send(await asyncio.gather(*asked))

    asyncio.run(keep_asking())


async def events(session, run):
    """The stored events, and the streamed text."""
    async with session.get(f"/pipelines/{run}/events") as response:
        frames = (await response.text()).split("\n\n")
    found = [dict(line.split(": ", 1) for line in frame.splitlines()) for frame in frames if "data: " in frame]
    text = "".join(json.loads(event["data"])["text"] for event in found if "id" not in event)
    return [event for event in found if "id" in event], text


async def load(url, count, pipe):
    """Checks every client's events, and gives the most runs that were at work at once."""
    submitting = asyncio.Semaphore(SUBMITTERS)

    async def one():
        async with submitting, session.post("/pipelines", json={"dot_source": PIPELINE}) as response:
            pipe.send(run := (await response.json())["id"])
        return run, *await events(session, run)

    connector, patience = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=300)
    async with aiohttp.ClientSession(url, headers=AUTHORIZED, connector=connector, timeout=patience) as session:
        results = await asyncio.gather(*(one() for _ in range(count)))
        pipe.send(None)
        for run, heard, text in results:
            names = Counter(event["event"] for event in heard)
            assert (names["pipeline.completed"], names["tool.completed"]) == (1, len(CALLS)), heard[-1]
            assert heard == (await events(session, run))[0], f"{run} lost an event"
            assert text == TEXT * (len(CALLS) + 1), f"{run} lost text"
    spans = [[json.loads(heard[at]["data"])["at"] for at in (0, -1)] for _, heard, _ in results]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def beside(function, *arguments):
    pipe, far_end = multiprocessing.Pipe()
    multiprocessing.Process(target=function, args=(*arguments, far_end), daemon=True).start()
    return pipe


def main(count=500):
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    provider = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": beside(provide).recv()}
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as workdir:
        options = f"--port 0 --token benchmark --model claude-sonnet-4-5 --max-concurrent {count}".split()
        command = [sys.executable, "-m", "attractor", "serve", *options]
        own = {"HOME": home, "PATH": os.defpath}
        server = subprocess.Popen(command, cwd=workdir, env=provider | own, stdout=subprocess.PIPE, text=True)
        try:
            url, began = server.stdout.readline().strip(), time.monotonic()
            at_once = asyncio.run(load(url, count, pipe := beside(probe, url)))
            waits, seconds = pipe.recv(), time.monotonic() - began
        finally:
            server.terminate()
            usage = os.wait4(server.pid, 0)[2]
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    median, slow = (statistics.quantiles(waits, n=100)[at] * 1000 for at in (49, 98))
    print(f"{count} runs, {at_once} at once, completed in {seconds:.0f} s with no lost event or text")
    print(f"  the server: {usage.ru_utime + usage.ru_stime:.1f} s of CPU, {megabytes:.0f} MB at its peak")
    print(f"  {len(waits)} status requests: median {median:.1f} ms, 99th percentile {slow:.0f} ms")
    return int(megabytes >= 500 or slow >= 100)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

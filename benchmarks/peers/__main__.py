"""Attractor beside its peers, on the same work. From the repository's root:

    uv run --group peers python -m benchmarks.peers [WORK]...

The sides take turns, each in a new process with an empty home. Each figure is the median of the turns.
"""

import json
import multiprocessing
import os
import platform
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from benchmarks.peers import provider
from tests.support.fake import KEY

TURNS = int(os.environ.get("TURNS", 5))
ROOT = Path(__file__).parents[2]

WORKS = {
    "step": ("Durable step", 2000, {"langgraph": 5, "burr": 3.5, "burr_wal": 0}),
    "state": ("Step that adds 2 KB", 2000, {"langgraph": 5, "dbos": 5}),
    "fan_out": ("Branch of a fan-out", 1000, {"langgraph": 5}),
    "fan_out_blocking": ("The same, blocking", 1000, {"langgraph": 5}),
    "agent": ("Agent round", 200, {"langchain": 5, "pydantic_ai": 5}),
    "delta": ("Streamed delta", 20_000, {"anthropic": 5}),
    "history": ("Request of 440 KB", 200, {"anthropic": 8}),
    "validate": ("Validate, whole process", 1, {"langgraph": 8}),
    "launch": ("Launch to first request", 1, {"langchain": 3}),
}
"""A title, how many are done in a turn, and for each peer how many times less CPU we aim to use."""
PACKAGES = ("langgraph", "langchain", "apache-burr", "dbos", "pydantic-ai-slim", "anthropic")
PIPELINE = 'digraph Hello { work [prompt="Say hello", llm_model="claude-sonnet-4-5"]; start -> work -> end }'


def environment(home, url):
    own = {"HOME": home, "PATH": os.defpath, "PYTHONPATH": str(ROOT)}
    return own | {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url}


def inside(side, work, size, home, url):
    """Work that is timed within its process, after a warm-up."""
    command = [sys.executable, "-m", "benchmarks.peers.turn", side, work, str(size)]
    done = subprocess.run(command, cwd=home, env=environment(home, url), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def whole(side, work, _, home, __):
    """A process, timed from its launch to its exit, or to its first request. It has been run once before."""
    Path(home, "hello.dot").write_text(PIPELINE)
    arguments = {
        ("attractor", "validate"): ["-m", "attractor", "validate", "hello.dot"],
        ("attractor", "launch"): ["-m", "attractor", "run", "hello.dot"],
        ("langgraph", "validate"): ["-c", "import langgraph.graph"],
        ("langchain", "launch"): ["-m", "benchmarks.peers.turn", "langchain", "agent", "1"],
    }[side, work]
    for _ in range(2):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(60)
            env, began = environment(home, f"http://127.0.0.1:{listener.getsockname()[1]}"), time.perf_counter()
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = subprocess.Popen([sys.executable, *arguments], cwd=home, env=env, **quiet)
            if work == "launch":
                with listener.accept()[0] as connection:
                    assert connection.recv(17) == b"POST /v1/messages"
                    process.kill()
            _, status, used = os.wait4(process.pid, 0)
            assert work == "launch" or status == 0
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"cpu": used.ru_utime + used.ru_stime, "wall": time.perf_counter() - began, "peak": peak, "stored": 0}


def compare(work, url):
    title, size, aims = WORKS[work]
    turns = {side: [] for side in ("attractor", *aims)}
    for _ in range(TURNS):
        for side, results in turns.items():
            with tempfile.TemporaryDirectory() as home:
                results.append((whole if size == 1 else inside)(side, work, size, home, url))
    medians = {side: {key: statistics.median(r[key] for r in rs) for key in rs[0]} for side, rs in turns.items()}
    missed = False
    for side, got in medians.items():
        ratio = got["cpu"] / medians["attractor"]["cpu"]
        missed |= (is_short := ratio < aims.get(side, 0))
        verdict = (
            f"{ratio:7.1f}x" * (side in aims) + f", aim {aims.get(side)}x" * bool(aims.get(side)) + " MISSED" * is_short
        )
        times = f"{got['cpu'] / size * 1e6:12,.1f}{got['wall'] / size * 1e6:12,.1f}"
        sizes = f"{got['peak'] / 1e6:9.0f}{got['stored'] / 1e6:10.1f}"
        print(f"{title * (side == 'attractor'):25}{side:12}{times}{sizes}{verdict}", flush=True)
    return missed


def main():
    pipe, far_end = multiprocessing.Pipe()
    multiprocessing.Process(target=provider.serve, args=(far_end,), daemon=True).start()
    url = pipe.recv()
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    print(", ".join(f"{name} {version(name)}" for name in PACKAGES))
    print(f"{'':37}{'CPU µs':>12}{'wall µs':>12}{'peak MB':>9}{'store MB':>10}")
    return sum(compare(work, url) for work in sys.argv[1:] or WORKS)


if __name__ == "__main__":
    sys.exit(main())

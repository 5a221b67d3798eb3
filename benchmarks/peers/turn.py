"""One side's turn at one kind of work.

A side's function sets the work up in the current folder, and returns what does it. That gives the count of what it
did, taken from its own result, so that no side can skip work.
"""

import asyncio
import inspect
import json
import os
import resource
import sys
import time
from importlib import import_module
from pathlib import Path

DURABLE = ("step", "state", "fan_out")


def cpu():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def main(side, work, size):
    prepare, home = getattr(import_module(f"benchmarks.peers.with_{side}"), work), Path.cwd()
    for name, count in ("warm-up", 3), ("timed", int(size)):
        (folder := home / name).mkdir(exist_ok=True)
        os.chdir(folder)
        do = prepare(count)
        began, wall = cpu(), time.perf_counter()
        done = asyncio.run(do()) if inspect.iscoroutinefunction(do) else do()
        used = {"cpu": cpu() - began, "wall": time.perf_counter() - wall}
        assert done == count, f"{side} did {done} of {count}"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    # All that the side wrote counts, views of its store included.
    stored = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file() and file.suffix != ".py")
    assert stored > 20 * count or not work.startswith(DURABLE), f"{side} stored only {stored} bytes"
    print(json.dumps(used | {"peak": peak, "stored": stored}))


if __name__ == "__main__":
    main(*sys.argv[1:])

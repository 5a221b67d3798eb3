"""Burr with its connection put in WAL mode by hand, which is faster than as it comes."""

from benchmarks.peers import with_burr


def step(size):
    return with_burr.step(size, "WAL")

"""On SQLite, with each step on disk before the next begins."""

import operator
import sqlite3
from itertools import chain
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.peers.inputs import chunk, count_right, double


class Count(TypedDict):
    n: int


class Chunks(Count):
    chunks: Annotated[list, DeltaChannel(lambda held, writes: [*held, *chain(*writes)], snapshot_frequency=10**6)]


class Results(Count):
    results: Annotated[list, operator.add]


def _run(graph):
    with sqlite3.connect("store.db", check_same_thread=False) as db:
        config = {"configurable": {"thread_id": "1"}, "recursion_limit": 10**6}
        result = graph.compile(SqliteSaver(db)).invoke({"n": 0}, config, durability="sync")
    db.close()
    return result


def _loop(shape, size, work):
    graph = StateGraph(shape).add_node("work", work).add_edge(START, "work")
    return _run(graph.add_conditional_edges("work", lambda state: "work" if state["n"] < size else END))


def step(size):
    return lambda: _loop(Count, size, lambda state: {"n": state["n"] + 1})["n"]


def state(size):
    def add(state):
        return {"n": state["n"] + 1, "chunks": [chunk(state["n"])]}

    return lambda: count_right(_loop(Chunks, size, add)["chunks"], chunk)


def fan_out(size):
    graph = StateGraph(Results).add_node("work", lambda state: {"results": [double(state["n"])]})
    graph.add_edge("work", END)
    graph.add_conditional_edges(START, lambda _: [Send("work", {"n": n}) for n in range(size)])
    return lambda: count_right(_run(graph)["results"], double)


fan_out_blocking = fan_out

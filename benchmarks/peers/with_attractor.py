"""As users get it: the journal synced, and the run folder, the budget and redaction on."""

import asyncio
import os
from pathlib import Path

import attractor
from attractor.llm import Client, Message, Request, Role, StreamEventType, ToolCall
from benchmarks.peers.inputs import MODEL, PIECE, RESULT, RESULTS, chunk, count_right, double, lay_out_files


def _run(body, **options):
    Path("work.dot").write_text(f"digraph Work {{ {body} }}")
    report = attractor.run("work.dot", home=f"{os.getcwd()}/home", max_steps=10**6, **options)
    assert report.status == "completed", report.error
    return report


def _loop(size, handler):
    edges = f'start -> work; work -> work [condition="context.n < {size}"]; work -> end'
    return _run(f"work [type=mine]; {edges}", handlers={"mine": handler}, variables={"n": 0})


def step(size):
    def count(step):
        return attractor.Outcome(context_updates={"n": step.context["n"] + 1})

    return lambda: _loop(size, count).context["n"]


def state(size):
    def add(step):
        n = step.context["n"]
        return attractor.Outcome(context_updates={"n": n + 1, f"chunk_{n}": chunk(n)})

    def do():
        context = _loop(size, add).context
        return count_right((context[f"chunk_{n}"] for n in range(size)), chunk)

    return do


def fan_out(size):
    async def work(step):
        await asyncio.sleep(0)
        return _double(step)

    return _fan_out(size, work)


def fan_out_blocking(size):
    """A handler that never awaits runs alone, so its result is committed before the next one starts."""
    return _fan_out(size, _double)


def _double(step):
    return attractor.Outcome(context_updates={"double": double(step.context["item"])})


def _fan_out(size, work):
    stages = (
        f"fork [shape=component, for_each=items, max_parallel={size}]; work [type=mine]; join [shape=tripleoctagon]"
    )
    body = f"{stages}; start -> fork -> work -> join -> end"

    def do():
        report = _run(body, handlers={"mine": work}, variables={"items": list(range(size))})
        return count_right((result["context"]["double"] for result in report.context["parallel.results"]), double)

    return do


def agent(size):
    lay_out_files(size)
    return lambda: int(_run(f'work [prompt="Read {size}"]; start -> work -> end', model=MODEL).last_output)


def delta(size):
    client = Client.from_env()

    async def do():
        count = 0
        async for event in client.stream(Request(MODEL, [Message.user(f"Talk {size}")])):
            count += event.type is StreamEventType.TEXT_DELTA and event.delta == PIECE
        return count

    return do


def history(size):
    """A message is encoded once however often it is sent, as in an agent's loop. The SDK has no such cache."""
    client, messages = Client.from_env(), [Message.user("Count them")]
    for turn in range(RESULTS):
        call = ToolCall(f"call_{turn}", "read_file", {"file_path": f"file_{turn}.py"})
        messages += [Message(Role.ASSISTANT, [call]), Message.tool_result(call.id, RESULT)]

    async def do():
        return sum([(await client.complete(Request(MODEL, messages))).text == str(RESULTS) for _ in range(size)])

    return do

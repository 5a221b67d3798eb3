"""The client's CPU time against the vendors' SDKs. From the repository's root: python -m benchmarks.client

The fake provider runs in another process, so only the client's own work is counted. The SDKs are given their
cheapest path: raw events, which they do not assemble into a response as ours does. Each figure is a median.
"""

import asyncio
import multiprocessing
import statistics
import sys
import time

import anthropic
import openai

from attractor.llm.adapters.anthropic import AnthropicAdapter
from attractor.llm.adapters.compat import OpenAICompatibleAdapter
from attractor.llm.adapters.openai import OpenAIAdapter
from attractor.llm.calls import Request
from attractor.llm.client import Client
from attractor.llm.messages import Message, Role, ToolCall
from attractor.llm.streaming import StreamEventType
from tests.support.fake import KEY, FakeProvider, Reply

TARGET = 0.2
TURNS, RESULT = 100, "    total += price(item)  # a line of code\n" * 100
"""With the calls that asked for the results, 440 KB."""


def serve(pipe):
    fake = FakeProvider()

    def respond(seen):
        fake.requests.clear()
        return Reply("sixteen letters " * (5000 if seen.model == "burst" else 1))

    fake.respond = respond
    pipe.send(fake.url)
    pipe.recv()


def history():
    messages = [Message.user("Mend the bug.")]
    for turn in range(TURNS):
        call = ToolCall(f"call_{turn}", "read_file", {"path": f"src/module_{turn}.py"})
        messages += [Message(Role.ASSISTANT, [call]), Message.tool_result(call.id, RESULT)]
    return messages


async def cpu(call, rounds):
    await call()
    times = []
    for _ in range(rounds):
        start = time.process_time()
        await call()
        times.append(time.process_time() - start)
    return statistics.median(times)


async def compare(adapter, create, field, **options):
    """Rows of what was measured, our seconds and the SDK's."""
    client = Client({adapter.name: adapter})

    async def ours(model, messages):
        events = client.stream(Request(model, messages))
        return [event.type async for event in events]

    async def theirs(model, items):
        async for _ in await create(model=model, stream=True, **{field: items}, **options):
            pass

    def items(messages):
        return [item for message in messages for item in adapter.translate(message)]

    short, long = [Message.user("Talk.")], history()
    short_items, long_items = items(short), items(long)
    deltas = (await ours("burst", short)).count(StreamEventType.TEXT_DELTA)
    our_burst = await cpu(lambda: ours("burst", short), 7)
    their_burst = await cpu(lambda: theirs("burst", short_items), 7)
    their_request = await cpu(lambda: theirs("brief", long_items), 25)
    unseen = iter([history() for _ in range(26)])
    return [
        ("a delta in a burst", our_burst / deltas, their_burst / deltas),
        ("440 KB of history", await cpu(lambda: ours("brief", long), 25), their_request),
        ("  sent for the first time", await cpu(lambda: ours("brief", next(unseen)), 25), their_request),
    ]


async def measure(url):
    async with (
        anthropic.AsyncAnthropic(api_key=KEY, base_url=url) as claude,
        openai.AsyncOpenAI(api_key=KEY, base_url=f"{url}/v1") as gpt,
    ):
        return {
            "Messages": await compare(AnthropicAdapter(KEY, url), claude.messages.create, "messages", max_tokens=999),
            "Responses": await compare(OpenAIAdapter(KEY, f"{url}/v1"), gpt.responses.create, "input"),
            "Chat": await compare(OpenAICompatibleAdapter(KEY, f"{url}/v1"), gpt.chat.completions.create, "messages"),
        }


def main():
    pipe, far_end = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(far_end,), daemon=True).start()
    results = asyncio.run(measure(pipe.recv()))
    print(f"anthropic {anthropic.__version__}, openai {openai.__version__}; CPU time in µs")
    print(f"{'':38}{'ours':>9}{'SDK':>10}{'ratio':>7}")
    missed = False
    for protocol, rows in results.items():
        for what, ours, theirs in rows:
            over = ours > theirs * TARGET and not what.startswith(" ")
            missed |= over
            print(f"{protocol:11}{what:27}{ours * 1e6:9.1f}{theirs * 1e6:10.1f}{ours / theirs:7.2f}{'  MISSED' * over}")
    return missed


if __name__ == "__main__":
    sys.exit(main())

"""Fuzzes one of our parsers: `python fuzz/parsers.py TARGET [libFuzzer's options]`. No command is ever run.

Each target lets through only the error that its caller is ready for.
"""

import json
import shutil
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import atheris
import msgspec

with atheris.instrument_imports(include=["attractor"]):
    from attractor.agent import permissions, ruin
    from attractor.agent.tools import hunks, patch_formats
    from attractor.engine import verdicts
    from attractor.errors import AttractorError
    from attractor.graph import answers, attributes, conditions, dialects, load, shell, stylesheet, variables
    from attractor.llm import calls, messages, sse
    from attractor.llm.adapters import anthropic, compat, gemini, openai

LOOKUP = dialects.lookup_in({"a": "it's $b", "n": 3, "list": [1, {"b": None}], "json": '{"a": [2]}', "outcome": "fail"})
ANSWERS = answers.Answers(True, ("success", "fail", "odd"), False, ("[A] Approve", "Reject"), True, {}, {"a"})
ODD_VALUES = [None, True, -1, 1, 0.5, 10**30, "", "x", [], [None], ["x"], [{}], {}, {"type": []}]
ADAPTERS = (anthropic.AnthropicAdapter, openai.OpenAIAdapter, gemini.GeminiAdapter, compat.OpenAICompatibleAdapter)
EVENTS = """\
{"type":"message_start","message":{"id":"i","model":"m","usage":{"input_tokens":1,"output_tokens":1}}}
{"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"i","name":"n","input":{},"text":""}}
{"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":"s","text":"{}"}}
{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":2}}
{"id":"i","content":[{"type":"text","text":"t"},{"type":"thinking","thinking":"t"}],"stop_reason":"end_turn"}
{"type":"response.output_item.added","output_index":0,"item":{"type":"function_call","call_id":"i","name":"n"}}
{"type":"response.output_text.delta","output_index":0,"delta":"t"}
{"type":"response.output_item.done","output_index":1,"item":{"type":"message","content":[{"type":"t","text":"t"}]}}
{"type":"response.completed","response":{"id":"i","model":"m","output":[],"usage":{"input_tokens":1}}}
{"candidates":[{"content":{"parts":[{"text":"t"},{"functionCall":{"name":"n","args":{}}}]},"finishReason":"STOP"}]}
{"choices":[{"delta":{"content":"t","reasoning_details":[{"type":"reasoning.text","index":0,"text":"t"}]}}]}
{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"i","function":{"name":"n","arguments":"{}"}}]}}]}
{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":1,"completion_tokens":1}}
{"type":"error","error":{"code":429,"message":"m","details":[{"retryDelay":"1s"}],"metadata":{"raw":"r"}}}"""


def text_of(data, words):
    """A byte above 127 stands for a word, so that small changes reach far into a grammar."""
    words = [*words.split("~"), *"\u00b2\u0663\u0130\u00df\u201c\u2028\ufeff\u00a0"]
    return "".join(chr(byte) if byte < 128 else words[(byte - 128) % len(words)] for byte in data)


def dot(data):
    names = sorted(attributes.STAGE_KNOWN | attributes.GRAPH_KNOWN)
    text = text_of(data, "~".join([*names, *dialects.KIND_OF_SHAPE, " -> ", "subgraph ", "{{ a }}", "${a.b}", "@a.b"]))
    load.Loader(lambda _: text).check("a.dot")


def condition(data):
    with suppress(ValueError):
        parsed = conditions.parse_condition(text_of(data, "outcome~list~json.a.0~ contains ~&&~||~!=~>=~nan"))
        conditions.Not(parsed).holds(LOOKUP)


def sheet(data):
    with suppress(ValueError):
        stylesheet.Stylesheet(text_of(data, "* {~.a {a:b}~#a,box {~a: ~b;~}~/*~*/")).matching(["*", ".a"])


def values(data):
    text = text_of(
        data, "$a~${n}~${b:-~$list.1.~$json.a.~$((~))~[[ ~ -eq ~sh -c ~eval ~case ~ esac~<<E\n~<<'E'\n~\nE\n"
    )
    variables.expand(text, LOOKUP)
    with suppress(ValueError):
        assert "it's" not in shell.bind(text, LOOKUP)[0] or "it's" in text


def patch(data):
    words = "*** Begin Patch\n~*** End Patch\n~*** Update File: a\n~*** Add File: a\n~*** Move to: ~*** End of File\n"
    words += (
        '~diff --git a/a b/a\n~--- ~+++ ~--- a\n+++ a\n~"~\\~rename to ~/dev/null~@@\n~@@ -~ +1 @@\n~ a\n~-b\n~+c\n'
    )
    words += "~" + "9" * 5000
    text, _, file = text_of(data, words).partition("\0")
    with suppress(AttractorError, hunks.Misfit):
        for change in patch_formats.parse(text):
            hunks.apply(file or "a\nb\r\na\n\nb", change.hunks)


def events(data):
    stream, step = text_of(data, "data:~data: ~\n\n~\r\n~event: a").encode(), len(data) % 7 + 1
    whole, pieces = sse.SSEReader(), sse.SSEReader()
    found = [event for at in range(0, len(stream), step) for event in pieces.feed(stream[at : at + step])]
    assert found + pieces.end() == whole.feed(stream) + whole.end()


def spoiled(value, choose):
    if choose.ConsumeIntInRange(0, 15) == 7:
        return choose.PickValueInList(ODD_VALUES)
    if isinstance(value, dict):
        return {key: spoiled(item, choose) for key, item in value.items()}
    return [spoiled(item, choose) for item in value] if isinstance(value, list) else value


def reply(data):
    choose = atheris.FuzzedDataProvider(data)
    adapter, count = choose.PickValueInList(list(ADAPTERS))("key"), choose.ConsumeIntInRange(0, 5)
    sent = [
        json.dumps(spoiled(json.loads(choose.PickValueInList(EVENTS.split("\n"))), choose)) for _ in range(count or 1)
    ]

    async def read():
        return "".join(f"data: {event}\n\n" if count else event for event in sent).encode()

    async def chunks():
        yield await read()

    @asynccontextmanager
    async def post(*_):
        kind, content = "text/event-stream" if count else "application/json", SimpleNamespace(iter_any=chunks)
        yield SimpleNamespace(status=200, headers={}, content_type=kind, content=content, read=read)

    async def receive():
        async for event in adapter.stream(calls.Request(model="m", messages=[messages.Message.user("a")])):
            msgspec.json.decode(
                msgspec.json.encode([event.delta, event.response]), type=tuple[str, calls.Response | None]
            )

    adapter._transport = SimpleNamespace(post=post)
    with suppress(AttractorError, StopIteration):
        receive().send(None)


def verdict(data):
    words = (
        '{"outcome":~"label":~"context":~"status":~"fail"~"pass"~{}~null~OUTCOME: ~Status: ~fail~ok~Reject~```~\\ud800'
    )
    with suppress(verdicts.Unclear):
        verdicts.read_reply(text_of(data, words), ANSWERS)


def command(data):
    text = text_of(data, "git ~rm -r ~cd ~sudo ~sh -c ~eval ~function ~$HOME~$(~<<'E'\n~\nE\n~2>&1~A=~Bash(~:*)~mcp__")
    ruin.ruinous(text)
    call = messages.ToolCall("i", "shell", {"command": text})
    permissions.Permissions("Bash(git:*)").refusal(call)
    with suppress(AttractorError):
        permissions.Permissions(text).refusal(call)


if __name__ == "__main__":
    targets = {f.__name__: f for f in (dot, condition, sheet, values, patch, events, reply, verdict, command)}
    if not (target := targets.get("".join(sys.argv[1:2]))):
        sys.exit(f"name a target: {', '.join(targets)}")
    with TemporaryDirectory() as corpus:
        for example in Path(__file__).parent.parent.glob("examples/*.dot") if target is dot else ():
            shutil.copy(example, corpus)
        limits = ["-max_total_time=60", "-timeout=10", "-rss_limit_mb=1024", "-len_control=20"]
        atheris.Setup([sys.argv[0], *limits, *sys.argv[2:], corpus], target)
        atheris.Fuzz()

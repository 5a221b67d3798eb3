"""What a user waits and pays for. From the repository's root: python -m benchmarks.waiting

`attractor run` works in a repository of 5,000 files, with snapshots on. The provider is this process. It notes the
time from sending each reply to having the whole of the next request, and what a prefix cache could have served.
"""

import json
import statistics
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate, pairwise
from os import environ
from pathlib import Path

from benchmarks.wide import empty_home, pipeline, repository
from tests.support import anthropic_wire
from tests.support.fake import KEY, Reply, Seen, call

THINKING_SECONDS = 0.1
TEXT = "total += price(item)  # some code here.\n" * 51
"""2 KB."""


def exchanges(stages, respond):
    """Each request, with when it came, its reply, and when that went."""
    log = []

    class Provider(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            body, came = self.rfile.read(int(self.headers["content-length"])), time.perf_counter()
            anthropic_wire.read(seen := Seen("anthropic", self.path, {}, json.loads(body)))
            data = "".join(anthropic_wire.frames(seen, reply := respond(seen, len(log)))).encode()
            head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n" % len(data)
            time.sleep(THINKING_SECONDS)
            log.append((came, seen, reply, time.perf_counter()))
            self.wfile.write(head + data)

    names = [f"s{number}" for number in range(stages)]
    pipeline("".join(f'{name} [prompt="Do {name}"];' for name in names) + " -> ".join(["start", *names, "end"]))
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = environ | {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.server_port}"}
        command = [sys.executable, "-m", "attractor", "run", "p.dot", "--model", "claude-sonnet-4-5"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        server.shutdown()
    assert done.returncode == 0, done.stderr
    return log


def waiting(stages=30):
    def respond(seen, number):
        return [
            call("read_file", file_path="package_0/module_0.py"),
            call("write_file", file_path=f"new_{number}.py", content=TEXT),
            call("shell", command="true"),
            Reply("Done."),
        ][seen.turn]

    gaps = {}
    for (*_, reply, went), (came, *_) in pairwise(log := exchanges(stages, respond)):
        title = f"A round with {reply.calls[0][0]}" if reply.calls else "Between stages"
        gaps.setdefault(title, []).append((came - went) * 1000)
    snapshots = subprocess.check_output(["git", "log", "--glob=refs/attractor", "--format=%s"], text=True)
    assert snapshots.count("After s") == stages
    for title, times in gaps.items():
        print(f"{title:25}median {statistics.median(times):5.1f} ms, longest {max(times):5.1f} ms")
    print_cache(f"{stages} stages of 4 rounds", log)


def blocks(body):
    """In the order of the cache's prefix, each with whether it is a breakpoint."""
    parts = [*body["tools"], *body["system"], *(part for message in body["messages"] for part in message["content"])]
    marked = [bool(part.pop("cache_control", None)) for part in parts]
    marked[-1] |= "cache_control" in body
    return [json.dumps(part) for part in parts], marked


def print_cache(title, log):
    """By Anthropic's rules: a breakpoint stores its prefix, and finds one that ended up to 20 blocks before it.

    The ceiling is a cache that serves every block that has been sent before. Bytes stand for tokens.
    """
    stored, sent_before, served, ceiling, total = set(), set(), 0, 0, 0
    for _, seen, *_ in log:
        parts, marked = blocks(seen.body)
        prefixes, sizes = list(accumulate(parts, lambda *both: hash(both))), list(accumulate(map(len, parts)))
        in_reach = [at for at in range(len(parts)) if any(marked[at : at + 20])]
        served += max((sizes[at] for at in in_reach if prefixes[at] in stored), default=0)
        ceiling += max((size for size, prefix in zip(sizes, prefixes, strict=True) if prefix in sent_before), default=0)
        total += sizes[-1]
        stored.update(prefix for prefix, is_marked in zip(prefixes, marked, strict=True) if is_marked)
        sent_before.update(prefixes)
    print(f"{title:25}{served / total:.1%} of the input from the cache; the ceiling is {ceiling / total:.1%}")


def caching(rounds=50):
    def respond(seen, _):
        return call("read_file", file_path=f"{seen.turn}.py") if seen.turn < rounds - 1 else Reply("Done.")

    for number in range(rounds):
        Path(f"{number}.py").write_text(TEXT)
    print_cache(f"A stage of {rounds} rounds", exchanges(1, respond))


if __name__ == "__main__":
    with empty_home():
        repository(5000)
        waiting()
        caching()

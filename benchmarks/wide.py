"""Every way in, on a usual input and on one ten times its size. From the repository's root:

    python -m benchmarks.wide [GROUP]...

A row has seconds at both sizes, and how many times they grew. For commands and Python calls they are CPU seconds,
children included, with wall seconds beside them. For HTTP they are wall seconds, with the longest wait that another
client had meanwhile. Each is taken once, and each result is checked.
"""

import asyncio
import json
import multiprocessing
import os
import random
import resource
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import attractor
from attractor.agent.tools.base import Toolbox
from attractor.agent.tools.patch import apply_patch
from attractor.runs.drawing import MAX_STAGES
from attractor.workspace.local import Workspace
from attractor.workspace.snapshots import Snapshots
from tests.support.fake import FakeProvider, Reply

NO_LIMIT = 10**6
UNLIMITED = f"--max-steps {NO_LIMIT}"
SCRIPT = '[default]\noutcome = "success"'
rows = {}


def cpu():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@contextmanager
def timed(title):
    began, wall = cpu(), time.perf_counter()
    yield
    rows.setdefault(title, []).append((cpu() - began, time.perf_counter() - wall))


def cli(arguments, *, holds="", times=1, code=0):
    """Its output must hold that text so many times."""
    with timed(f"attractor {arguments.split(' --max-steps')[0]}"):
        done = subprocess.run([sys.executable, "-m", "attractor", *arguments.split()], capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert done.returncode == code and output.count(holds) >= times, f"{arguments}: {output[-1000:]}"


@contextmanager
def server():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def fetch(path, body=None):
        headers = {"Authorization": "Bearer benchmark", "Content-Type": "application/json"}
        with urlopen(Request(f"http://127.0.0.1:{port}{path}", body and json.dumps(body).encode(), headers)) as reply:
            return reply.read().decode()

    def longest_wait(is_over):
        longest = 0
        while not is_over.wait(0.005):
            began = time.perf_counter()
            fetch("/health")
            longest = max(longest, time.perf_counter() - began)
        return longest

    def http(path, body=None, *, holds, times=1, title=""):
        with ThreadPoolExecutor() as pool:
            waiting, began = pool.submit(longest_wait, is_over := threading.Event()), time.perf_counter()
            try:
                text = fetch(path, body)
            finally:
                took = time.perf_counter() - began
                is_over.set()
        assert text.count(holds) >= times, f"{path}: {text[-1000:]}"
        rows.setdefault(title or f"{'POST' if body else 'GET'} {path}", []).append((took, waiting.result()))
        return text

    command = [sys.executable, "-m", "attractor", "serve", "--port", str(port), "--token", "benchmark"]
    command += UNLIMITED.split()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError):
                    fetch("/health")
                    break
                time.sleep(0.05)
            yield http
        finally:
            process.terminate()


def pipeline(body):
    Path("p.dot").write_text(source := f"digraph P {{ {body} }}")
    Path("s.toml").write_text(SCRIPT)
    return source


def repository(files):
    """Makes the current folder one."""
    for number in range(files):
        (folder := Path(f"package_{number // 100}")).mkdir(exist_ok=True)
        (folder / f"module_{number}.py").write_text(f"NUMBER = {number}\n")
    git = "git -c user.name=A -c user.email=a@localhost -c gc.auto=0 -c maintenance.auto=false"
    # A file as new as the index is read again by every git command, as no file of a real checkout is.
    packed = f"{git} init -q && sleep 1 && {git} -c core.bigFileThreshold=1 add . && {git} commit -qm First"
    subprocess.run(packed, shell=True, check=True)


def runs(size):
    async def fill():
        async with attractor.Runner() as runner:
            for number in range(size):
                await runner.run("p.dot", run_id=f"run-{number}")

    pipeline("start -> end")
    with timed("Runner.run, one after another"):
        asyncio.run(fill())
    cli("runs", holds="completed", times=50)
    cli("runs -n 0", holds="completed", times=size)
    cli("runs -n 0 --json", holds="completed", times=size)
    cli("show last", holds="COMPLETED")
    with timed("Manager.runs"), attractor.Manager() as manager:
        assert len(manager.runs()) == size
    with server() as http:
        http("/pipelines", holds="completed", times=50)


def _long_run(size, attributes, options=""):
    pipeline(f'a [{attributes}]; b [{attributes}]; start -> a -> b -> a; b -> end [condition="outcome=fail"]')
    repository(1)
    cli(f"run p.dot --run-id long {options}--max-steps {size}", holds="step limit", code=3)
    stored = sum(file.stat().st_size for file in Path(os.environ["ATTRACTOR_HOME"]).glob("runs.db*"))
    rows.setdefault("The store, in MB", []).append((stored / 1e6, 0))
    cli("show long", holds="PAUSED")
    cli("show long --json", holds='"a"', times=size // 2 - 1)
    cli("logs long", holds="\n", times=size // 2)
    cli("logs long --json", holds="\n", times=2 * size)
    cli("logs long --stage a", holds="\n", times=size // 2 - 1)
    cli("diff long")
    cli("diff long a")
    cli("replay long")
    cli(f"resume long --max-steps {size + 1}", holds="step limit", code=3)
    cli("fork long --from b --max-steps 1", holds="step limit", code=3)
    with timed("Manager.report"), attractor.Manager() as manager:
        assert len(manager.report("long").completed_nodes) == size + 1
    with timed("attractor.resume"):
        assert len(attractor.resume("long", max_steps=size + 2).completed_nodes) == size + 2
    with attractor.Manager() as manager:
        asyncio.run(manager.cancel("long"))  # The event stream ends only with the run.
    with server() as http:
        http("/pipelines/long", holds='"a"', times=size // 2 - 1)
        http("/pipelines/long/transcript?stage=a", holds="stage.completed", times=size // 2 - 1)
        http("/pipelines/long/events", holds="stage.completed", times=size)
        http("/pipelines/long/diff", holds="truncated")
    cli("rm long")


def steps(size):
    _long_run(size, "shape=diamond")


def llm_steps(size):
    """Each stage reports a verdict, in two calls to a scripted model."""
    _long_run(size, 'prompt="Do the work"', "--script s.toml ")


def terminal(size):
    """The live view is drawn only on a terminal."""
    pipeline('a [prompt="Do"]; b [prompt="Do"]; start -> a -> b -> a; b -> end [condition="outcome=fail"]')
    command = [sys.executable, "-m", "attractor", *f"run p.dot --script s.toml --max-steps {size}".split()]
    near, far = os.openpty()
    shown = bytearray()
    with timed("attractor run, with the live view"), subprocess.Popen(command, stdout=far, stderr=far):
        os.close(far)
        with suppress(OSError), open(near, "rb", buffering=0) as screen:
            while piece := screen.read(65536):
                shown += piece
    assert shown.count("✓".encode()) >= size - 1 and b" step " in shown


def items_in_git(size):
    fork = "fork [shape=component, for_each=items]; join [shape=tripleoctagon]; start -> fork -> work -> join -> end"
    pipeline(f'work [shape=parallelogram, tool_command="echo done > $item.txt"]; {fork}')
    repository(1)
    with timed("attractor.run, a command and a snapshot for each"):
        report = attractor.run("p.dot", max_steps=NO_LIMIT, variables={"items": list(range(size))})
    assert len(report.files_changed) == size
    cli("diff last work", holds=f"{size:,} visits")


def items(size):
    fork = "fork [shape=component, for_each=items]; join [shape=tripleoctagon]; start -> fork -> work -> join -> end"
    pipeline(f"work [type=mine]; {fork}")
    options = {"handlers": {"mine": lambda _: attractor.Outcome()}, "variables": {"items": list(range(size))}}
    with timed("attractor.run, a handler for each"):
        assert attractor.run("p.dot", max_steps=NO_LIMIT, **options).stages["work"].attempts == size
    pipeline(f'list [prompt="List them"]; work [prompt="Do $item"]; {fork.replace("start", "start -> list")}')
    Path("s.toml").write_text(f"{SCRIPT}\n[stage.list]\ncontext = {{ items = {list(range(size))} }}")
    cli(f"run p.dot --script s.toml {UNLIMITED}", holds="work", times=size)
    cli("show last --json", holds='"work"', times=size)


def crowd(size):
    """So many branches call a priced model at once that most must wait for the budget."""
    fork = f"fork [shape=component, for_each=items, max_parallel={size}]; join [shape=tripleoctagon]"
    pipeline(f'work [prompt="Do $item"]; {fork}; start -> fork -> work -> join -> end')
    pipe, far_end = multiprocessing.Pipe()
    (provider := multiprocessing.Process(target=_provide, args=(far_end,), daemon=True)).start()
    os.environ.update(pipe.recv())
    options = {"model": "claude-sonnet-4-5", "variables": {"items": list(range(size))}, "max_steps": NO_LIMIT}
    with timed("attractor.run, all at once"):
        assert attractor.run("p.dot", **options).stages["work"].calls == size
    provider.terminate()
    provider.join()


def _provide(pipe):
    fake = FakeProvider()
    fake.respond = lambda _: Reply("Done.", delay=random.uniform(0, 1))
    pipe.send(fake.env)
    pipe.recv()


def files(size):
    write = 'shape=parallelogram, tool_command="echo changed > {}.txt"'.format
    fork = (
        "fork [shape=component, workspace=isolated]; join [shape=tripleoctagon]; fork -> a -> join; fork -> b -> join"
    )
    Path("one.dot").write_text(f"digraph P {{ c [{write('c')}]; start -> c -> end }}")
    pipeline(f"a [{write('a')}]; b [{write('b')}]; {fork}; start -> fork; join -> end")
    repository(size)
    snapshots = Snapshots(Path.cwd(), Path.home() / "index", "refs/attractor/benchmark")
    with timed("The first snapshot"):
        first = snapshots.take("First")
    Path("new.txt").write_text("new")
    with timed("A snapshot of one change"):
        assert snapshots.take("Second").tree != first.tree
    cli("run one.dot --worktree", holds="c.txt")
    cli("run p.dot", holds="b.txt")
    cli("diff last", holds="+changed", times=2)
    cli("rm last")


def patch(size):
    """The size is in KB."""

    def apply(title, parts):
        text = "\n".join(["*** Begin Patch", *parts, "*** End Patch"])
        with timed(f"apply_patch, {title}"):
            asyncio.run(apply_patch.call({"patch": text}, Toolbox(Workspace("."), (), 10, 10)))

    lines = [f"value_{number:07} = compute({number:07})  # padding." for number in range(size * 1000 // 46)]
    apply("one new file", ["*** Add File: big.py", *(f"+{line}" for line in lines)])
    hunks = (f"@@\n {lines[at]}\n-{lines[at + 1]}\n+changed\n {lines[at + 2]}" for at in range(0, len(lines) - 2, 3))
    apply("a hunk every three lines", ["*** Update File: big.py", *hunks])
    assert Path("big.py").read_text().count("changed") == len(lines) // 3
    body = "\n".join(f"+{line}" for line in lines[:108])
    apply("new files of 5 KB", [f"*** Add File: many/{number}.py\n{body}" for number in range(size // 5)])
    assert len(os.listdir("many")) == size // 5


def graph(size):
    """A chain in which every fifth stage can send the work back."""
    stages = "".join(f's{n} [prompt="Do part {n}"]; s{n} -> s{n + 1};' for n in range(size))
    back = "".join(f's{n} -> s{n - 4} [condition="outcome=fail"];' for n in range(4, size, 5))
    source = pipeline(f"start -> s0; {stages} {back} s{size} [shape=Msquare]")
    cli("validate p.dot")
    cli("info p.dot", holds=f"s{size - 1}")
    is_drawn = size < MAX_STAGES  # A larger one is refused.
    cli(
        "draw p.dot",
        holds='class="node' if is_drawn else "up to",
        times=size if is_drawn else 1,
        code=2 * (not is_drawn),
    )
    cli(f"run p.dot --dry-run {UNLIMITED}", holds="Do part", times=size)
    cli(f"run p.dot --run-id big --script s.toml {UNLIMITED}", holds="COMPLETED")
    with timed("attractor.validate"):
        assert not [found for found in attractor.validate("p.dot") if found.severity == "error"]
    with server() as http:
        http("/validate", {"dot_source": source}, holds=f"s{size - 1}")
        http("/pipelines/big/graph", holds=f"s{size - 1}")
        plain = source.replace("prompt=", "shape=diamond, label=")
        run = json.loads(http("/pipelines", {"dot_source": plain}, holds="id"))["id"]
        http(f"/pipelines/{run}/events", holds="stage.completed", times=size, title="Its events, as it runs")


GROUPS = {
    runs: 1000,
    steps: 2000,
    llm_steps: 2000,
    terminal: 2000,
    items: 1000,
    items_in_git: 100,
    crowd: 300,
    files: 5000,
    patch: 500,
    graph: 300,
}


@contextmanager
def empty_home():
    """Works in an empty folder, with none of the caller's keys or settings."""
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, ATTRACTOR_HOME=f"{home}/runs", PATH=os.defpath)
        os.mkdir(f"{home}/work")
        os.chdir(f"{home}/work")
        yield


def main():
    for group, usual in GROUPS.items():
        if group.__name__ in sys.argv[1:] or not sys.argv[1:]:
            rows.clear()
            for size in usual, 10 * usual:
                with empty_home():
                    group(size)
            print(f"{group.__name__:56}{usual:>16,}{10 * usual:>16,}")
            for title, (small, large) in rows.items():
                figures = "".join(f"{main:8.2f} ({beside:5.2f})" for main, beside in (small, large))
                print(f"  {title:54}{figures}{large[0] / small[0]:7.1f}x", flush=True)


if __name__ == "__main__":
    main()

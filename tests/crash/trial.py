"""A pipeline with every kind of stage, a model for it, and what must hold however often a run of it crashes."""

import os
from collections import Counter, defaultdict
from contextlib import closing

from attractor.journal.records import Answered, CallReserved, CallSettled, StageStarted
from attractor.journal.writer import read_state
from attractor.runs.home import Home
from tests.support.agents import configure
from tests.support.fake import Reply, call
from tests.support.long_task import asks_for_notes
from tests.support.project import Project

RUN, MODEL, WINDOW, ANSWER = "r", "claude-sonnet-4-5", 100_000, "Ship: with care"


def command(name, text, more=""):
    return f'{name} [shape=parallelogram, tool_command="echo {name} >> ${{log}}; {text}" {more}]'


CHILD = f"""digraph Child {{
    try [prompt="Task try-${{stack.iteration}}"]; {command("judge", "test ${stack.iteration} = 2")}
    start -> try -> judge -> end
}}"""

STAGES = f"""
    start [shape=Mdiamond]; done [shape=Msquare]
    lead [prompt="Task lead", fidelity=full, thread_id=t]; recall [prompt="Task recall", fidelity=full, thread_id=t]
    {command("flaky", "test ${internal.retry_count.flaky} = 1", ", max_retries=1")}
    which [shape=diamond]; ask [shape=hexagon, label="Ship it?"]; stamp [type=stamp]
    start -> lead -> recall -> which; flaky -> ask
    which -> flaky [condition="outcome=success"]; which -> done [condition="outcome=fail"]
    ask -> stamp [label="[S] Ship"]; ask -> done [label="[A] Abort"]
"""
LIGHT = f"digraph Light {{ {STAGES} stamp -> done }}"
HEAVY = f"""digraph Heavy {{ {STAGES}
    digest [prompt="Task digest"]
    fork [shape=component]; join [shape=tripleoctagon, timeout="1h"]
    left [prompt="Task left"]; right [prompt="Task right"]
    {command("serve", "sleep 600 & echo '[1, 2]'", ", output_key=numbers")}
    each [shape=component, for_each=numbers]; item [prompt="Task item-$item"]; gather [shape=tripleoctagon]
    child [shape=house, child_graph="child.dot", max_iterations=2, timeout="1h"]
    {command("check", "test -e mend.txt", ", goal_gate=true, retry_target=mend")}; mend [prompt="Task mend"]
    stamp -> digest -> fork; fork -> left -> join; fork -> right -> join
    join -> serve -> each -> item -> gather -> child -> check -> done; mend -> check
}}"""


def _blocks(seen):
    for message in seen.body["messages"]:
        if message["role"] == "user":
            content = message["content"]
            yield from [{"type": "text", "text": content}] if isinstance(content, str) else content


def position(seen):
    """The task in hand, whether each tool call since was interrupted, and the part played in a compaction."""
    task, interrupted = "", []
    for block in _blocks(seen):
        if block["type"] == "tool_result":
            interrupted.append("was interrupted" in str(block["content"]))
        elif block["text"].startswith(("Task ", "Branches of")):
            task, interrupted = block["text"].split()[1].replace("of", "merge"), []
    compaction = "asked" if asks_for_notes(seen) else "done" * ("Your notes on the work" in seen.prompts[0])
    return task, tuple(interrupted), compaction


class Trial:
    """One run, in a repository and a store of its own. Each command that it runs signs a log."""

    def __init__(self, folder, fake, pipeline):
        folder.mkdir()
        self.project, self.log = Project(folder), folder / "log"
        os.environ["ATTRACTOR_HOME"] = str(folder / "runs")
        with self.store() as store:
            store.remove(RUN)  # Trials in PostgreSQL share one.
        self.project.write("shared.txt", "base\n")
        self.project.commit()
        self.project.pipeline(CHILD, "child.dot")
        self.file = self.project.pipeline(pipeline)
        self.log.touch()
        configure(f'model = "{MODEL}"\n[models."{MODEL}"]\ncontext_window = {WINDOW}')
        self.fake, fake.respond, fake.requests = fake, self.respond, []
        self.open_stages, self.open_calls, self.open_questions = Counter(), 0, 0

    def respond(self, seen):
        """A function of the request alone. Told that a command was interrupted, it finishes the job with another."""
        task, interrupted, compaction = position(seen)
        if compaction:
            return "My notes." if compaction == "asked" else "Digested."
        edit = {"left": "echo L", "right": "echo R", "merge": "echo L and R"}.get(task)
        job = f"echo {task} > {task}.txt" + (f"; {edit} > shared.txt" if edit else "")
        shell = call("shell", command=job if interrupted[-1:] == (True,) else f"echo {task} >> {self.log}; {job}")
        spawn, wait = call("spawn_agent", task="Task helper"), call("wait", agent_id="agent-1")
        plan = {
            "lead": [spawn, call("write_file", file_path="lead.txt", content="lead"), wait, "Led."],
            "recall": [call("report_outcome", outcome="success", context={"tasks": len(seen.prompts)}), "Recalled."],
            "digest": [shell, Reply(calls=[("read_file", {"file_path": "digest.txt"})], input_tokens=WINDOW)],
        }
        return plan.get(task, [shell, f"Did {task}."])[interrupted.count(False)]

    def store(self):
        return closing(Home().store)

    def state(self):
        with self.store() as store:
            return read_state(store, RUN) if store.has(RUN) else None

    def crashed(self):
        """Note what had begun and not finished. Nothing else may be done again."""
        if state := self.state():
            visits = (lane.visit for lane in state.lanes.values() if lane.visit and lane.visit.outcome is None)
            self.open_stages.update(visit.start.stage for visit in visits)
            self.open_calls += len(state.reserved)
            self.open_questions += len(state.questions)

    def result(self):
        """What must not depend on crashes."""
        with self.store() as store:
            state, records = read_state(store, RUN), list(store.records(RUN))
        paths = defaultdict(list)
        for record in records:
            if isinstance(record, StageStarted):
                paths[record.lane].append((record.stage, record.attempt))
        files = (path for path in self.project.workdir.iterdir() if path.name != ".git")
        kinds = Counter(map(type, records))
        self.sent, self.settled = kinds[CallReserved], kinds[CallSettled]
        return {
            "verdict": (state.status, state.stop.error, state.warnings, state.stop.remarks),
            "paths": dict(paths),
            "files": {path.name: path.read_text() for path in files},
            "changed": state.stop.files_changed,
            "context": {key: value for key, value in state.main.context.items() if "cost" not in key and key != "log"},
            "answers": [record.text for record in records if isinstance(record, Answered)],
            "git": [self.project.git(*each.split()) for each in ("ls-files --stage", "branch", "stash list")],
            "worktrees": len(self.project.git("worktree", "list").splitlines()),
        }

    def effects(self):
        return Counter(self.log.read_text().split())

    def check(self, result, effects):
        """Hold it against the result and effects of a run that never crashed."""
        for name, found in self.result().items():
            assert found == result[name], f"{name}: {found} != {result[name]}"
        positions = Counter(map(position, self.fake.requests))
        assert positions.total() <= self.sent, "a model call was sent before it was in the journal"
        assert self.sent - self.settled == self.open_calls
        assert positions.total() - len(positions) <= self.open_calls, f"a finished model call was repeated: {positions}"
        cut_short = {task for task, interrupted, _ in positions if any(interrupted)}
        done = self.effects()
        assert done.keys() <= effects.keys()
        for name, times in effects.items():
            reruns = self.open_stages[name] if name in ("flaky", "stamp", "serve", "judge", "check") else 0
            assert times - (name in cut_short) <= done[name] <= times + reruns, f"`{name}` ran {done[name]} times"

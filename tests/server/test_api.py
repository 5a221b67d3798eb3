"""The HTTP API, through a real server process."""

import http.client
import json
import random
import shutil
import signal
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from attractor.runs.manage import Manager
from tests.support.fake import Reply, call
from tests.support.needs import missing
from tests.support.project import wait_until

GATE = """start -> ask; ask [shape=hexagon, label="Ship it?"]; ship [shape=parallelogram, tool_command="echo shipped"]
    ask -> ship [label="[Y] Yes"]; ask -> done [label="[N] No"]; ship -> done"""
WAIT = 'start -> wait -> done; wait [shape=parallelogram, tool_command="sleep 60"]'


def test_a_curl_walk_through_with_the_full_agent(project, serve, fake):
    project.write("a.txt", "old\n")
    project.commit()
    fake.queue(call("write_file", file_path="haiku.txt", content="pond\n"), "An old pond")
    server = serve(token=None)

    def curl(*arguments):
        given = ["-sS", "-H", f"Authorization: Bearer {server.token}", *arguments]
        return subprocess.run(["curl", *given], capture_output=True, text=True, timeout=30).stdout

    source = 'digraph { start [shape=Mdiamond]; task [shape=box, prompt="Write a haiku as $who"]; done [shape=Msquare]; start -> task -> done }'  # noqa: E501
    body = json.dumps({"dot_source": source, "context": {"who": "Bashō"}})
    run = json.loads(curl("-X", "POST", f"{server.url}/pipelines", "-H", "Content-Type: application/json", "-d", body))
    path = f"/pipelines/{run['id']}"
    stream = curl("-N", f"{server.url}{path}/events")
    names = [line.removeprefix("event: ") for line in stream.splitlines() if line.startswith("event: ")]
    assert (names[0], names[-1]) == ("pipeline.started", "pipeline.completed")
    assert {"stage.started", "stage.completed", "tool.started", "tool.completed", "cost.updated"} < set(names)

    report = json.loads(curl(server.url + path))
    assert report["completed_nodes"] == ["start", "task", "done"]
    assert (report["status"], report["current_node"], report["error"]) == ("completed", "done", None)
    assert report["cost_usd"] > 0 and report["duration"] > 0
    assert server.post(f"{path}/cancel").status == 409
    assert server.get(f"{path}/context").json["values"]["who"] == "Bashō"
    assert server.get(f"{path}/checkpoint").json["completed_nodes"] == report["completed_nodes"]
    assert [node["id"] for node in server.get(f"{path}/graph").json["nodes"]] == ["start", "task", "done"]
    assert 'id="stage&#45;task"' in server.get(f"{path}/graph", {"Accept": "image/svg+xml"}).text
    assert server.get(f"{path}/source").json == {"dot_source": source, "files": {}}
    assert "+pond" in server.get(f"{path}/diff?stage=task").json["diff"]
    replies = [
        e["data"]["text"] for e in server.get(f"{path}/transcript?stage=task").json if e["event"] == "agent.reply"
    ]
    assert replies == ["", "An old pond"]
    assert server.get(f"{path}/transcript?stage=none").status == 404
    assert not (project.workdir / "haiku.txt").exists()
    assert project.git("show", f"{report['branch']}:haiku.txt") == "pond"
    assert project.cli("show", run["id"], "--json").json["status"] == "completed"

    everything = list(server.events(run["id"]))
    assert list(server.events(run["id"], {"Last-Event-ID": everything[3][0]})) == everything[4:]

    fake.queue("A frog")
    forked = server.post(f"{path}/fork", {"stage": "task"})
    assert forked.status == 201
    assert server.until(forked.json["id"], "completed")["last_output"] == "A frog"
    assert list(server.events(forked.json["id"]))[-1][1] == "pipeline.completed"


def test_a_run_that_waits_for_a_person_holds_no_slot_and_its_question_outlives_the_server(project, serve):
    server = serve("--max-concurrent", "1")
    gated = server.submit(GATE)
    server.until(gated, "paused")
    busy, queued = server.submit(WAIT), server.submit("start -> done")
    server.until(busy, "running")
    assert server.get(f"/pipelines/{queued}").json["status"] == "pending"
    assert [run["id"] for run in server.get("/pipelines?waiting=true").json["pipelines"]] == [gated]
    page = server.get("/pipelines?limit=2").json
    assert ([run["id"] for run in page["pipelines"]], page["next_offset"]) == ([queued, busy], 2)
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(10) == 0

    server = serve("--max-concurrent", "1")
    server.until(busy, "running")
    (question,) = server.get(f"/pipelines/{gated}/questions").json
    assert (question["question"], question["stage"], question["options"]) == ("Ship it?", "ask", ["Yes", "No"])
    answering = f"/pipelines/{gated}/questions/{question['qid']}/answer"
    assert server.post(answering, {"answer": "perhaps"}).status == 400
    assert server.post(answering, {"answer": "Yes"}).status == 200
    assert server.get(f"/pipelines/{gated}/questions").json == []
    assert server.post(answering, {"answer": "No"}).status == 404
    assert server.post(f"/pipelines/{busy}/cancel").json == {"id": busy, "status": "cancelled"}
    assert server.until(gated, "completed")["last_output"] == "shipped"
    assert server.until(queued, "completed")["workdir"] == str(project.workdir / queued)
    asked = [data for _, name, data in server.events(gated) if name == "interview.started"]
    assert [(each["qid"], each["stage"]) for each in asked] == [(question["qid"], "ask")]


def test_a_gate_takes_its_default_when_its_time_runs_out(serve):
    server = serve()
    run = server.submit(GATE + '; ask [timeout="300ms", human.default_choice="ship"]')
    assert [name for _, name, _ in server.events(run) if name.startswith("interview")][-1] == "interview.timeout"
    assert server.until(run, "completed")["last_output"] == "shipped"


def test_runs_in_flight_at_a_kill_finish_after_a_restart_with_nothing_repeated(project, serve, fake):
    released = threading.Event()

    def respond(seen):
        if seen.turn == 0:
            return call("shell", command="echo once >> log")
        released.wait(30)
        return Reply("Done.")

    fake.respond = respond
    server = serve("--max-concurrent", "3")
    runs = [server.submit(f'start -> work -> done; work [prompt="Job {n}"]') for n in range(5)]
    wait_until(lambda: len(fake.requests) == 6)
    server.process.kill()
    server.process.wait()
    released.set()
    server = serve()
    for run in runs:
        server.until(run, "completed")
        assert project.read(f"{run}/log") == "once\n"
    assert set(Counter(seen.prompts[0] for seen in fake.requests if seen.turn == 0).values()) == {1}


def test_a_live_run_streams_its_text_and_can_be_steered_and_resumed(serve, fake):
    may_reply = threading.Event()
    fake.respond = lambda seen: may_reply.wait(30) and (Reply("Done.") if seen.turn else call("shell", command="true"))
    server = serve()
    run = server.submit('start -> work -> done; work [prompt="Work"]', max_steps=1)
    assert "step limit" in server.until(run, "paused")["error"]
    events = server.events(run)
    assert server.post(f"/pipelines/{run}/resume", {"max_steps": 10}).status == 200
    next(name for _, name, _ in events if name == "agent.input")
    assert server.post(f"/pipelines/{run}/resume").status == 409
    assert server.post(f"/pipelines/{run}/steer", {"text": "Use tabs"}).json == {"taken": True}
    may_reply.set()
    assert "".join(data["text"] for _, name, data in events if name == "agent.delta") == "Done."
    assert "Use tabs" in fake.requests[-1].prompt


def test_a_run_that_cannot_be_carried_on_pauses_with_the_reason(serve, fake, monkeypatch):
    server = serve("--max-concurrent", "1")
    busy, run = server.submit(WAIT), server.submit('start -> work -> done; work [prompt="Work"]')
    server.process.terminate()
    server.process.wait()
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    server = serve()
    assert "ANTHROPIC_API_KEY" in server.until(run, "paused")["error"]
    server.post(f"/pipelines/{busy}/cancel")


def test_what_is_refused(project, serve):
    server = serve("--max-budget-usd", "2", "--max-concurrent", "1", "--max-queued", "1", "--allow-host", "box.test")
    for headers, status in [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Host": "evil.test"}, 403),
        ({"Origin": "http://evil.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": server.url}, 200),
        ({"Host": "box.test", "Origin": "https://box.test"}, 200),
    ]:
        reply = server.get("/pipelines", headers)
        assert (reply.status, "error" in reply.json) == (status, status != 200), headers
    assert server.get("/health", {"X-Bad": "\0"}).status == 400
    assert server.get("/health", {"Authorization": None}).json == {"status": "ok"}

    secret = project.write("secret.md", "hidden")
    plain = "digraph { start -> end }"
    for body, status, words in [
        (b"{", 400, "cannot be read"),
        ({"dot_source": plain, "context": {"a": json.loads("[" * 300 + "]" * 300)}}, 400, "nested more than 200"),
        ({"dot": plain}, 400, "unknown field `dot`"),
        (b" " * 3_000_000, 413, "Maximum request body size"),
        ({"dot_source": plain, "max_budget_usd": 3}, 403, "cap of 2"),
        ({"dot_source": plain, "files": {"../x": ""}}, 400, "relative path"),
        ({"dot_source": f'digraph {{ start -> a -> end; a [prompt_file="{secret}"] }}'}, 400, "not among the files"),
        ({"dot_source": 'digraph { start -> a -> end; a [prompt="Go"] }'}, 400, "needs a model"),
    ]:
        reply = server.post("/pipelines", body)
        assert reply.status == status and words in reply.json["error"], reply
    broken = {"dot_source": "digraph {\n start -> }"}
    assert server.post("/pipelines", broken).json["diagnostics"][0]["line"] == 2
    assert server.post("/validate", broken).json["valid"] is False
    assert "<svg" in server.post("/validate", {"dot_source": plain, "svg": True}).json["svg"]
    assert [path.name for path in project.workdir.iterdir()] == ["secret.md"]

    busy = server.submit(f"max_budget_usd=900; {WAIT}")
    assert server.until(busy, "running")["max_budget_usd"] == 2
    assert {server.get(f"/pipelines/{name}").status for name in ("last", busy[:4], "%00", "%ff")} == {404}
    first, again = (server.post("/pipelines", {"dot_source": plain}, {"Idempotency-Key": "k"}) for _ in range(2))
    assert (first.status, again.status, again.json) == (201, 200, first.json)
    assert server.post("/pipelines", {"dot_source": plain + " ", "idempotency_key": "k"}).status == 409
    assert server.post("/pipelines", {"dot_source": plain}).status == 429
    server.post(f"/pipelines/{busy}/cancel")


def test_a_submission_brings_the_files_that_it_includes(serve):
    server = serve()
    child = 'digraph { start -> say -> end; say [shape=parallelogram, tool_command="echo from the child"] }'
    run = server.submit(
        'start -> sub -> done; sub [child_graph="parts/child.dot", shape=house]', files={"parts/child.dot": child}
    )
    assert server.until(run, "completed", "failed")["last_output"] == "from the child"
    assert "sub/say" in {data.get("stage") for _, _, data in server.events(run)}
    document = server.get("/openapi.json").json
    assert "files" in document["components"]["schemas"]["Submission"]["properties"]
    assert set(document["paths"]["/pipelines"]["post"]["responses"]) == {"200", "201", "4XX"}


def test_an_idempotency_key_outlives_a_kill_and_fits_only_the_same_submission(serve):
    body = {"dot_source": "digraph { start -> end }", "context": {"a": [1], "b": "2"}, "idempotency_key": "k"}
    server = serve()
    run = server.post("/pipelines", body).json["id"]
    server.process.kill()
    server = serve()
    again = server.post("/pipelines", body)
    assert (again.status, again.json["id"]) == (200, run)
    for change in {"context": {"a": [1]}}, {"model": "other"}, {"max_steps": 3}, {"auto_approve": True}, {"goal": "x"}:
        assert server.post("/pipelines", body | change).status == 409, change


def test_a_stream_ends_when_its_run_is_removed(project, serve):
    server = serve()
    events = server.events(run := server.submit(GATE))
    next(name for _, name, _ in events if name == "pipeline.paused")
    with Manager() as manager:
        manager.remove(run)
    assert list(events) == []


def test_rival_orders_leave_each_run_ended_once(serve):
    server = serve("--max-concurrent", "2")
    orders = []
    for number, run in enumerate(runs := [server.submit(GATE) for _ in range(6)]):
        answer = f"questions/{server.until(run, 'paused')['questions'][0]['id']}/answer", {"answer": "Yes"}
        rivals = [answer, ("resume", {}), answer, ("cancel" if number % 2 else "resume", {})]
        orders += [(f"/pipelines/{run}/{path}", body) for path, body in rivals]
    with ThreadPoolExecutor(8) as pool:
        assert {reply.status for reply in pool.map(lambda order: server.post(*order), orders)} <= {200, 404, 409}
    for run in runs:
        events = list(server.events(run))
        assert events[-1][1] == f"pipeline.{server.until(run, 'completed', 'cancelled')['status']}"
        assert sum(name == "stage.started" and data["stage"] == "ship" for _, name, data in events) <= 1


def test_a_confined_server_gives_no_way_out(project, serve):
    if not shutil.which("bwrap"):
        missing("bubblewrap")
    unconfined = project.run(GATE)
    server = serve("--sandbox", "--allow-env", "DEPLOY_TOKEN")
    for path, body in [
        (f"questions/{unconfined.questions[0].id}/answer", {"answer": "Yes"}),
        ("steer", {"text": "Do this"}),
        ("resume", {}),
        ("fork", {"stage": "ask"}),
    ]:
        assert server.post(f"/pipelines/{unconfined.id}/{path}", body).status == 403

    asking = "digraph { start -> a -> end; a [shape=parallelogram, tool_command=env, pass_env=NAME] }"
    assert server.post("/validate", {"dot_source": asking.replace("NAME", "DEPLOY_TOKEN")}).json["valid"]
    asking = asking.replace("NAME", "ANTHROPIC_API_KEY")
    assert "--allow-env ANTHROPIC_API_KEY" in server.post("/pipelines", {"dot_source": asking}).json["error"]
    run = server.submit(f"""start -> write -> sub -> done; sub [shape=house, child_graph="late.dot"]
        write [shape=parallelogram, tool_command="echo '{asking}' > late.dot"]""")
    assert "--allow-env" in server.until(run, "failed", "completed")["error"]


@pytest.mark.parametrize(("options", "words"), [(["--sandbox", "--docker"], "not both"), (["--host", ""], "--host")])
def test_bad_options_are_refused_at_the_start(project, options, words):
    done = project.cli("serve", "--port", "0", *options)
    assert done.code == 2 and words in done.err


def test_a_slow_drawing_does_not_hold_up_a_stop(serve):
    server, chance = serve(), random.Random(1)
    chain = " -> ".join(f"s{n}" for n in range(900))
    tangle = ";".join(f's{n} -> s{chance.randrange(900)} [label="l{n}"]' for n in range(900))
    body = json.dumps({"dot_source": f"digraph {{ start -> {chain} -> end; {tangle} }}", "svg": True})
    with closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.request("POST", "/validate", body, {"Authorization": f"Bearer {server.token}"})
        wait_until(lambda: subprocess.run(["pgrep", "-P", str(server.process.pid)], capture_output=True).stdout)
        server.process.terminate()
        assert server.process.wait(10) == 0

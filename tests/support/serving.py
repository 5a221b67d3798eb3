"""A real `attractor serve`, and a client for it."""

import http.client
import json
from urllib.parse import urlsplit

import pytest

from tests.support.project import wait_until

TOKEN = "test-token-0123456789"


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.text = response.status, response.headers, response.read().decode()

    @property
    def json(self):
        return json.loads(self.text)

    def __repr__(self):
        return f"{self.status} {self.text}"


class Served:
    def __init__(self, project, *options, token=TOKEN):
        self.log = project.folder / f"server-{len(project.started)}.log"
        with self.log.open("w") as log:
            given = ["--token", token] if token else []
            self.process = project.start("serve", "--port", "0", *given, *options, stderr=log)
        link = self.process.stdout.readline().strip()
        assert link, self.log.read_text()
        self.url, _, made = link.partition("/#token=")
        self.url, self.token = self.url.rstrip("/"), made or token
        self.link = f"{self.url}/#token={self.token}"

    def open(self, method, path, body=None, headers=()):
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=30)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        sent = {"Authorization": f"Bearer {self.token}", "Connection": "close", **dict(headers)}
        connection.request(method, path, data, {name: value for name, value in sent.items() if value is not None})
        return connection.getresponse()

    def get(self, path, headers=()):
        return Reply(self.open("GET", path, None, headers))

    def post(self, path, body=None, headers=()):
        return Reply(self.open("POST", path, body, headers))

    def submit(self, body, **fields):
        """Start a run, and give its id. The body is wrapped in a digraph that has `start` and `done`."""
        source = f"digraph Test {{\nstart [shape=Mdiamond]\ndone [shape=Msquare]\n{body}\n}}"
        reply = self.post("/pipelines", {"dot_source": source, **fields})
        assert reply.status == 201, reply
        return reply.json["id"]

    def until(self, run, *statuses):
        """Wait for a status, and give the report."""
        return wait_until(lambda: (report := self.get(f"/pipelines/{run}").json)["status"] in statuses and report)

    def events(self, run, headers=()):
        """Each event as (id, name, data), as it comes."""
        fields = {}
        with self.open("GET", f"/pipelines/{run}/events", None, headers) as response:
            for line in response:
                name, _, value = line.decode().rstrip("\n").partition(": ")
                fields[name] = value
                if name == "data":
                    yield fields.pop("id", None), fields["event"], json.loads(value)


@pytest.fixture
def serve(project):
    """Starts a server on the project's workdir, with the options given."""
    servers = []
    yield lambda *options, **named: servers.append(Served(project, *options, **named)) or servers[-1]
    for server in servers:
        assert "Traceback" not in server.log.read_text()

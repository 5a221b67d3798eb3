"""A model provider on loopback. It is the only thing that the tests fake."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import anthropic_wire

KEY = "sk-dummy-key-for-tests"


@dataclass
class Reply:
    """What the model says, in no protocol's terms."""

    text: str = ""
    calls: list = field(default_factory=list)  # (tool, arguments)
    thinking: str = ""
    stop: str = ""  # "length" or "refusal"; otherwise it follows from the calls
    input_tokens: int = 100
    output_tokens: int = 20
    delay: float = 0
    broken: bool = False  # The stream ends before its last events.


@dataclass
class Fault:
    status: int
    body: dict | str = field(default_factory=lambda: {"error": {"type": "api_error", "message": "it broke"}})
    headers: dict = field(default_factory=dict)


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


def verdict(outcome, **fields):
    """The two replies with which a model reports and finishes."""
    return [call("report_outcome", outcome=outcome, **fields), Reply("Finished.")]


@dataclass
class Seen:
    """A request, with the parts that tests ask about read out of its protocol."""

    protocol: str
    path: str
    headers: dict
    body: dict
    model: str = ""
    system: str = ""
    prompts: list = field(default_factory=list)  # The user's texts.
    results: list = field(default_factory=list)  # The tool results' texts.
    tools: list = field(default_factory=list)
    turn: int = 0  # How many replies the conversation holds.
    max_tokens: int | None = None

    @property
    def prompt(self):
        return self.prompts[-1]


class FakeProvider:
    """Answers from `queue` while it lasts, and then with `respond`."""

    def __init__(self):
        self.requests = []
        self.replies = []
        self.respond = lambda seen: Reply("Done.")
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def env(self):
        return {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": self.url}

    def queue(self, *replies):
        """Each is a `Reply`, a `Fault`, text, or a list of them."""
        for reply in replies:
            self.replies += reply if isinstance(reply, list) else [reply]

    def answer(self, seen):
        with self._lock:
            self.requests.append(seen)
            reply = self.replies.pop(0) if self.replies else None
        reply = self.respond(seen) if reply is None else reply
        return Reply(reply) if isinstance(reply, str) else reply

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        import sys

        if not isinstance(sys.exception(), ConnectionError):  # Tests kill their clients.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        seen = Seen("anthropic", self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        anthropic_wire.read(seen)
        reply = self.server.fake.answer(seen)
        if isinstance(reply, Fault):
            text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
            return self.send(reply.status, "application/json", text, reply.headers)
        time.sleep(reply.delay)
        events = anthropic_wire.events(seen, reply)
        frames = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]
        return self.send(200, "text/event-stream", "".join(frames[:-2] if reply.broken else frames), {})

    def send(self, status, content_type, text, headers):
        data = text.encode()
        self.send_response(status)
        for name, value in {"content-type": content_type, "content-length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass

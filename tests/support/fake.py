"""A model provider on loopback. It is the only thing that the tests fake."""

import json
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module

KEY = "sk-dummy-key-for-tests"
PROTOCOLS = {
    "/messages": "anthropic",
    "/responses": "openai",
    "enerateContent": "gemini",
    "/chat/completions": "compat",
}
"""By a piece of the path. The module `<protocol>_wire` has `read`, `frames` and `whole`."""


@dataclass
class Reply:
    """What the model says, in no protocol's terms."""

    text: str = ""
    calls: list = field(default_factory=list)  # (tool, arguments)
    thinking: str = ""
    stop: str = ""  # "length" or "refusal"; otherwise it follows from the calls
    input_tokens: int = 100
    output_tokens: int = 20
    cached_tokens: int = 0  # Of the input tokens.
    delay: float = 0
    broken: bool = False  # The stream ends before its last events.


@dataclass
class Fault:
    """An exact HTTP reply. It need not be an error: a recording is played in this way."""

    status: int
    body: dict | str = field(default_factory=lambda: {"error": {"type": "api_error", "message": "it broke"}})
    headers: dict = field(default_factory=dict)
    content_type: str = "application/json"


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
    streamed: bool = True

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

    @property
    def every_env(self):
        """The variables of all three hosted providers."""
        openai = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{self.url}/v1"}
        return self.env | openai | {"GEMINI_API_KEY": KEY, "GEMINI_BASE_URL": self.url}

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
        if not isinstance(sys.exception(), ConnectionError):  # Tests kill their clients.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        protocol = next(name for piece, name in PROTOCOLS.items() if piece in self.path)
        wire = import_module(f"tests.support.{protocol}_wire")
        seen = Seen(protocol, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        wire.read(seen)
        reply = self.server.fake.answer(seen)
        if isinstance(reply, Fault):
            text = reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
            return self.send(reply.status, reply.content_type, text, reply.headers)
        time.sleep(reply.delay)
        if not seen.streamed:
            return self.send(200, "application/json", json.dumps(wire.whole(seen, reply)), {})
        return self.send(200, "text/event-stream", "".join(wire.frames(seen, reply)), {})

    def send(self, status, content_type, text, headers):
        data = text.encode()
        self.send_response(status)
        for name, value in {"content-type": content_type, "content-length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass

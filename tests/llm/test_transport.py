"""Timeouts, connections and the framing of events, against a server that misbehaves to order."""

import asyncio
import re
import socket
import subprocess
import sys
from contextlib import aclosing

import pytest
from hypothesis import given, strategies as st

from attractor.llm import sse
from attractor.llm.adapters.anthropic import AnthropicAdapter
from attractor.llm.adapters.base import Timeouts
from attractor.llm.calls import Request
from attractor.llm.client import Client
from attractor.llm.errors import NetworkError, RequestTimeoutError, StreamError
from attractor.llm.messages import Message
from attractor.llm.retry import RetryPolicy, retry
from attractor.llm.sse import SSEReader
from tests.support.anthropic_wire import frames
from tests.support.fake import KEY, Fault, Reply, Seen

REQUEST = Request("model", [Message.user("Hello")])
FRAMES = [frame.encode() for frame in frames(Seen("anthropic", "", {}, {}), Reply("Hello"))]
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def chunk(*pieces):
    data = b"".join(pieces)
    return b"%x\r\n%s\r\n" % (len(data), data)


BEGUN = HEAD + chunk(*FRAMES[:3])
WHOLE = HEAD + chunk(*FRAMES) + chunk()


class Server:
    """Answers each request with the next of `answers`: bytes, or a coroutine function that is given the writer."""

    def __init__(self):
        self.answers, self.writers, self.clients = [], [], []
        self.asked, self.hung_up = asyncio.Event(), asyncio.Event()

    def client(self, *answers, **timeouts):
        self.answers += answers
        self.clients.append(client_of(self.url, **timeouts))
        return self.clients[-1]

    async def serve(self, reader, writer):
        self.writers.append(writer)
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                self.asked.set()
                answer = self.answers.pop(0)
                writer.write(answer) if isinstance(answer, bytes) else await answer(writer)
        except (asyncio.IncompleteReadError, ConnectionError):
            self.hung_up.set()
        finally:
            writer.close()


@pytest.fixture
async def server():
    server = Server()
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0) as listener:
        server.url = url_of(listener.sockets[0])
        yield server
        for client in server.clients:
            await client.close()


@pytest.fixture
def port():
    """A socket of our own that nobody serves."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def url_of(bound, scheme="http"):
    return f"{scheme}://127.0.0.1:{bound.getsockname()[1]}"


def client_of(url, **timeouts):
    return Client({"anthropic": AnthropicAdapter(KEY, url, timeouts=Timeouts(**timeouts))})


def then_hang_up(data):
    async def answer(writer):
        writer.write(data)
        writer.close()

    return answer


async def test_a_refused_connection_names_the_address(port):
    with pytest.raises(NetworkError, match=f"cannot reach anthropic.*:{port.getsockname()[1]}"):
        await client_of(url_of(port)).complete(REQUEST)


async def test_a_handshake_that_never_ends_meets_the_connect_timeout(port):
    port.listen()
    with pytest.raises(NetworkError, match="connecting took too long"):
        await client_of(url_of(port, "https"), connect=0.05).complete(REQUEST)


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_server_that_never_reads_the_request_counts_as_silent(port):
    port.listen()
    with pytest.raises(RequestTimeoutError):
        await client_of(url_of(port), connect=0.3, silence=0.01).complete(
            Request("model", [Message.user("x" * 20_000_000)])
        )


@pytest.mark.parametrize("sent", [b"", BEGUN], ids=["before the reply", "in mid-reply"])
async def test_silence_times_out_and_closes_the_connection(server, sent):
    with pytest.raises(RequestTimeoutError):
        await server.client(sent, silence=0.05).complete(REQUEST)
    await server.hung_up.wait()


async def test_a_reply_that_trickles_for_ever_meets_the_total_timeout(server):
    async def trickle(writer):
        writer.write(BEGUN)
        while True:
            writer.write(chunk(b": still here\n\n"))
            await writer.drain()
            await asyncio.sleep(0.005)

    with pytest.raises(RequestTimeoutError):
        await server.client(trickle, total=0.1).complete(REQUEST)
    await server.hung_up.wait()


@pytest.mark.parametrize("sent", [b"", BEGUN], ids=["before the reply", "in mid-reply"])
async def test_cancelling_closes_the_connection(server, sent):
    heard = asyncio.Event()
    call = asyncio.create_task(server.client(sent).complete(REQUEST, lambda event: heard.set()))
    await (heard if sent else server.asked).wait()
    call.cancel()
    await server.hung_up.wait()
    assert call.cancelled()


async def test_closing_a_stream_closes_the_connection(server):
    async with aclosing(server.client(BEGUN).stream(REQUEST)) as events:
        await anext(events)
        assert not server.hung_up.is_set()
    await server.hung_up.wait()


async def test_breaking_out_of_a_stream_closes_the_connection(server):
    async for _ in server.client(BEGUN).stream(REQUEST):
        assert not server.hung_up.is_set()
        break
    await server.hung_up.wait()


async def test_a_connection_is_kept_for_the_next_call_until_the_client_closes(server):
    async with server.client(WHOLE, WHOLE) as client:
        assert [(await client.complete(REQUEST)).text for _ in range(2)] == ["Hello", "Hello"]
        assert len(server.writers) == 1
    await server.hung_up.wait()


async def test_a_connection_that_the_server_closed_while_idle_is_replaced(server):
    client = server.client(WHOLE, WHOLE)
    await client.complete(REQUEST)
    server.writers[0].write_eof()
    await server.hung_up.wait()
    assert (await client.complete(REQUEST)).text == "Hello"
    assert len(server.writers) == 2


async def test_a_connection_that_proves_stale_is_retried_in_the_open(server):
    client = server.client(WHOLE, then_hang_up(b""), WHOLE)
    await client.complete(REQUEST)
    retried = []
    policy = RetryPolicy(base_delay=0, on_retry=lambda error, *_: retried.append(type(error)))
    assert (await retry(lambda: client.complete(REQUEST), policy)).text == "Hello"
    assert retried == [StreamError]


@pytest.mark.parametrize(
    "sent",
    [BEGUN, BEGUN + chunk(), BEGUN + chunk(FRAMES[3][:-9]) + chunk(), BEGUN + b"zz\r\n", b"SSH-2.0\r\n\r\n"],
    ids=["cut off", "ended early", "ended within an event", "bad chunk", "not HTTP"],
)
async def test_a_broken_reply_is_an_error_that_carries_no_key(server, sent):
    with pytest.raises(StreamError) as caught:
        await server.client(then_hang_up(sent)).complete(REQUEST)
    assert KEY not in repr([caught.value, caught.value.__context__])


async def test_a_reply_that_turns_to_nonsense_midway_is_an_error(server):
    with pytest.raises(StreamError):
        await server.client(BEGUN).complete(REQUEST, lambda event: event.delta and server.writers[0].write(b"zz\r\n"))


async def test_the_last_event_needs_no_blank_line(fake):
    fake.queue(Fault(200, b"".join(FRAMES[:-1]).decode().rstrip(), content_type="text/event-stream"))
    assert (await client_of(fake.url).complete(REQUEST)).finish_reason.reason == "stop"


CARELESS = """
import asyncio, gc
from attractor.llm.calls import Request
from attractor.llm.client import Client
from attractor.llm.messages import Message

request, kept, abandoned = Request("model", [Message.user("Hello")]), Client.from_env(), []

async def main():
    print((await kept.complete(request)).text, (await Client.from_env().complete(request)).text)
    gc.collect()
    abandoned.append(kept.stream(request))
    await anext(abandoned[-1])

asyncio.run(main())
asyncio.run(main())
"""


def test_a_client_that_is_never_closed_ends_quietly_with_each_loop(fake):
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", CARELESS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Done. Done.\n" * 2, "")


def read(chunks):
    reader = SSEReader()
    return [data for piece in chunks for data in reader.feed(piece)] + reader.end()


STREAM = b": hello\n\nevent: a\ndata: 1\n\n\ndata:2\n: aside\nid: 7\ndata: 3\n\nretry: 5\n\ndata:\n\ndata: \xc3\xa9"


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 120))
def test_events_are_the_same_whatever_the_line_ending_and_the_chunks(ending, size):
    stream = STREAM.replace(b"\n", ending)
    assert read(stream[at : at + size] for at in range(0, len(stream), size)) == [b"1", b"2\n3", "é".encode()]


def test_a_huge_event_of_many_lines_is_read_in_one_pass():
    """Reading it again at each line would move 200 GB, and meet the test's timeout."""
    (data,) = read([b"data: " + b"x" * 153 + b"\n"] * 50_000)
    assert len(data) == 154 * 50_000 - 1


def test_an_event_that_never_ends_is_refused():
    with pytest.raises(StreamError, match="over 64 MB"):
        read([b"x" * (sse.LARGEST_EVENT // 8)] * 9)

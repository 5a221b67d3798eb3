"""The model that every side talks to."""

from benchmarks.peers.inputs import LINE, PIECE
from tests.support.fake import FakeProvider, Reply, call


def serve(pipe):
    fake = FakeProvider()

    def respond(seen):
        fake.requests.clear()
        order, size = seen.prompts[0].split()[:2]
        if order == "Talk":
            return Reply(PIECE * int(size))
        if order == "Read" and seen.turn < int(size):
            return call("read_file", file_path=f"file_{seen.turn}.py")
        return Reply(str(sum(LINE.strip() in result for result in seen.results)))

    fake.respond = respond
    pipe.send(fake.url)
    pipe.recv()

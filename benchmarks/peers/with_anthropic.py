"""The vendor's SDK on its cheapest path: blocking, with raw events that it does not assemble into a reply."""

from anthropic import Anthropic

from benchmarks.peers.inputs import MODEL, PIECE, RESULT, RESULTS


def delta(size):
    create, messages = Anthropic().messages.create, [{"role": "user", "content": f"Talk {size}"}]
    options = {"model": MODEL, "max_tokens": 1024, "stream": True}

    def do():
        events = create(messages=messages, **options)
        return sum(event.type == "content_block_delta" and event.delta.text == PIECE for event in events)

    return do


def history(size):
    create, messages = Anthropic().messages.create, [{"role": "user", "content": "Count them"}]
    for turn in range(RESULTS):
        call = {
            "type": "tool_use",
            "id": f"call_{turn}",
            "name": "read_file",
            "input": {"file_path": f"file_{turn}.py"},
        }
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": RESULT}
        messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    options = {"model": MODEL, "max_tokens": 1024}
    return lambda: sum(create(messages=messages, **options).content[0].text == str(RESULTS) for _ in range(size))

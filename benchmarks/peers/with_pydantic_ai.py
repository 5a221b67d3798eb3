"""With nothing stored, and no streaming."""

from pydantic_ai import Agent, UsageLimits

from benchmarks.peers.inputs import MODEL, lay_out_files, read_file


def agent(size):
    lay_out_files(size)
    reader = Agent(f"anthropic:{MODEL}", tools=[read_file], model_settings={"max_tokens": 1024})
    return lambda: int(reader.run_sync(f"Read {size}", usage_limits=UsageLimits(request_limit=None)).output)

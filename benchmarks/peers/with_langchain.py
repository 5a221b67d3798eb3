"""With no checkpoints, and no streaming."""

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic

from benchmarks.peers.inputs import MODEL, lay_out_files, read_file


def agent(size):
    lay_out_files(size)
    reader = create_agent(ChatAnthropic(model=MODEL, max_tokens=1024), [read_file])
    task = {"messages": [("user", f"Read {size}")]}
    return lambda: int(reader.invoke(task, {"recursion_limit": 10**6})["messages"][-1].text)

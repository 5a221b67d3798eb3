"""Run a pipeline on a server that speaks OpenAI's chat completions, such as Ollama or vLLM.

python openai_compat_ollama.py [MODEL] [BASE_URL]
"""

import asyncio
import sys
from pathlib import Path

import attractor
from attractor.llm import Client, OpenAICompatibleAdapter


async def main(model: str = "qwen3", base_url: str = "http://localhost:11434/v1") -> int:
    local = OpenAICompatibleAdapter(base_url=base_url, name="local")
    async with Client({"local": local}) as client, attractor.Runner(client=client) as runner:
        # Small models often misuse tools, so each stage is one completion.
        report = await runner.run(
            Path(__file__).with_name("fibonacci.dot"), model=model, provider="local", no_tools=True
        )
    print(report.error or report.context["implement.output"])
    return int(report.status != "completed")


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))

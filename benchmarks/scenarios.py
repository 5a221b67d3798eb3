"""Times `attractor test` on 100 scenarios of ten stages, each with a pipeline and a file of its own."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

STAGES = [f"s{number}" for number in range(10)]
NODES = "".join(
    f'{name} [shape=parallelogram, tool_command="make"];' if n % 3 == 2 else f'{name} [prompt="Go", goal_gate=true];'
    for n, name in enumerate(STAGES)
)
PATH = ["start", *STAGES, "end"]

with tempfile.TemporaryDirectory() as folder:
    for number in range(100):
        Path(folder, f"p{number}.dot").write_text(f"digraph P{number} {{ {NODES} {' -> '.join(PATH)} }}")
        Path(folder, f"p{number}.test.toml").write_text(f'default.reply = "OUTCOME: success"\nexpect.path = {PATH}')
    for _ in range(5):
        began = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "attractor", "test", folder], capture_output=True, text=True)
        print(f"{done.stdout.splitlines()[-1]} in {time.perf_counter() - began:.2f}s")

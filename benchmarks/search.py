"""The grep and glob tools against bare ripgrep, on a tree of 50,000 files, and the file tools on large inputs."""

import asyncio
import subprocess
import tempfile
import time
import tracemalloc
from contextlib import suppress
from functools import partial
from pathlib import Path

from attractor.agent.tools.base import Toolbox, ToolError
from attractor.agent.tools.files import edit_file, read_file
from attractor.agent.tools.patch import apply_patch
from attractor.agent.tools.search import glob, grep
from attractor.workspace.local import Workspace

CASES = [
    (grep, {"pattern": "needle_4242"}, ["-n", "needle_4242"]),
    (grep, {"pattern": "return"}, ["-n", "return"]),
    (glob, {"pattern": "**/*.py"}, ["--files", "--sortr=modified", "--glob=**/*.py"]),
]


async def seconds(action):
    began = time.perf_counter()
    await action()
    return time.perf_counter() - began


async def searches(root, toolbox):
    for number in range(50_000):
        file = root / f"package{number // 1000}/module{number // 50}/file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"def needle_{number}():\n    return {number}\n" + "# some ordinary line of text\n" * 30)
    for tool, arguments, flags in CASES:
        ours = partial(tool.call, arguments, toolbox)
        bare = partial(asyncio.to_thread, subprocess.run, ["rg", *flags, "."], cwd=root, capture_output=True)
        rounds = [(await seconds(ours), await seconds(bare)) for _ in range(5)]
        mine, theirs = map(min, zip(*rounds, strict=True))
        print(f"{tool.name} {arguments['pattern']}: {mine:.3f} s, rg {theirs:.3f} s, {mine / theirs:.2f}x")


async def large_files(root, toolbox):
    for count in (25_000, 100_000):
        lines = [f"value_{number} = compute({number})" for number in range(count)]
        (root / "big.py").write_text("\n".join(lines) + "\n")
        hunks = "".join(f"@@\n-{line}\n+{line}\n" for line in lines).replace("\n+value", "\n+other")
        patch = f"*** Begin Patch\n*** Update File: big.py\n{hunks}*** End Patch"
        took = await seconds(partial(apply_patch.call, {"patch": patch}, toolbox))
        print(f"apply_patch, {len(patch) / 1e6:.1f} MB in {count:,} hunks: {took:.2f} s")
    began = time.perf_counter()
    with suppress(ToolError):
        await edit_file.call({"file_path": "big.py", "old_string": "other_7 = compute(8)", "new_string": ""}, toolbox)
    print(f"edit_file, a miss in {count:,} lines: {time.perf_counter() - began:.2f} s")
    with (root / "huge.log").open("w") as file:
        file.writelines(("x" * 99 + "\n") * 10_000 for _ in range(300))
    tracemalloc.start()
    took = await seconds(partial(read_file.call, {"file_path": "huge.log", "offset": 2_999_990}, toolbox))
    print(f"read_file, the end of 300 MB: {took:.2f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")


if __name__ == "__main__":
    for measure in (searches, large_files):
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure(Path(folder), Toolbox(Workspace(folder))))

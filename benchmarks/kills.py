"""Kills the command at seeded random moments, and holds each run against one that was never killed.

python -m benchmarks.kills [KILLS] [SEED]
"""

import os
import random
import sys
import tempfile
from pathlib import Path

from tests.crash.kills import run_with_kills
from tests.crash.trial import HEAVY, Trial
from tests.support.fake import FakeProvider


def main(wanted: int = 200, seed: int = 1) -> None:
    fake, kills, runs = FakeProvider(), 0, 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        os.environ.clear()
        os.environ.update(fake.env, PATH=os.defpath, HOME=name, LANG="C.UTF-8")
        unbroken = Trial(folder / "unbroken", fake, HEAVY)
        run_with_kills(unbroken, random.Random(seed), 0)
        result, effects = unbroken.result(), unbroken.effects()
        assert result["verdict"][0] == "completed", result["verdict"]
        while kills < wanted:
            trial = Trial(folder / str(runs := runs + 1), fake, HEAVY)
            kills += run_with_kills(trial, random.Random(f"{seed} {runs}"), wanted - kills)
            trial.check(result, effects)
            print(f"{kills} kills in {runs} runs, each of which ended like the unbroken run", flush=True)
    fake.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

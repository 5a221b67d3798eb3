"""Check a set-up from end to end: a real model writes a file in a temporary folder, and Python runs it.

It needs a provider's key, and may spend up to a dollar.
"""

import sys
import tempfile

import attractor

PIPELINE = """digraph EndToEnd {
    start [shape=Mdiamond]
    write [prompt="Write primes.py, with a function is_prime(n) that returns a bool.", max_visits=2]
    check [shape=parallelogram, goal_gate=true,
           tool_command="python3 -c 'from primes import is_prime; assert sum(map(is_prime, range(100))) == 25'"]
    done  [shape=Msquare]

    start -> write -> check
    check -> done  [condition="outcome=success"]
    check -> write [condition="outcome=fail"]
}"""


def main() -> int:
    with tempfile.TemporaryDirectory() as workdir:
        try:
            report = attractor.run("e2e.dot", files={"e2e.dot": PIPELINE}, workdir=workdir, max_budget_usd=1)
        except attractor.AttractorError as refusal:
            sys.exit(str(refusal))
    print(f"{report.status} for ${report.cost_usd:.4f}:", report.error or " -> ".join(report.completed_nodes))
    return int(report.status != "completed")


if __name__ == "__main__":
    sys.exit(main())

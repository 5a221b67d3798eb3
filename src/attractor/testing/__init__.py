"""Test a pipeline without paying for it: scenarios, exploration and replay."""

from attractor.testing.exploring import Exploration, Finding, explore
from attractor.testing.replaying import Replay, replay
from attractor.testing.scenarios import Expect, Scenario, load_scenarios
from attractor.testing.suite import Result, Suite, run_scenario, run_suite

__all__ = [
    "Expect",
    "Exploration",
    "Finding",
    "Replay",
    "Result",
    "Scenario",
    "Suite",
    "explore",
    "load_scenarios",
    "replay",
    "run_scenario",
    "run_suite",
]

"""Attractor runs AI coding workflows written as Graphviz DOT.

import attractor

report = attractor.run("pipeline.dot", workdir=".")
print(report.status, report.cost_usd)
"""

from typing import TYPE_CHECKING

from attractor import lazy

if TYPE_CHECKING:
    from attractor.engine.run import Step as Step
    from attractor.errors import AttractorError as AttractorError
    from attractor.graph.source import Diagnostic as Diagnostic
    from attractor.graph.source import PipelineError as PipelineError
    from attractor.journal.records import Outcome as Outcome
    from attractor.runs.blocking import resume as resume
    from attractor.runs.blocking import run as run
    from attractor.runs.dry_run import dry_run as dry_run
    from attractor.runs.loading import validate as validate
    from attractor.runs.report import Report as Report
    from attractor.runs.runner import Runner as Runner

__getattr__ = lazy.exports(
    __name__,
    {
        ".engine.run": "Step",
        ".errors": "AttractorError",
        ".graph.source": "Diagnostic PipelineError",
        ".journal.records": "Outcome",
        ".runs.blocking": "resume run",
        ".runs.dry_run": "dry_run",
        ".runs.loading": "validate",
        ".runs.report": "Report",
        ".runs.runner": "Runner",
    },
)

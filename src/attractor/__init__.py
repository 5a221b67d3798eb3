"""Attractor runs AI coding workflows written as Graphviz DOT.

import attractor

report = attractor.run("pipeline.dot", workdir=".")
print(report.status, report.cost_usd)
"""

from typing import TYPE_CHECKING

from attractor import lazy

if TYPE_CHECKING:
    from attractor.engine.backend import Task as Task
    from attractor.engine.interviewers import (
        AutoApproveInterviewer as AutoApproveInterviewer,
        CallbackInterviewer as CallbackInterviewer,
        QueueInterviewer as QueueInterviewer,
        RecordingInterviewer as RecordingInterviewer,
    )
    from attractor.engine.run import Step as Step
    from attractor.errors import AttractorError as AttractorError
    from attractor.graph.source import Diagnostic as Diagnostic, PipelineError as PipelineError
    from attractor.journal.questions import Question as Question
    from attractor.journal.records import Outcome as Outcome, Remote as Remote
    from attractor.runs.blocking import answer as answer, fork as fork, resume as resume, run as run
    from attractor.runs.dry_run import dry_run as dry_run
    from attractor.runs.loading import validate as validate
    from attractor.runs.manage import Manager as Manager
    from attractor.runs.report import Report as Report
    from attractor.runs.runner import Runner as Runner

__getattr__ = lazy.exports(
    __name__,
    {
        ".engine.run": "Step",
        ".errors": "AttractorError",
        ".graph.source": "Diagnostic PipelineError",
        ".journal.records": "Outcome Remote",
        ".runs.blocking": "answer fork resume run",
        ".engine.backend": "Task",
        ".engine.interviewers": "AutoApproveInterviewer CallbackInterviewer QueueInterviewer RecordingInterviewer",
        ".journal.questions": "Question",
        ".runs.dry_run": "dry_run",
        ".runs.loading": "validate",
        ".runs.manage": "Manager",
        ".runs.report": "Report",
        ".runs.runner": "Runner",
    },
)

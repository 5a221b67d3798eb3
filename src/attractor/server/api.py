"""The endpoints."""

import asyncio
import posixpath
from itertools import starmap
from typing import Any

from aiohttp import web

from attractor.errors import AttractorError
from attractor.graph.source import PipelineError
from attractor.journal.folder import Checkpoint, checkpoint_of
from attractor.journal.records import Asked, Status
from attractor.runs.drawing import CannotDraw
from attractor.runs.history import UnknownStage
from attractor.runs.home import UnknownQuestion
from attractor.runs.outline import Outline, outline
from attractor.runs.report import Report
from attractor.server import shapes
from attractor.server.events import Teller
from attractor.server.routes import Routes, reply
from attractor.server.service import Conflict, Service
from attractor.server.shapes import Standing

MOST_DIFF_BYTES = 5_000_000

route = Routes()


def _standing(service: Service, run: str) -> Standing:
    return Standing(run, service.listing(run).status)


@route("GET", "/health")
async def health() -> shapes.Health:
    """Whether the server is up. It needs no token."""
    return shapes.Health("ok")


@route("GET", "/openapi.json")
async def openapi() -> dict[str, Any]:
    """This document."""
    return route.document()


@route("POST", "/validate")
async def validate(service: Service, body: shapes.Validation) -> shapes.Verdict:
    """Check a pipeline without running it."""
    try:
        pipeline, warnings = await service.load(body)
    except PipelineError as error:
        return shapes.Verdict(False, error.diagnostics)
    try:
        svg = (await service.draw(pipeline)).decode() if body.svg else None
    except CannotDraw:
        svg = None
    graph = await asyncio.to_thread(outline, pipeline, service.workdir, service.runner.client)
    return shapes.Verdict(True, warnings, graph, svg)


@route("POST", "/pipelines", 201, 200)
async def submit(service: Service, request: web.Request, body: shapes.Submission) -> Standing | web.Response:
    """Start a run. An idempotency key that has been used gives 200 and the same run."""
    run, is_new = await service.submit(body, body.idempotency_key or request.headers.get("Idempotency-Key"))
    return reply(_standing(service, run), 201 if is_new else 200)


@route("GET", "/pipelines")
async def runs(service: Service, query: shapes.Paging) -> shapes.Page:
    """List runs, newest first."""
    statuses: list[Status] = [query.status] if query.status else []
    limit, offset = query.limit, query.offset
    found = service.manager.runs(statuses=statuses, waiting=query.waiting, limit=limit + 1, offset=offset)
    return shapes.Page(found[:limit], offset + limit if len(found) > limit else None)


@route("GET", "/pipelines/{id}")
async def status(service: Service, run: str) -> Report:
    """How a run stands."""
    return await service.report(run)


@route("GET", "/pipelines/{id}/events", also="text/event-stream")
async def events(service: Service, request: web.Request, run: str, query: shapes.Following) -> web.StreamResponse:
    """A run's events, from the first, until it has ended."""
    last = request.headers.get("Last-Event-ID") or str(query.after or 0)
    if not (last.isascii() and last.isdecimal() and len(last) < 20):
        raise AttractorError("Last-Event-ID must be the id of an event, which is a number")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
    await response.prepare(request)
    await service.audience.stream(response, service.manager.history(run), int(last))
    return response


@route("GET", "/pipelines/{id}/graph", also="image/svg+xml")
async def graph(service: Service, request: web.Request, run: str, query: shapes.Format) -> Outline | web.Response:
    """A run's pipeline, as JSON or as a picture."""
    pipeline = await service.pipeline(run)
    if query.format == "svg" or (not query.format and request.headers.get("Accept", "").startswith("image/")):
        return web.Response(body=await service.draw(pipeline), content_type="image/svg+xml")
    chosen = (await service.state(run)).settings
    return await asyncio.to_thread(outline, pipeline, service.workdir, service.runner.client, chosen)


@route("GET", "/pipelines/{id}/source")
async def source(service: Service, run: str) -> shapes.Files:
    """A run's own copy of its pipeline, in the form of a submission."""
    created = service.home.created(run)
    folder, others = posixpath.dirname(created.file), created.files.keys() - {created.file}
    files = {posixpath.relpath(path, folder): created.files[path] for path in sorted(others)}
    return shapes.Files(created.files[created.file], files)


@route("GET", "/pipelines/{id}/questions")
async def questions(service: Service, run: str) -> list[shapes.OpenQuestion]:
    """The questions that wait for an answer."""
    is_timed = bool(service.listing(run).queue)
    return [_open_question(asked, is_timed) for asked in (await service.questions(run)).values()]


def _open_question(asked: Asked, is_timed: bool) -> shapes.OpenQuestion:
    question = asked.question
    return shapes.OpenQuestion(
        qid=question.id,
        question=question.text,
        stage=question.stage,
        options=[option.label for option in question.options],
        choices=question.options,
        type=question.type,
        default=question.default,
        deadline=asked.deadline if is_timed else None,
        last_output=question.last_output,
        files_changed=question.files_changed,
        failure=question.failure,
    )


@route("POST", "/pipelines/{id}/questions/{qid}/answer")
async def answer(service: Service, run: str, qid: str, body: shapes.Answering) -> Standing:
    """Answer a question, and let the run go on."""
    service.check_confined(run)
    if qid not in await service.questions(run):
        raise UnknownQuestion(f"the run {run} has no open question {qid!r}")
    await service.runner.answer(run, body.answer, qid)
    return _standing(service, run)


@route("GET", "/pipelines/{id}/checkpoint")
async def checkpoint(service: Service, run: str) -> Checkpoint:
    """What the run folder's checkpoint.json holds."""
    return checkpoint_of(state := await service.state(run), service.home.folder(state))


@route("GET", "/pipelines/{id}/context")
async def context(service: Service, run: str) -> shapes.Values:
    """The values of a run's main path."""
    return shapes.Values((await service.state(run)).main.context)


@route("GET", "/pipelines/{id}/transcript")
async def transcript(service: Service, run: str, query: shapes.OfStage) -> list[shapes.Event]:
    """The events of every visit to a stage."""

    def read() -> list[shapes.Event]:
        told = starmap(Teller().tell, service.manager.history(run).records())
        found = [event for event in told if event and event.data.get("stage") == query.stage]
        if not found:
            raise UnknownStage(f"the run {run} has not been to a stage {query.stage!r}")
        return found

    return await asyncio.to_thread(read)


@route("GET", "/pipelines/{id}/diff")
async def diff(service: Service, run: str, query: shapes.OfChange) -> shapes.Patch:
    """What a run, or a visit to one of its stages, did to the files."""
    history = service.manager.history(run)
    patch = await asyncio.to_thread(history.diff, query.stage, visit=query.visit, limit=MOST_DIFF_BYTES + 1)
    return shapes.Patch(patch[:MOST_DIFF_BYTES].decode(errors="replace"), len(patch) > MOST_DIFF_BYTES)


@route("POST", "/pipelines/{id}/cancel")
async def cancel(service: Service, run: str) -> Standing:
    """End a run for good. It returns once the run has stopped."""
    return Standing(run, (await service.manager.cancel(run)).status)


@route("POST", "/pipelines/{id}/resume")
async def resume(service: Service, run: str, body: shapes.Resumption) -> Standing:
    """Carry on a run that paused or was interrupted."""
    service.check_confined(run)
    changes = service.changes(body)
    if (now := (await service.report(run)).status) not in ("paused", "interrupted", "pending"):
        raise Conflict(f"the run {run} is {now}, so there is nothing to resume")
    await service.runner.resume(run, **changes)
    return _standing(service, run)


@route("POST", "/pipelines/{id}/steer")
async def steer(service: Service, run: str, body: shapes.Steering) -> shapes.Steered:
    """Send a message to a run's agents."""
    service.check_confined(run)
    return shapes.Steered(await service.manager.steer(run, body.text))


@route("POST", "/pipelines/{id}/fork", 201)
async def fork(service: Service, run: str, body: shapes.Forking) -> Standing:
    """Start a new run from a stage of this one."""
    service.check_confined(run)
    changes = service.within_caps((await service.state(run)).settings) | service.changes(body)
    service.make_room()
    return _standing(service, (await service.runner.fork(run, body.stage, **changes)).id)

"""The routes that review the past: a bundle to replay, the incident report, and a session's chart.

Reading the topics takes seconds of CPU, so a child process at the lowest priority does it (`replay/job.py`). Replays
and what-ifs then run on the caller's own machine, from the bundle.
"""

import asyncio
import signal
import sys
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory
from typing import IO, Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import StreamingResponse

from goalguard.gateway.api.access import Viewer
from goalguard.gateway.api.read import Text, View, Within
from goalguard.replay.job_request import MAX_S, REFUSED, RESULT, Job
from goalguard.replay.source import Scope
from goalguard.views import timeline_chart
from goalguard.views.documents import Explanation
from goalguard_schemas.base import Time

router = APIRouter(prefix="/v1")

MAX_JOBS = 2  # at once, on one gateway
MAX_QUEUE_S = 20
POLL_S = 0.1
CHUNK_BYTES = 256 * 1024

_jobs = asyncio.Semaphore(MAX_JOBS)


class Charted(Explanation):
    chart: list[timeline_chart.Element]
    chart_ends_at: int


async def _scope(
    within: Within, session: Text = "", since: Annotated[Time, Query()] = 0, until: Annotated[Time, Query()] = 0
) -> Scope:
    return Scope(labels=within, session=session or None, since=since or None, until=until or None)


Selection = Annotated[Scope, Depends(_scope)]


@router.get("/export")
async def export(
    request: Request, caller: Viewer, scope: Selection, only: Literal["events"] | None = None
) -> StreamingResponse:
    """Gives a bundle as a zip file. With `only=events` it is quicker to make, and can be replayed but not verified."""
    return await _run(request, Job(makes=only or "bundle", scope=scope, within=caller.labels), "application/zip")


@router.get("/incident")
async def incident(request: Request, caller: Viewer, scope: Selection) -> StreamingResponse:
    """Gives the incident report, as `goalguard replay --html` writes it."""
    return await _run(request, Job(makes="report", scope=scope, within=caller.labels), "text/html")


@router.get("/explain/chart")
async def chart(within: Within, view: View, session: Text) -> Charted:
    """Gives what `/explain` does, and the timeline as shapes for the console to show."""
    found = await view.explain(session, within)
    end = found.timeline[-1].at if found.timeline else 0
    if found.session.online and found.session.state in ("running", "waiting"):
        end = max(end, found.view.as_of if found.view.state == "stale" else found.view.now)
    drawing = timeline_chart.draw(found.timeline, end) if found.timeline else []
    return Charted(**dict(found), chart=drawing, chart_ends_at=end)


async def _run(request: Request, job: Job, media_type: str) -> StreamingResponse:
    try:
        await asyncio.wait_for(_jobs.acquire(), MAX_QUEUE_S)
    except TimeoutError:
        raise HTTPException(429, "The gateway is busy with other replays and exports. Try again in a minute.") from None
    try:
        result = await _result_of(job, request)
    finally:
        _jobs.release()
    # Starlette reads a plain iterator in a thread. The file is closed, and so gone, when the response is let go.
    return StreamingResponse(iter(lambda: result.read(CHUNK_BYTES), b""), media_type=media_type)


async def _result_of(job: Job, request: Request) -> IO[bytes]:
    """Runs the job, and ends it early if the caller leaves. The file that it returns no longer has a name."""
    with TemporaryDirectory(prefix="goalguard-job-") as folder:
        # Popen does not copy this process's memory, as uvloop's own subprocesses do.
        with Popen((sys.executable, "-P", "-m", "goalguard.replay.job", folder, job.to_json())) as process:
            try:
                while process.poll() is None:
                    if await request.is_disconnected():
                        raise HTTPException(499, "The caller has left.")
                    await asyncio.sleep(POLL_S)
            finally:
                process.kill()
        if process.returncode == REFUSED:
            raise HTTPException(400, Path(folder, RESULT).read_text("utf-8"))
        if process.returncode == -signal.SIGALRM:
            raise HTTPException(
                400, f"That takes over {MAX_S // 60} minutes to read. Choose less, with --since or --label."
            )
        if process.returncode:
            raise HTTPException(500, "The gateway failed to read the topics. Its log has the cause.")
        return Path(folder, RESULT).open("rb")

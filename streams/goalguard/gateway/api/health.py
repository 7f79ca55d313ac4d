"""Health, readiness and metrics."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from goalguard.gateway import metrics
from goalguard.gateway.api.access import Gateway, Viewer
from goalguard.gateway.kafka.probe import DOCTOR_WAIT_S, Result
from goalguard.views.errors import Unavailable

router = APIRouter()


@router.get("/healthz")
async def health() -> dict[str, str]:
    """Answers as long as the process serves."""
    return {"detail": "The gateway is running."}


@router.get("/readyz")
async def readiness(gateway: Gateway) -> dict[str, str]:
    if gateway.settings.local_home:
        # A script waits for this before its first command. In a fleet, gates must not wait for Redis.
        await gateway.view.require_built()
    result = await gateway.probe.ready()
    if not result.ok:
        raise HTTPException(503, result.detail)
    return {"detail": result.detail}


@router.post("/v1/probe")
async def probe(_: Viewer, gateway: Gateway) -> Result:
    """Runs a new probe, with a longer timeout, for `goalguard doctor`."""
    return await gateway.probe.run(DOCTOR_WAIT_S)


@router.get("/metrics")
async def scrape(caller: Viewer, gateway: Gateway) -> Response:
    """Gives the gateway's metrics to Prometheus."""
    if caller.labels:
        raise HTTPException(403, "Metrics cover the whole fleet, so they need a token with no labels.")
    metrics.READY.set((await gateway.probe.ready()).ok)
    page = generate_latest(metrics.REGISTRY)
    # While Redis is down or being rebuilt these are left out, since Prometheus would take lower ones for a reset.
    with suppress(Unavailable):
        spend = metrics.SpendCounters(await gateway.view.spend_totals(), gateway.settings.metric_labels.split())
        page += await asyncio.to_thread(generate_latest, spend)  # there may be thousands, and gates share this loop
    return Response(page, media_type=CONTENT_TYPE_LATEST)

"""A halt of a whole fleet at work."""

import asyncio
import time
from dataclasses import replace

from tests.fleet.rush import WORK

# Calls of a few seconds, as a real model's are.
_AT_WORK = replace(WORK, idle_s=(0, 2), call_s=(2, 8))


async def set_to_work(fleet, instances=300):
    for number in range(instances):
        fleet.add(f"halted-{number}", {"unit": "halted"}, _AT_WORK)
    fleet.start()
    await fleet.until(lambda: all(session.meter.in_flight or session.truth.tokens for session in fleet.sessions))


async def halt(stack):
    """The gateway's account of who has confirmed, and the seconds that the request took."""
    body = {"labels": {"unit": "halted"}, "reason": "drill", "waitMs": 20_000}
    began = time.monotonic()
    response = await asyncio.to_thread(stack.api, "POST", "/halts", json=body)
    return response.raise_for_status().json(), time.monotonic() - began


async def release(stack, progress):
    path = f"/halts/{progress['halt']['id']}/release"
    (await asyncio.to_thread(stack.api, "POST", path, json={"reason": "drill over"})).raise_for_status()

"""Waiting for a condition in an event loop. `services.wait_for` does it outside one."""

import asyncio
import time


async def until(condition, what, *, timeout_s, poll_s=0.05):
    """The first true value of `condition()`, which may be a coroutine."""
    deadline = time.monotonic() + timeout_s
    while not (value := await result if asyncio.iscoroutine(result := condition()) else result):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}"
        await asyncio.sleep(poll_s)
    return value

"""Keeps the view agent running, in a process of its own so that it never delays a gate."""

import asyncio
import logging
import sys
import time
from asyncio.subprocess import DEVNULL, PIPE

from goalguard.tether import TETHER

log = logging.getLogger(__name__)

FIRST_RETRY_S = 1
MAX_RETRY_S = 30
STOP_S = 3


async def keep_view_agent() -> None:
    pause = FIRST_RETRY_S
    while True:
        began = time.monotonic()
        status = await _run_once()
        pause = FIRST_RETRY_S if time.monotonic() - began > MAX_RETRY_S else min(2 * pause, MAX_RETRY_S)
        log.warning("the view agent ended with status %d, and starts again in %d s", status, pause)
        await asyncio.sleep(pause)


async def _run_once() -> int:
    tether = await asyncio.create_subprocess_exec(*TETHER, stdin=PIPE, process_group=0)
    try:
        command = sys.executable, "-P", "-m", "goalguard.views"
        agent = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, process_group=tether.pid)
        try:
            return await agent.wait()
        finally:
            if agent.returncode is None:
                agent.terminate()
                await asyncio.wait([asyncio.create_task(agent.wait())], timeout=STOP_S)
    finally:
        await tether.communicate(b"\n")

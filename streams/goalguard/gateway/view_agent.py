"""Keeps the view agent running, in a process of its own so that it never delays a gate."""

import asyncio
import logging
import sys
import time
from subprocess import DEVNULL, PIPE, Popen

from goalguard.process_group import KILL_GROUP_ON_EOF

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
    killer = Popen(KILL_GROUP_ON_EOF, stdin=PIPE, process_group=0)  # uvloop's own subprocesses take no process group
    try:
        agent = Popen((sys.executable, "-P", "-m", "goalguard.views"), stdin=DEVNULL, process_group=killer.pid)
        ended = asyncio.create_task(asyncio.to_thread(agent.wait))
        try:
            return await asyncio.shield(ended)
        finally:
            agent.terminate()
            await asyncio.wait([ended], timeout=STOP_S)
    finally:
        killer.communicate(b"\n")

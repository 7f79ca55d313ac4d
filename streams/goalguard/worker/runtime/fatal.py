"""Ending the process. After a failed write, memory is ahead of Kafka, and only a restart brings them together."""

import asyncio
import logging
import os
from collections.abc import Coroutine
from typing import Any, NoReturn

from goalguard.errors import UserError

EXIT_CODE = 70

log = logging.getLogger(__name__)
_running: set[asyncio.Task[None]] = set()  # the loop itself holds tasks only weakly


def die(error: BaseException) -> NoReturn:
    """Skips all cleaning up, which could write state that must not be written, or wait on a dead broker."""
    if isinstance(error, UserError):
        log.critical("%s", error)
    else:
        log.critical("exiting to be restarted: %r", error, exc_info=error)
    os._exit(EXIT_CODE)


def spawn(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Runs `work` in the background. If it fails, the process ends."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_finished)
    return task


def _finished(task: asyncio.Task[None]) -> None:
    _running.discard(task)
    if not task.cancelled() and (error := task.exception()):
        die(error)

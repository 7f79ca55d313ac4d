"""`python -m goalguard.views`. A gateway starts one; of those on one Redis, one works and the others stand by."""

import asyncio
import gc
import logging
import signal
import sys
from contextlib import suppress

import uvloop

from goalguard import logs, settings
from goalguard.errors import UserError
from goalguard.views import agent


async def _until_signalled() -> None:
    work = asyncio.create_task(agent.run(settings.load()))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    with suppress(asyncio.CancelledError):
        await work


if __name__ == "__main__":
    logs.configure("views")
    gc.freeze()  # what the imports made lives for ever, and no collection need walk through it
    try:
        uvloop.run(_until_signalled())
    except UserError as error:
        logging.getLogger("goalguard.views").error("%s", error)
        sys.exit(1)

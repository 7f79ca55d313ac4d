"""The worker process: starts its parts, and hands its partitions over when told to stop."""

import asyncio
import logging
import os
import signal
import socket
import uuid
from typing import NoReturn

import uvloop
from prometheus_client import REGISTRY

from goalguard import settings
from goalguard.kafka import provision, trials
from goalguard.kafka.control_feed import ControlFeed
from goalguard.worker import health
from goalguard.worker.alerts.destinations import destinations
from goalguard.worker.alerts.sender import AlertSender
from goalguard.worker.app import build
from goalguard.worker.metrics import Metrics
from goalguard.worker.runtime import garbage, upkeep
from goalguard.worker.runtime.context import Context
from goalguard.worker.runtime.fatal import die, spawn
from goalguard.worker.runtime.outputs import Outputs
from goalguard.worker.runtime.watchdog import Watchdog

STOP_S = 10

log = logging.getLogger(__name__)


def run(host: str, port: int) -> None:
    found = settings.load()
    listener = health.listen(host, port)
    # Holding the port proves that the last process of this name has ended.
    member = f"{socket.gethostname()}-{uuid.getnode():x}-{host}-{port}".replace(":", "_") if port else None
    uvloop.run(_run(found, listener, member))


async def _run(found: settings.Settings, listener: socket.socket, member: str | None) -> None:
    senders = [AlertSender(found, destination) for destination in destinations(found)]
    partitions = await provision.verify(found)
    await trials.verify_session_timeout(found)
    try:
        await _work(Context(found, partitions, ControlFeed(found), Outputs(found)), senders, listener, member)
    except Exception as error:
        die(error)


async def _work(context: Context, senders: list[AlertSender], listener: socket.socket, member: str | None) -> NoReturn:
    app = build(context, member)
    watchdog = Watchdog(app)
    REGISTRY.register(Metrics(app, watchdog))
    await health.serve(listener, context, watchdog)
    log.info("listening on %s port %d", *listener.getsockname()[:2])
    spawn(watchdog.watch())

    await context.outputs.start()
    async with context.control as control:
        spawn(asyncio.wait_for(control.task, None))
        spawn(garbage.collect())
        await app.start()
        spawn(upkeep.keep_up(context, app.partitions))
        for sender in senders:
            spawn(sender.run())

        stopping = asyncio.Event()
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        await stopping.wait()
        async with asyncio.timeout(STOP_S):
            await asyncio.gather(app.source.leave(), *(sender.stop() for sender in senders))
        log.info("stopped")
        os._exit(0)  # all is saved, and Faust would take seconds over its own services

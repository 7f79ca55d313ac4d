"""Starts the gateway's parts, and ends the process if one of them fails."""

import asyncio
import hashlib
import ipaddress
import logging
import signal
import socket
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import uvicorn
from aiokafka.errors import KafkaError
from fastapi import FastAPI
from typing_extensions import override

from goalguard import auth
from goalguard.errors import UserError
from goalguard.gateway import app, garbage, open_files
from goalguard.gateway.api.policy import apply_at_start
from goalguard.gateway.kafka.control_log import ControlLog
from goalguard.gateway.kafka.data_loss import LossWatch
from goalguard.gateway.kafka.probe import Probe
from goalguard.gateway.kafka.tail import tail
from goalguard.gateway.kafka.workers import Workers
from goalguard.gateway.kafka.writer import Writer
from goalguard.gateway.services import Services
from goalguard.gateway.sockets.answer_router import AnswerRouter
from goalguard.gateway.sockets.connection import admit
from goalguard.gateway.sockets.presence import Announcer, fill_roster
from goalguard.gateway.sockets.websocket import WebSocket
from goalguard.gateway.trust import file as trust_file
from goalguard.gateway.view_agent import keep_view_agent
from goalguard.kafka import provision
from goalguard.kafka.control_feed import ControlFeed, Rewound
from goalguard.settings import Settings
from goalguard.views.model import ReadModel
from goalguard.views.roster import Roster
from goalguard_schemas.policy import Policy
from goalguard_schemas.topics import DECISIONS, INSTANCES

log = logging.getLogger(__name__)

BACKLOG = 65_535  # after a restart a whole fleet connects at once. The kernel may allow fewer.
STOP_S = 2
TICK_S = 0.5

Spawn = Callable[[Coroutine[object, object, object]], object]


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    cert: Path | None = None
    key: Path | None = None
    descriptor: int | None = None  # of a socket that listens there already


class _Server(uvicorn.Server):
    @override
    async def main_loop(self) -> None:
        """uvicorn's own loop wakes ten times a second to see whether it should stop, which an idle gateway pays for."""
        while not await self.on_tick(0):
            await asyncio.sleep(TICK_S)


async def serve(settings: Settings, address: Address, policy: tuple[Policy, str] | None) -> None:
    auth.secret_of(settings)  # a missing or weak one is refused now, and not at the first request
    application = app.build()
    server = _Server(_config(application, address))
    main = asyncio.current_task()
    assert main
    for number in (signal.SIGINT, signal.SIGTERM):
        # While it serves, uvicorn takes these itself, and raises them again once it has stopped.
        signal.signal(number, lambda *_: None if server.started else main.get_loop().call_soon_threadsafe(main.cancel))
    tasks: list[asyncio.Task[object]] = []

    def spawn(work: Coroutine[object, object, object]) -> None:
        tasks.append(asyncio.create_task(work))

    with _listen(address) as listener, suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            try:
                name = _name(listener.getsockname()[1])
                application.state.parts = parts = await _start(settings, name, stack, spawn)
                await apply_at_start(parts, policy)
                await parts.losses.compare_with_last_start()
                if settings.redis:
                    spawn(keep_view_agent())
                spawn(garbage.collect_when_grown())
                _say_where(listener, address)
                spawn(server.serve([listener]))
                for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                    ended.result()
            except Rewound:
                await application.state.parts.losses.record_rewind()
                raise
            except KafkaError as error:
                raise UserError(f"Kafka failed the gateway: {error!r}. Run `goalguard doctor`.") from None
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)


async def _start(settings: Settings, name: str, stack: AsyncExitStack, spawn: Spawn) -> Services:
    issuers = {}
    if settings.trust:
        from goalguard.gateway.trust.issuer import Issuer  # its HTTP client is slow to import

        rules = trust_file.read(settings.trust)
        issuers = {url: Issuer(url, rules) for url in {rule.issuer for rule in rules}}
    partitions = await provision.verify(settings)
    writer = await stack.enter_async_context(Writer(settings, partitions))
    feed = await stack.enter_async_context(ControlFeed(settings))
    decisions = await stack.enter_async_context(tail(settings, DECISIONS, partitions))
    instances = await stack.enter_async_context(tail(settings, INSTANCES, 1, since=0))
    announcer, roster = Announcer(writer, name), Roster(feed.history)
    router, probe = AnswerRouter(feed, announcer, open_files.raise_limit()), Probe(writer, feed, name)
    workers = Workers(settings, probe)

    def route(key: bytes, value: bytes) -> None:
        workers.heard()
        if not probe.hear(key, value):
            router.deliver(key, value)

    async def say_farewell() -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(announcer.flush(), STOP_S)

    stack.push_async_callback(say_farewell)
    spawn(decisions.follow(route))
    spawn(fill_roster(roster, instances))
    spawn(router.follow_control())
    spawn(router.sweep())
    spawn(workers.watch(router.pulse))
    spawn(announcer.write_changes())
    spawn(announcer.send_heartbeats(router.announce_all))
    view = ReadModel(settings, feed.history, roster, workers)
    stack.push_async_callback(view.close)
    journal = ControlLog(feed, writer)
    losses = LossWatch(settings, feed.history, journal, writer)
    spawn(losses.follow_tokens())
    return Services(settings, feed.history, journal, writer, router, roster, probe, view, losses, issuers)


def _name(port: int) -> str:
    """The same after a restart, so that this gateway's probe sessions and presence records replace its old ones."""
    return hashlib.sha256(f"{socket.gethostname()}:{port}".encode()).hexdigest()[:12]


def _config(application: FastAPI, address: Address) -> uvicorn.Config:
    if address.key and not address.cert:
        raise UserError("--tls-key needs --tls-cert.")
    config = uvicorn.Config(
        application,
        ws=cast(Any, partial(WebSocket, lambda socket, request: admit(application.state.parts, socket, request))),
        ssl_certfile=address.cert,
        ssl_keyfile=address.key,
        backlog=BACKLOG,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=STOP_S,
    )
    try:
        config.load()
    except OSError as error:
        raise UserError(f"Cannot use --tls-cert and --tls-key, which must be a matching PEM pair: {error}") from None
    return config


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        if address.descriptor is None:
            listener = socket.create_server((address.host, address.port), family=family, backlog=BACKLOG)
        else:
            listener = socket.socket(fileno=address.descriptor)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise UserError(f"Cannot listen on {address.host}:{address.port}: {cause}. Check --host and --port.") from None
    # asyncio sets this only on sockets of its own making. Without it, an answer that follows an ack waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _say_where(listener: socket.socket, address: Address) -> None:
    host, port = listener.getsockname()[:2]
    log.info("listening on %s://%s:%d", "https" if address.cert else "http", f"[{host}]" if ":" in host else host, port)
    if not address.cert and not ipaddress.ip_address(host).is_loopback:
        log.warning("tokens travel in the clear unless a proxy adds TLS; or give --tls-cert and --tls-key")

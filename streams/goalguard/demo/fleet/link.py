"""A simulated instance's connection to a gateway: it reconnects, resends the outbox and confirms syncs."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException
from websockets.typing import Subprotocol

from goalguard.demo.fleet.outbox import QueuedReport
from goalguard_schemas import wire
from goalguard_schemas.briefing import Briefing
from goalguard_schemas.decisions import Answer
from goalguard_schemas.reports import Report

if TYPE_CHECKING:
    from goalguard.demo.fleet.instance import Instance

RETRY_S = (0.25, 5.0)  # the first wait, and the longest
STALL_S = 10  # with no welcome or ack for this long, the connection is taken for dead
MAX_UNACKED = 64
MAX_UNSENT = 10_000


class Socket(Protocol):
    async def send(self, message: str, /) -> None: ...
    async def recv(self) -> str | bytes: ...


Dial = Callable[["Instance"], AbstractAsyncContextManager[Socket]]


@asynccontextmanager
async def dial_gateway(instance: Instance) -> AsyncIterator[Socket]:
    instance.url = instance.random.choice(instance.fleet.urls)
    socket = await connect(
        f"ws{instance.url.removeprefix('http')}{wire.PATH}",
        subprotocols=[Subprotocol(wire.PROTOCOL)],
        additional_headers={"Authorization": f"Bearer {instance.token}"},
        compression=None,
        ping_interval=None,
        proxy=None,
    )
    try:
        yield socket
    finally:
        socket.transport.abort()  # a host that dies or loses its network says no goodbye


class Link:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._loop = asyncio.get_running_loop()
        self.connected = False
        self.pulsed_at = -math.inf
        self._frames = 0  # received on this connection
        self._unsent: deque[QueuedReport | str] = deque()
        self._unacked = 0
        self._stall: asyncio.Timeout | None = None
        self._wake = asyncio.Event()
        self._to_confirm: int | None = None

    async def run(self) -> None:
        wait = RETRY_S[0]
        while True:
            with suppress(OSError, WebSocketException):
                async with asyncio.timeout(STALL_S) as self._stall, self._instance.fleet.dial(self._instance) as socket:
                    await socket.send(self._instance.hello.model_dump_json())
                    welcome = wire.Welcome.model_validate_json(await socket.recv())
                    wait = RETRY_S[0]
                    await self._converse(socket, welcome)
            await asyncio.sleep(wait * self._instance.random.uniform(0.25, 1))
            wait = min(wait * 2, RETRY_S[1])

    def post(self, report: Report, *, keep: bool) -> None:
        queued = QueuedReport(report, self._instance.wall_ms())
        if keep:
            self._instance.outbox.add(queued)
        self.send(queued)

    def send(self, item: QueuedReport | str) -> None:
        """A report, or any text as a frame. With no connection it is dropped."""
        if self.connected:
            self._unsent.append(item)
            self._wake.set()

    def confirm(self) -> None:
        control = self._to_confirm
        if control is not None and all(meter.control >= control for meter in self._instance.meters.values()):
            self._to_confirm = None
            self.send(wire.Synced(control=control).model_dump_json())

    def hang_up(self) -> None:
        if self.connected:
            self.connected = False
            self._instance.down_since = self._loop.time()

    async def _converse(self, socket: Socket, welcome: wire.Welcome) -> None:
        self._unsent, self._unacked = deque(self._instance.outbox.waiting.values(), MAX_UNSENT), 0
        self.connected, self._instance.down_since = True, None
        self._instance.counts["connections"] += 1
        self._frames = 1
        self._expect_ack()
        writer = self._instance.fleet.spawn(self._write(socket))
        try:
            self._sync(welcome.control)
            while True:
                self._receive(wire.DOWNSTREAM.validate_json(await socket.recv()))
        finally:
            self.hang_up()
            writer.cancel()

    async def _write(self, socket: Socket) -> None:
        with suppress(OSError, WebSocketException):  # the reader meets the same error
            while True:
                self._wake.clear()
                while self.connected and self._unsent and self._unacked < MAX_UNACKED:
                    item = self._unsent.popleft()
                    await socket.send(item if isinstance(item, str) else self._frame(item))
                await self._wake.wait()

    def _frame(self, queued: QueuedReport) -> str:
        instance, report = self._instance, queued.report
        meter = instance.meters.get(report.meter)
        if report.gate and not (meter and meter.open_gate(report.gate.id)):  # a closed gate must not be decided
            report = replace(report, gate=None, heartbeat=False)
        instance.counts["reports"] += 1
        self._unacked += 1
        if self._unacked == 1:
            self._expect_ack()
        age = max(0, instance.wall_ms() - queued.written)
        return wire.Send(age_ms=age, report=report).model_dump_json(exclude_none=True)

    def _expect_ack(self) -> None:
        if self._stall and not self._stall.expired():
            self._stall.reschedule(self._loop.time() + STALL_S if self._unacked else None)

    def _receive(self, frame: wire.Downstream) -> None:
        self._frames += 1
        match frame:
            case wire.Pulse():
                self.pulsed_at = self._loop.time()
                if self._frames != frame.frames + 1:
                    self._frames = frame.frames + 1
                    self._sync(frame.control)
            case Answer() if meter := self._instance.meters.get(frame.meter):
                meter.hear(frame)
                self.confirm()
            case Briefing():
                self._instance.brief(frame)
            case wire.Sync():
                self._sync(frame.control)
            case wire.Ack() | wire.Refused():
                self._instance.counts[frame.type] += 1
                if frame.meter and frame.seq:
                    self._instance.outbox.remove(frame.meter, frame.seq)
                    self._unacked = max(self._unacked - 1, 0)
                    self._expect_ack()
                    self._wake.set()

    def _sync(self, control: int) -> None:
        self._to_confirm = control
        for meter in self._instance.meters.values():
            meter.beat()
        self.confirm()

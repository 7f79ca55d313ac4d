"""A simulated instance's connection to a gateway: it reconnects, resends the outbox and confirms syncs."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Protocol

from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException
from websockets.typing import Subprotocol

from goalguard.demo.fleet.outbox import Letter
from goalguard_schemas import wire
from goalguard_schemas.decisions import Answer
from goalguard_schemas.reports import Report

if TYPE_CHECKING:
    from goalguard.demo.fleet.instance import Instance

RETRY_S = (0.25, 5.0)  # the first wait, and the longest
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
        self._unsent: asyncio.Queue[str] | None = None
        self._to_confirm: int | None = None

    @property
    def connected(self) -> bool:
        return self._unsent is not None

    async def run(self) -> None:
        wait = RETRY_S[0]
        while True:
            with suppress(OSError, WebSocketException):
                async with self._instance.fleet.dial(self._instance) as socket:
                    await socket.send(self._instance.hello.model_dump_json())
                    welcome = wire.Welcome.model_validate_json(await socket.recv())
                    wait = RETRY_S[0]
                    await self._converse(socket, welcome)
            await asyncio.sleep(wait * self._instance.random.uniform(0.5, 1))
            wait = min(wait * 2, RETRY_S[1])

    def post(self, report: Report, *, keep: bool) -> None:
        letter = Letter(report, self._instance.wall_ms())
        if keep:
            self._instance.outbox.add(letter)
        self.send(letter)

    def send(self, letter: Letter) -> None:
        if self._unsent is not None:
            self._instance.counts["reports"] += 1
            age = max(0, self._instance.wall_ms() - letter.written)
            self.send_text(wire.Send(age_ms=age, report=letter.report).model_dump_json(exclude_none=True))

    def send_text(self, frame: str) -> None:
        if self._unsent is not None:
            self._unsent.put_nowait(frame)

    async def _converse(self, socket: Socket, welcome: wire.Welcome) -> None:
        self._unsent = unsent = asyncio.Queue[str](MAX_UNSENT)
        self._instance.counts["connections"] += 1
        writer = asyncio.create_task(self._write(socket, unsent))
        try:
            for letter in self._instance.outbox.waiting.values():
                self.send(self._as_of_now(letter))
            self._sync(welcome.control)
            while True:
                self._receive(wire.DOWNSTREAM.validate_json(await socket.recv()))
        finally:
            if self._unsent is unsent:
                self._unsent = None
            writer.cancel()

    @staticmethod
    async def _write(socket: Socket, unsent: asyncio.Queue[str]) -> None:
        with suppress(OSError, WebSocketException):  # the reader meets the same error
            while True:
                await socket.send(await unsent.get())

    def _as_of_now(self, letter: Letter) -> Letter:
        """A gate whose hold is over must not be decided."""
        report, meter = letter.report, self._instance.meters.get(letter.report.meter)
        if report.gate and meter and report.gate.id in meter.gates:
            return letter
        return Letter(report.model_copy(update={"gate": None, "heartbeat": False}), letter.written)

    def _receive(self, frame: wire.Downstream) -> None:
        match frame:
            case wire.Ack():
                self._instance.outbox.remove(frame.meter, frame.seq)
            case Answer() if meter := self._instance.meters.get(frame.meter):
                meter.hear(frame)
                self.confirm()
            case wire.Sync():
                self._sync(frame.control)
            case wire.Refused():
                self._instance.counts["refused"] += 1
                self._instance.outbox.remove(frame.meter or "", frame.seq or 0)

    def _sync(self, control: int) -> None:
        self._to_confirm = control
        for meter in self._instance.meters.values():
            meter.beat()
        self.confirm()

    def confirm(self) -> None:
        control = self._to_confirm
        if control is not None and all(meter.control >= control for meter in self._instance.meters.values()):
            self._to_confirm = None
            self.send_text(wire.Synced(control=control).model_dump_json())

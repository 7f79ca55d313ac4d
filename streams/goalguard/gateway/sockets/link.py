"""The sending side of one connector's socket: frames in order, and acks in the order of the reports."""

import asyncio
import logging
import time
from collections import deque

from starlette.websockets import WebSocket

from goalguard.auth import Caller
from goalguard.gateway import metrics
from goalguard.gateway.limits import MAX_QUEUED_FRAMES, MAX_UNACKED, WRITE_TIMEOUT_S
from goalguard.gateway.sockets.briefer import Briefer
from goalguard_schemas.base import Model
from goalguard_schemas.wire import Hello

log = logging.getLogger(__name__)

WRITE_FAILED = 1011
TOO_SLOW = 1013
TOKEN_LAPSED = 4401


class Link:
    def __init__(self, socket: WebSocket, caller: Caller, briefer: Briefer) -> None:
        self.caller = caller
        self.briefer = briefer
        self.hello: Hello | None = None
        self.synced = 0
        self.frames_sent = 0
        self.closing: asyncio.Future[tuple[int, str]] = asyncio.get_running_loop().create_future()
        self._socket = socket
        self._frames: deque[str] = deque()
        self._queued = asyncio.Event()
        self._unacked: deque[tuple[asyncio.Future[None], float, str]] = deque()
        self._acked = asyncio.Event()

    def tell(self, frame: Model) -> None:
        self.send(frame.to_json().decode())

    def send(self, text: str) -> None:
        if len(self._frames) >= MAX_QUEUED_FRAMES:
            self.close(TOO_SLOW, "The connector does not read its frames.")
            return
        self._frames.append(text)
        self.frames_sent += 1
        self._queued.set()

    def close(self, code: int, reason: str) -> None:
        if not self.closing.done():
            log.warning("closing a connection of %s: %s", self.caller.name, reason)
            self.closing.set_result((code, reason))

    async def ack_when(self, written: asyncio.Future[None], ack: Model) -> None:
        """Returns at once, unless so many reports are on their way that the sender must wait."""
        self._unacked.append((written, time.monotonic(), ack.to_json().decode()))
        written.add_done_callback(self._settle)
        while len(self._unacked) >= MAX_UNACKED:
            self._acked.clear()
            await self._acked.wait()

    def check_writes(self) -> None:
        if self._unacked and time.monotonic() - self._unacked[0][1] > WRITE_TIMEOUT_S:
            self.write_failed()

    def write_failed(self) -> None:
        """The connector keeps what has no ack, and sends it again on its next connection."""
        metrics.WRITE_FAILURES.inc()
        self.close(WRITE_FAILED, "Kafka did not take a report.")

    async def pump(self) -> None:
        while True:
            await self._queued.wait()
            self._queued.clear()
            while self._frames:
                await self._socket.send_text(self._frames.popleft())

    def _settle(self, written: asyncio.Future[None]) -> None:
        if _failed(written):
            self.write_failed()
        while self._unacked and self._unacked[0][0].done() and not _failed(self._unacked[0][0]):
            self.send(self._unacked.popleft()[2])
            self._acked.set()


def _failed(written: asyncio.Future[None]) -> bool:
    return written.cancelled() or written.exception() is not None

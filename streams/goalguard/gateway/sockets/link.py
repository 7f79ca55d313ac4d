"""The sending side of one connector's socket: frames in order, and acks in the order of the reports."""

import asyncio
import logging
import time

from goalguard.auth import Caller
from goalguard.gateway import metrics
from goalguard.gateway.limits import MAX_UNACKED, WRITE_TIMEOUT_S
from goalguard.gateway.sockets.briefer import Briefer
from goalguard.gateway.sockets.websocket import WebSocket
from goalguard_schemas.base import Model
from goalguard_schemas.wire import Hello

log = logging.getLogger(__name__)

WRITE_FAILED = 1011
TOKEN_LAPSED = 4401


class Link:
    __slots__ = (
        "_closed",
        "_expires",
        "_unacked",
        "briefer",
        "caller",
        "frames_sent",
        "hello",
        "socket",
        "synced",
        "to_confirm",
    )

    def __init__(self, socket: WebSocket, caller: Caller, briefer: Briefer) -> None:
        self.socket = socket
        self.caller = caller
        self.briefer = briefer
        self.hello: Hello | None = None
        self.synced = 0
        self.to_confirm = 0  # the control version of the last `Sync`
        self.frames_sent = 0
        self._expires = caller.expires
        self._closed = False
        self._unacked: list[tuple[asyncio.Future[None], float, bytes]] = []

    def tell(self, *frames: Model) -> None:
        self.send(*[frame.to_json() for frame in frames])

    def send(self, *texts: bytes) -> None:
        self.frames_sent += len(texts)
        self.socket.send(*texts)

    def close(self, code: int, reason: str) -> None:
        if not self._closed:
            self._closed = True
            log.warning("closing a connection of %s: %s", self.caller.name, reason)
            self.socket.close(code, reason)

    def close_if_lapsed(self, revoked: set[str]) -> None:
        if lapsed := self.caller.lapsed(revoked):
            self.close(TOKEN_LAPSED, lapsed)

    def ack_when(self, written: asyncio.Future[None], ack: Model) -> None:
        """The socket is not read while too many reports are on their way."""
        self._unacked.append((written, time.monotonic(), ack.to_json()))
        written.add_done_callback(self._settle)
        if len(self._unacked) == MAX_UNACKED:
            self.socket.pause()

    def check(self, now: int, revoked: set[str]) -> None:
        """Called every few seconds for every connection, so it must do next to nothing for an idle one."""
        self.socket.keep_alive()
        if self._expires is not None and self._expires <= now:
            self.close_if_lapsed(revoked)
        if self._unacked and time.monotonic() - self._unacked[0][1] > WRITE_TIMEOUT_S:
            self._write_failed()

    def _write_failed(self) -> None:
        """The connector keeps what has no ack, and sends it again on its next connection."""
        metrics.WRITE_FAILURES.inc()
        self.close(WRITE_FAILED, "Kafka did not take a report.")

    def _settle(self, written: asyncio.Future[None]) -> None:
        was_full, acks = len(self._unacked) >= MAX_UNACKED, []
        while self._unacked and self._unacked[0][0].done() and not _failed(self._unacked[0][0]):
            acks.append(self._unacked.pop(0)[2])
        if acks:
            self.send(*acks)
        if _failed(written):
            self._write_failed()
        if was_full and acks:
            self.socket.resume()


def _failed(written: asyncio.Future[None]) -> bool:
    return written.cancelled() or written.exception() is not None

"""One WebSocket, which uvicorn hands over as soon as a request asks for an upgrade.

Served as an ASGI route, each connection would hold three tasks, their queues and its whole request for as long as it
lasts. Here it is a few small objects, and a frame is handled in the very call that reads it. The library `websockets`
does the protocol.
"""

import asyncio
import json
from collections.abc import Callable
from typing import Any, Protocol, cast

from fastapi import HTTPException
from uvicorn.server import ServerState
from websockets import protocol
from websockets.frames import DATA_OPCODES, Frame, Opcode
from websockets.http11 import Request
from websockets.server import ServerProtocol

from goalguard.gateway.limits import MAX_UNREAD_BYTES
from goalguard_schemas.wire import MAX_FRAME_BYTES, PROTOCOL

CLOSE_S = 5  # how long a peer has to answer a close
# Counted in calls of `keep_alive`. Proxies commonly close a connection that has been silent for a minute.
PING_AFTER = 5
GIVE_UP_AFTER = 9

NO_PONG = 1011
STOPPING = 1012
TOO_SLOW = 1013


class Receiver(Protocol):
    def opened(self) -> None: ...

    def receive(self, message: bytes, *, is_text: bool) -> None: ...

    def closed(self) -> None: ...


class WebSocket(asyncio.Protocol):
    def __init__(self, admit: Callable[["WebSocket", Request], Receiver], server_state: ServerState, **_: Any) -> None:
        """`admit` refuses a request by raising `HTTPException`."""
        self._admit = admit
        self._servers_connections: set[Any] = server_state.connections
        self._receiver: Receiver | None = None
        self._is_new = True
        self._frames = protocol.Protocol(protocol.Side.SERVER, max_size=MAX_FRAME_BYTES)
        self._unread: list[Frame] = []  # the next one last
        self._message = b""
        self._is_text = True
        self._pauses = 0
        self._silence = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(MAX_UNREAD_BYTES)
        self._servers_connections.add(self)

    def data_received(self, data: bytes) -> None:
        if self._is_new:
            self._is_new = False
            self._shake_hands(data)
            return
        self._silence = 0
        self._frames.receive_data(data)
        self._unread[:0] = reversed(cast(list[Frame], self._frames.events_received()))
        self._deliver()
        self._flush()

    def connection_lost(self, _: Exception | None) -> None:
        self._servers_connections.discard(self)
        self._frames.parser.close()  # it refers to its owner, which only a full collection would then free
        self._end()

    def pause_writing(self) -> None:
        self.close(TOO_SLOW, "The connector does not read its frames.")

    def shutdown(self) -> None:
        """uvicorn calls this when the gateway stops."""
        self.close(STOPPING, "")
        self._transport.close()

    def send(self, *texts: bytes) -> None:
        if self._is_open:
            for text in texts:
                self._frames.send_text(text)
            self._flush()

    def close(self, code: int, reason: str) -> None:
        if self._is_open:
            self._frames.send_close(code, reason)
            self._end()
            self._flush()
            asyncio.get_running_loop().call_later(CLOSE_S, self._transport.abort)

    def pause(self) -> None:
        """Delivers and reads nothing more until each `pause` has had its `resume`."""
        self._pauses += 1
        if not self._transport.is_closing():
            self._transport.pause_reading()

    def resume(self) -> None:
        self._pauses -= 1
        self._deliver()
        if not self._pauses and not self._transport.is_closing():
            self._transport.resume_reading()

    def keep_alive(self) -> None:
        """A host that has lost its network or gone to sleep never says so. One that sends anything needs no ping."""
        self._silence += 1
        if self._silence == PING_AFTER and self._is_open:
            self._frames.send_ping(b"")
            self._flush()
        elif self._silence >= GIVE_UP_AFTER:
            self.close(NO_PONG, "The connector did not answer a ping.")

    @property
    def _is_open(self) -> bool:
        return self._frames.state is protocol.State.OPEN and not self._transport.is_closing()

    def _shake_hands(self, head: bytes) -> None:
        """uvicorn has read the whole head of the request, and passes it on in one piece."""
        handshake = ServerProtocol(select_subprotocol=lambda *_: cast(Any, PROTOCOL))
        handshake.receive_data(head)
        response = None
        for request in cast(list[Request], handshake.events_received()):
            response = handshake.accept(request)
            try:
                if response.status_code == 101:
                    self._receiver = self._admit(self, request)
            except HTTPException as error:
                response = handshake.reject(error.status_code, json.dumps({"detail": error.detail}))
                del response.headers["Content-Type"]
                response.headers.update({"Content-Type": "application/json", **(error.headers or {})})
        response = response or handshake.reject(400, "This is not a valid request for a WebSocket.\n")
        handshake.parser.close()
        self._transport.write(response.serialize())
        if self._receiver:
            self._receiver.opened()
        else:
            self._transport.close()

    def _deliver(self) -> None:
        while self._unread and self._receiver and not self._pauses:
            frame = self._unread.pop()
            if frame.opcode not in DATA_OPCODES:
                continue
            if frame.opcode is not Opcode.CONT:
                self._is_text = frame.opcode is Opcode.TEXT
            self._message += frame.data  # a proxy may split a message into several frames
            if frame.fin:
                message, self._message = self._message, b""
                self._receiver.receive(message, is_text=self._is_text)
        if not self._receiver:
            self._unread.clear()

    def _flush(self) -> None:
        chunks = self._frames.data_to_send()
        if not chunks or self._transport.is_closing():
            return
        self._transport.write(b"".join(chunks))
        if chunks[-1] == protocol.SEND_EOF:
            self._end()
            self._transport.close()
            # The close waits for unsent frames, which a dead peer would never take.
            if self._transport.get_write_buffer_size():
                asyncio.get_running_loop().call_later(CLOSE_S, self._transport.abort)

    def _end(self) -> None:
        """The receiver hears of it in a later turn, as it may be in the middle of the send that ended the socket."""
        if self._receiver:
            asyncio.get_running_loop().call_soon(self._receiver.closed)
            self._receiver = None

"""The bounds on one connection that a healthy broker and a reading connector never reach, on a real socket."""

import asyncio
import gc
import weakref
from functools import partial

import pytest
import uvicorn
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from goalguard.auth import Caller
from goalguard.gateway import limits
from goalguard.gateway.sockets import websocket
from goalguard.gateway.sockets.link import WRITE_FAILED, Link
from goalguard_schemas.wire import PROTOCOL, Ack


class Receiver:
    """Takes each message for a report, whose write to Kafka the test then ends."""

    def __init__(self):
        self.messages, self.writes, self.is_closed = [], [], False

    def admit(self, socket, _):
        self.link = Link(socket, Caller(role="instance", name="laptop"), briefer=None)
        return self

    def opened(self):
        pass

    def receive(self, message, *, is_text):
        self.messages.append((message, is_text))
        self.writes.append(asyncio.Future())
        self.link.ack_when(self.writes[-1], Ack(meter="m", seq=len(self.writes)))

    def closed(self):
        self.is_closed = True


@pytest.fixture
async def ends():
    receiver = Receiver()
    factory = partial(websocket.WebSocket, receiver.admit, uvicorn.server.ServerState())
    async with await asyncio.get_running_loop().create_server(factory, "127.0.0.1", 0) as server:
        url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        client = await connect(url, subprotocols=[PROTOCOL], proxy=None, ping_interval=None)
        yield client, receiver
        client.transport.abort()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def test_a_message_in_several_frames_arrives_whole(ends):
    client, receiver = ends
    await client.send(["one ", "", "message"])
    await client.send(b"bytes")
    await until(lambda: len(receiver.messages) == 2)
    assert receiver.messages == [(b"one message", True), (b"bytes", False)]


async def test_a_connector_that_does_not_read_is_closed(ends):
    client, receiver = ends
    client.transport.pause_reading()
    for _ in range(8 * limits.MAX_UNREAD_BYTES // 50_000):
        receiver.link.send(b" " * 50_000)
    await until(lambda: receiver.is_closed)
    client.transport.resume_reading()
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            await client.recv()
    assert closed.value.rcvd.code == websocket.TOO_SLOW


async def test_no_report_is_acked_after_one_that_was_lost(ends):
    client, receiver = ends
    for _ in range(3):
        await client.send("{}")
    await until(lambda: len(receiver.writes) == 3)
    receiver.writes[2].set_result(None)
    receiver.writes[0].set_result(None)
    receiver.writes[1].set_exception(OSError())
    assert Ack.model_validate_json(await client.recv()).seq == 1
    with pytest.raises(ConnectionClosed) as closed:
        await client.recv()
    assert closed.value.rcvd.code == WRITE_FAILED


async def test_the_sender_waits_while_too_many_reports_are_on_their_way(ends):
    client, receiver = ends
    for _ in range(limits.MAX_UNACKED + 2):
        await client.send("{}")
    await until(lambda: len(receiver.writes) >= limits.MAX_UNACKED)
    receiver.writes[0].set_result(None)
    await client.recv()
    await until(lambda: len(receiver.writes) > limits.MAX_UNACKED)
    assert len(receiver.writes) == limits.MAX_UNACKED + 1


async def test_a_host_stays_while_it_answers_pings_and_is_closed_once_it_is_silent(ends):
    client, receiver = ends
    socket = receiver.link.socket
    for _ in range(3):
        for _ in range(websocket.PING_AFTER):
            socket.keep_alive()
        await until(lambda: socket._silence == 0)
    assert not receiver.is_closed
    client.transport.pause_reading()
    for _ in range(websocket.GIVE_UP_AFTER):
        socket.keep_alive()
    await until(lambda: receiver.is_closed)


async def test_a_closed_connection_is_freed_without_the_cycle_collector(ends):
    client, receiver = ends
    parts = [weakref.ref(receiver.link.socket), weakref.ref(receiver.link.socket._frames)]
    gc.disable()
    try:
        del receiver.link
        await client.close()
        await until(lambda: not any(part() for part in parts))
    finally:
        gc.enable()

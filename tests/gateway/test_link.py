"""The bounds on one connection that a healthy broker and a reading connector never reach."""

import asyncio

from goalguard.auth import Caller
from goalguard.gateway import limits
from goalguard.gateway.sockets.link import TOO_SLOW, WRITE_FAILED, Link
from goalguard_schemas.wire import Ack

CALLER = Caller(role="instance", name="laptop")


class Socket(list):
    async def send_text(self, text):
        self.append(Ack.model_validate_json(text).seq)


async def test_a_connector_that_does_not_read_is_closed():
    link = Link(Socket(), CALLER, briefer=None)
    for _ in range(limits.MAX_QUEUED_FRAMES):
        link.send("{}")
    assert not link.closing.done()
    link.send("{}")
    assert link.closing.result()[0] == TOO_SLOW


async def test_no_report_is_acked_after_one_that_was_lost():
    link = Link(socket := Socket(), CALLER, briefer=None)
    writes = [asyncio.Future() for _ in range(3)]
    for seq, write in enumerate(writes, 1):
        await link.ack_when(write, Ack(meter="m", seq=seq))
    writes[2].set_result(None)
    writes[0].set_result(None)
    writes[1].set_exception(OSError())
    assert (await link.closing)[0] == WRITE_FAILED
    pump = asyncio.create_task(link.pump())
    await asyncio.sleep(0)
    pump.cancel()
    assert socket == [1]


async def test_the_sender_waits_while_too_many_reports_are_on_their_way():
    link = Link(Socket(), CALLER, briefer=None)
    writes = [asyncio.Future() for _ in range(limits.MAX_UNACKED)]
    for write in writes[:-1]:
        await link.ack_when(write, Ack(meter="m", seq=1))
    last = asyncio.create_task(link.ack_when(writes[-1], Ack(meter="m", seq=1)))
    await asyncio.sleep(0)
    assert not last.done()
    writes[0].set_result(None)
    await last

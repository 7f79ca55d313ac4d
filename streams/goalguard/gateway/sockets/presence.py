"""Writes who is connected to this gateway to the instances topic, and reads that topic into the roster."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Coroutine

from goalguard.clock import TOLERANCE_MS, now_ms
from goalguard.gateway import metrics
from goalguard.gateway.kafka.tail import Tail
from goalguard.gateway.kafka.writer import Writer
from goalguard.gateway.sockets.instance import Instance
from goalguard.gateway.sockets.link import Link
from goalguard.views.roster import Roster
from goalguard.views.slices import slices
from goalguard_schemas.base import PROBE
from goalguard_schemas.fleet import GATEWAY_HEARTBEAT_MS, GATEWAY_SILENT_MS, Presence
from goalguard_schemas.topics import DAY_MS

log = logging.getLogger(__name__)

BATCH_S = 0.02  # between writes, so that a host's hello and its first confirmation often make one record
RETRY_S = 1


class Announcer:
    def __init__(self, writer: Writer, gateway: str) -> None:
        self._writer = writer
        self._gateway = gateway
        self._run = secrets.token_hex(6)
        self._unwritten: dict[str, tuple[Link, Instance]] = {}
        self._changed = asyncio.Event()

    def changed(self, link: Link, instance: Instance) -> None:
        """`link` has said hello, left, confirmed a version or named a new repository."""
        if link.hello:
            self._unwritten[link.caller.name] = link, instance
            self._changed.set()

    async def write_changes(self) -> None:
        while True:
            await self._changed.wait()
            await asyncio.sleep(BATCH_S if await self.flush() else RETRY_S)

    async def send_heartbeats(self, announce_all: Callable[[], Coroutine[None, None, None]]) -> None:
        """Also announces every host again if readers may have taken this gateway for dead, and once a day anyway."""
        name = PROBE + self._gateway
        last_at = announced_at = now_ms()
        while True:
            at = now_ms()
            heartbeat = self._record(name, at=at, labels={}, connections=1, synced=0, hello=None)
            if await _written({self._writer.presence(heartbeat)}):
                if now_ms() - last_at > GATEWAY_SILENT_MS - 2 * TOLERANCE_MS or at - announced_at > DAY_MS:
                    announced_at = at
                    await announce_all()
                last_at = at
            await asyncio.sleep(GATEWAY_HEARTBEAT_MS / 1000)

    async def flush(self) -> bool:
        self._changed.clear()
        batch, writes = self._unwritten.copy(), set[asyncio.Future[None]]()
        async for some in slices(batch.values()):
            writes.update(self._writer.presence(self._presence(*each)) for each in some)
        if not await _written(writes):
            self._changed.set()
            return False
        self._unwritten = {name: each for name, each in self._unwritten.items() if batch.get(name) is not each}
        return True

    def _presence(self, link: Link, instance: Instance) -> Presence:
        greeted = [each for each in instance.links if each.hello]
        # One unsupported harness among an instance's processes is the one to show.
        shown = max(reversed(greeted), key=lambda each: bool(each.hello and each.hello.unsupported), default=link)
        return self._record(
            link.caller.name,
            labels=shown.caller.labels,
            at=now_ms(),
            connections=len(greeted),
            synced=min((each.synced for each in greeted), default=link.synced),
            hello=shown.hello,
            repos=instance.repos,
        )

    def _record(self, instance: str, **fields: object) -> Presence:
        return Presence.model_validate(
            {"key": f"{instance}/{self._gateway}", "instance": instance, "run": self._run, **fields}
        )


async def fill_roster(roster: Roster, instances: Tail) -> None:
    """Of the past, only the last record of each key is parsed, whether or not Kafka has compacted the others."""
    last: dict[bytes, bytes] = {}
    async for key, value in instances.past():
        last.pop(key, None)  # so that the keys stay in the order of their last records
        last[key] = value
    await roster.load(last.values())
    del last
    while True:
        await roster.take([value for _, value in await instances.read()])


async def _written(writes: set[asyncio.Future[None]]) -> bool:
    errors = [error for error in await asyncio.gather(*map(asyncio.shield, writes), return_exceptions=True) if error]
    if errors:
        metrics.WRITE_FAILURES.inc()
        log.warning("Kafka did not take the records of who is connected: %r", errors[0])
    return not errors

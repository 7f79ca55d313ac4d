"""Writes who is connected to this gateway to the instances topic."""

import asyncio
from contextlib import suppress

from goalguard.clock import now_ms
from goalguard.gateway.kafka.writer import NotWritten, Writer
from goalguard.gateway.sockets.link import Link
from goalguard_schemas.fleet import PRESENCE_MS, Presence
from goalguard_schemas.topics import INSTANCES

RETRY_S = 1


class Announcer:
    """Holds one record for each connected instance, and for each one whose leaving is yet to be written."""

    def __init__(self, writer: Writer, gateway: str) -> None:
        self._writer = writer
        self._gateway = gateway
        self._latest: dict[str, Presence] = {}
        self._unwritten: set[str] = set()
        self._changed = asyncio.Event()

    def changed(self, link: Link, links: list[Link]) -> None:
        """`link` has joined, left or confirmed a version, and `links` are all that its instance now has."""
        greeted = [each for each in links if each.hello]
        # One unsupported harness among an instance's processes is the one to show.
        shown = max(reversed(greeted), key=lambda each: bool(each.hello and each.hello.unsupported), default=link)
        if shown.hello is None:
            return
        name = link.caller.name
        self._latest[name] = Presence(
            key=f"{name}/{self._gateway}",
            instance=name,
            labels=shown.caller.labels,
            at=now_ms(),
            connections=len(greeted),
            synced=min((each.synced for each in greeted), default=link.synced),
            hello=shown.hello,
        )
        self._unwritten.add(name)
        self._changed.set()

    async def write_changes(self) -> None:
        while True:
            await self._changed.wait()
            if not await self.flush():
                await asyncio.sleep(RETRY_S)

    async def repeat(self) -> None:
        while True:
            await asyncio.sleep(PRESENCE_MS / 1000)
            for name, presence in self._latest.items():
                if presence.connections:
                    self._latest[name] = presence.model_copy(update={"at": now_ms()})
                    self._unwritten.add(name)
                    self._changed.set()

    async def flush(self) -> bool:
        self._changed.clear()
        await asyncio.gather(*(self._write(self._latest[name]) for name in self._unwritten))
        if failed := bool(self._unwritten) and not self._changed.is_set():
            self._changed.set()
        return not failed

    async def _write(self, presence: Presence) -> None:
        with suppress(NotWritten):
            await self._writer.write(INSTANCES, presence.key, presence)
            if self._latest.get(presence.instance) is presence:
                self._unwritten.discard(presence.instance)
                if not presence.connections:
                    del self._latest[presence.instance]

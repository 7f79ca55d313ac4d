"""Writes operator actions to the control topic, and reads them back."""

import asyncio
import logging
import secrets
from collections.abc import Iterator
from typing import TypeVar

from aiokafka.errors import KafkaError

from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.gateway.kafka.writer import NotWritten, Writer
from goalguard.gateway.limits import WRITE_TIMEOUT_S
from goalguard.kafka.control_feed import ControlFeed
from goalguard.views.progress import Freshness
from goalguard_schemas.control import Entry, PolicyApplied
from goalguard_schemas.topics import CONTROL

log = logging.getLogger(__name__)

REFRESH_S = 3

E = TypeVar("E", bound=Entry)


class Conflict(UserError):
    status = 409


def new_id(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(5)}"


class ControlLog:
    def __init__(self, feed: ControlFeed, writer: Writer) -> None:
        self._feed = feed
        self._writer = writer
        self._current_at = now_ms()  # when the history was last known to be whole

    async def catch_up(self) -> None:
        """Another gateway may have just written what the caller is about to name."""
        try:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                await self._feed.reach(await self._feed.end())
        except (KafkaError, TimeoutError):
            raise NotWritten("Kafka does not answer, so nothing was changed. Run `goalguard doctor`.") from None

    async def refresh(self) -> Freshness | None:
        """Before a read, which should still be answered while Kafka is down. Says so if the history may be behind."""
        try:
            await asyncio.wait_for(self.catch_up(), REFRESH_S)
        except (NotWritten, TimeoutError):
            message = "Kafka does not answer, so what was done through another gateway may be missing."
            return Freshness(state="stale", now=now_ms(), as_of=self._current_at, message=message)
        self._current_at = now_ms()
        return None

    def all(self, kind: type[E]) -> Iterator[E]:
        """Newest first."""
        return reversed(self._feed.history.all(kind))

    async def append(self, entry: E, *, may_differ: tuple[str, ...] = ()) -> E:
        """Returns the entry that has this id: this one, or an earlier one that asked for the same thing."""
        entries = self._feed.history.entries
        if isinstance(entry, PolicyApplied) and not entries:
            entry.first = True
        if entry.id not in entries:
            # A key of its own, or compaction would let a repeated id replace the entry that counts.
            offset = await self._writer.write(CONTROL, f"{entry.id}/{secrets.token_hex(4)}", entry)
            log.info("recorded an action", extra={"action": entry.type, "id": entry.id, "who": entry.who})
            try:
                await asyncio.wait_for(self._feed.reach(offset + 1), WRITE_TIMEOUT_S)
            except TimeoutError:
                raise NotWritten(f"{entry.id} was written, but not read back. See `goalguard audit`.") from None
        recorded = self._feed.history.find(entry.id, type(entry))
        ignored = {"who", "at", "reason", "first", *may_differ}
        if recorded is None or recorded.model_dump(exclude=ignored) != entry.model_dump(exclude=ignored):
            raise Conflict(f"The id {entry.id} already belongs to a different action. Choose another.")
        return recorded

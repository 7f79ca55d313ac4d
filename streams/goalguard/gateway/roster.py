"""Who is connected to any gateway, read from Kafka, so that a halt is previewed and confirmed without Redis."""

import asyncio
import logging
from dataclasses import dataclass

from pydantic import ValidationError

from goalguard.clock import now_ms
from goalguard.gateway.tail import Tail
from goalguard_schemas.fleet import PRESENCE_MS, Presence
from goalguard_schemas.topics import DAY_MS

log = logging.getLogger(__name__)

REMEMBER_MS = DAY_MS
MAX_REMEMBERED = 200_000
_SILENT_MS = 2 * PRESENCE_MS + 5_000  # a gateway that was killed wrote no farewell


@dataclass(frozen=True, slots=True)
class Member:
    instance: str
    labels: dict[str, str]
    online: bool
    synced: int
    seen: int


class Roster:
    def __init__(self) -> None:
        self._records: dict[str, Presence] = {}  # by key, oldest first
        self.loaded = asyncio.Event()

    async def follow(self, instances: Tail) -> None:
        await instances.catch_up(self._note)
        self.loaded.set()
        await instances.follow(self._note)

    def _note(self, key: bytes, value: bytes) -> None:
        try:
            presence = Presence.model_validate_json(value)
        except ValidationError:
            log.warning("the presence record %r cannot be read, and is skipped", key)
            return
        self._records.pop(presence.key, None)
        self._records[presence.key] = presence
        oldest = next(iter(self._records.values()))
        if len(self._records) > MAX_REMEMBERED or oldest.at < presence.at - REMEMBER_MS:
            del self._records[oldest.key]

    def members(self) -> dict[str, Member]:
        """Every instance seen within `REMEMBER_MS`, by id."""
        now = now_ms()
        members: dict[str, Member] = {}
        for record in self._records.values():
            other = members.get(record.instance)
            online = record.connections > 0 and record.at > now - _SILENT_MS
            if record.at < now - REMEMBER_MS or (other and other.online and not online):
                continue
            synced = min(other.synced, record.synced) if other and other.online else record.synced
            members[record.instance] = Member(record.instance, record.labels, online, synced, record.at)
        return members

"""Who is connected to any gateway, read from Kafka, so that a halt is previewed and confirmed without Redis."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import ValidationError

from goalguard.clock import now_ms
from goalguard.control import matches
from goalguard.gateway.kafka.tail import Tail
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

    def matches(self, match: Mapping[str, str]) -> bool:
        return matches(match, self.instance, self.labels)


class Roster:
    def __init__(self) -> None:
        self._records: dict[str, Presence] = {}  # by key, oldest first
        # By instance, oldest first. They outlast the records, since they say whose a grant or an audit entry is.
        self._labels: OrderedDict[str, dict[str, str]] = OrderedDict()
        self._loaded = asyncio.Event()

    async def follow(self, instances: Tail) -> None:
        await instances.catch_up(self._note)
        self._loaded.set()
        await instances.follow(self._note)

    def _note(self, key: bytes, value: bytes) -> None:
        try:
            presence = Presence.model_validate_json(value)
        except ValidationError:
            log.warning("the presence record %r cannot be read, and is skipped", key)
            return
        self._labels[presence.instance] = presence.labels
        self._labels.move_to_end(presence.instance)
        if len(self._labels) > MAX_REMEMBERED:
            self._labels.popitem(last=False)
        if presence.at < now_ms() - REMEMBER_MS:
            return
        self._records.pop(presence.key, None)
        self._records[presence.key] = presence
        oldest = next(iter(self._records.values()))
        if len(self._records) > MAX_REMEMBERED or oldest.at < presence.at - REMEMBER_MS:
            del self._records[oldest.key]

    async def members(self, match: Mapping[str, str]) -> list[Member]:
        """The matching instances that were connected within `REMEMBER_MS`, by id."""
        await self._loaded.wait()
        now = now_ms()
        members: dict[str, Member] = {}
        for record in self._records.values():
            if record.at < now - REMEMBER_MS or not matches(match, record.instance, record.labels):
                continue
            other = members.get(record.instance)
            online = record.connections > 0 and record.at > now - _SILENT_MS
            if other and other.online and not online:
                continue
            synced = min(other.synced, record.synced) if other and other.online else record.synced
            members[record.instance] = Member(record.instance, record.labels, online, synced)
        return [members[name] for name in sorted(members)]

    async def remembered(self) -> Mapping[str, dict[str, str]]:
        """The labels of every instance that is remembered, by its id."""
        await self._loaded.wait()
        return self._labels

    def labels(self, instance: str) -> dict[str, str]:
        """As last seen, for at least as long as the topic keeps them; none for an instance that is not remembered."""
        return self._labels.get(instance, {})

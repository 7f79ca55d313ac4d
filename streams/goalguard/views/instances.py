"""Which instances are connected, and whether their connectors can be relied on."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from importlib.metadata import version
from typing import Any, Literal, get_args

from goalguard.auth import instance_handle
from goalguard.clock import now_ms
from goalguard.control import History
from goalguard.views import search
from goalguard.views.records import Record, parsed
from goalguard.views.store import SCAN_ROWS, Store
from goalguard_schemas.base import PROBE, Model
from goalguard_schemas.control import TokenIssued
from goalguard_schemas.fleet import PRESENCE_MS, Presence
from goalguard_schemas.topics import DAY_MS, INSTANCES

MAX_PRESENCES = 10_000
KEEP_MS = (INSTANCES.retention_days or 0) * DAY_MS
QUIET_MS = 2 * PRESENCE_MS + 5_000  # a gateway that dies says goodbye for nobody
InstanceState = Literal["unsupported", "outdated", "quiet", "online"]
InstanceSort = Literal["name", "heard"]
STATES: tuple[InstanceState, ...] = get_args(InstanceState)

_OUR_VERSION = version("goalguard")
# A console asks every second, and a record changes twice a minute.
_presence = lru_cache(maxsize=MAX_PRESENCES)(Presence.model_validate_json)


class InstanceRow(Model):
    instance: str
    labels: dict[str, str]
    state: InstanceState
    online: bool
    seen: int | None = None
    connector: str | None = None
    harness: str | None = None
    note: str | None = None


async def write(store: Store, pipe: Any, records: Sequence[Record]) -> None:
    rows = {p.key: p for p in parsed(records, Presence.model_validate_json) if not p.instance.startswith(PROBE)}
    too_many = max(0, await store.redis.zcard(store.presence_order) + len(rows) - MAX_PRESENCES)
    too_old = await store.redis.zcount(store.presence_order, 0, now_ms() - KEEP_MS)
    if count := max(too_many, too_old):
        dropped = await store.redis.zrange(store.presence_order, 0, count - 1)
        pipe.hdel(store.presence, *dropped)
        pipe.zrem(store.presence_order, *dropped)
        pipe.zrem(store.connected, *dropped)
    if rows:
        pipe.hset(store.presence, mapping={key: presence.to_json() for key, presence in rows.items()})
        pipe.zadd(store.presence_order, {key: presence.at for key, presence in rows.items()})
        pipe.zrem(store.connected, *rows)
    if connected := {key: presence.at for key, presence in rows.items() if presence.connections}:
        pipe.zadd(store.connected, connected)


async def read(store: Store, history: History, as_of: int) -> list[InstanceRow]:
    """Those that need attention come first."""
    by_instance = defaultdict[str, list[Presence]](list)
    async for stored in store.scan(store.presence):
        for presence in map(_presence, stored.values()):
            by_instance[presence.instance].append(presence)
    rows = {row.instance: row for row in _enrolled(history, as_of)}
    for count, (instance, presences) in enumerate(by_instance.items(), 1):
        rows[instance] = _row(presences, as_of)
        if count % SCAN_ROWS == 0:
            await asyncio.sleep(0)  # gates are answered on this loop
    return sorted(rows.values(), key=lambda r: (STATES.index(r.state), 0 if r.online else -(r.seen or 0), r.instance))


async def online(store: Store, as_of: int) -> set[str]:
    return {key.partition("/")[0] for key in await store.redis.zrangebyscore(store.connected, as_of - QUIET_MS, "+inf")}


def found_by(rows: Iterable[InstanceRow], text: str) -> list[InstanceRow]:
    words = search.words(text)
    if not words:
        return list(rows)
    texts = ((r, search.text_of(r.instance, r.labels, r.state, r.harness, r.connector, r.note)) for r in rows)
    return [row for row, shown in texts if all(word in shown for word in words)]


def in_order(rows: list[InstanceRow], sort: InstanceSort | None) -> list[InstanceRow]:
    if sort == "name":
        return sorted(rows, key=lambda row: row.instance.casefold())
    if sort == "heard":
        return sorted(rows, key=lambda row: (not row.online, 0 if row.online else -(row.seen or 0)))
    return rows


def counts(rows: Iterable[InstanceRow]) -> dict[str, int]:
    states = [row.state for row in rows]
    return {state: states.count(state) for state in STATES}


def _row(presences: list[Presence], as_of: int) -> InstanceRow:
    greeted = [(p, p.hello) for p in presences if p.hello]
    if not greeted:
        return _never_connected(presences[0].instance, presences[0].labels)
    connected = [(p, hello) for p, hello in greeted if p.connections and p.at > as_of - QUIET_MS]
    unsupported = [(p, hello) for p, hello in connected if hello.unsupported]
    latest, hello = max(unsupported or connected or greeted, key=lambda pair: pair[0].at)
    state: InstanceState = "online" if connected else "quiet"
    note = None
    # An unsupported harness stays listed as one while it is away: its last goals were not vouched for.
    if hello.unsupported:
        state, note = "unsupported", f"Its harness failed the check {hello.unsupported}, so limits may not hold."
    elif _release(hello.connector) < _release(_OUR_VERSION):
        state, note = "outdated" if connected else "quiet", "Its connector is old. Run `goalguard connect` there."
    elif hello.untested:
        note = "This version of the harness is untested, and passes every check."
    return InstanceRow(
        instance=latest.instance,
        labels=latest.labels,
        state=state,
        online=bool(connected),
        seen=max(p.at for p, _ in greeted),
        connector=hello.connector,
        harness=hello.harness,
        note=note,
    )


def _enrolled(history: History, as_of: int) -> Iterator[InstanceRow]:
    for _, entry in history.entries.values():
        if isinstance(entry, TokenIssued) and entry.role == "instance" and entry.at > as_of - KEEP_MS:
            revoked = entry.token in history.revoked or instance_handle(entry.name) in history.revoked
            if not revoked and (entry.expires is None or entry.expires > as_of):
                yield _never_connected(entry.name, entry.labels)


def _never_connected(instance: str, labels: dict[str, str]) -> InstanceRow:
    note = "Enrolled, and never connected."
    return InstanceRow(instance=instance, labels=labels, state="quiet", online=False, note=note)


@lru_cache
def _release(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", text)[:3])

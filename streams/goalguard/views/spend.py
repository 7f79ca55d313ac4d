"""Spend, added up as it arrives, so that a query reads few rows however many sessions there were.

The spend topic says what a session has spent on a model within an hour. Each record is compared with the largest one
before it, and what it adds goes into several tables. They hold the same money at different lengths of time and levels
of detail: a month's report by team reads thirty days of sums by label set, and a report of the last 15 minutes by
session reads fifteen minutes of sessions. The latest additions are also kept one by one, for the present rate.
And they go into totals that never expire, which Prometheus reads as counters.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from operator import add, sub
from typing import Any, NamedTuple, TypeVar

from goalguard.clock import now_ms
from goalguard.control import UNLABELLED, label, matches
from goalguard.ledger.windows import DAY, HOUR, MINUTE
from goalguard.views.records import Record, parsed
from goalguard.views.slices import slices
from goalguard.views.store import SCAN_ROWS, Store
from goalguard_schemas.amounts import Amount
from goalguard_schemas.base import PROBE
from goalguard_schemas.ledger import Spend
from goalguard_schemas.topics import DAY_MS, SPEND

K = TypeVar("K")

KEEP_MS = {DAY: (SPEND.retention_days or 0) * DAY_MS, MINUTE: SPEND.whole_days * DAY}
KEEP_MS[HOUR] = KEEP_MS[DAY]
LATEST_KEEP_MS = 5 * MINUTE
FETCH_ROWS = 4_000  # so many come from Redis in about the time that it takes to add up `SCAN_ROWS` of them

_encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


class Detail(IntEnum):
    """What a table tells apart, beside models. Each level can answer for those below it."""

    LABELS = 0
    INSTANCE = 1
    SESSION = 2

    @staticmethod
    def for_labels(names: Iterable[str]) -> "Detail":
        return Detail.INSTANCE if "instance" in names else Detail.LABELS


# For each length of time, the levels of detail that are kept, least first.
TABLES = {
    DAY: (Detail.LABELS, Detail.INSTANCE),
    HOUR: (Detail.LABELS, Detail.SESSION),
    MINUTE: (Detail.LABELS, Detail.SESSION),
}


class Bucket(NamedTuple):
    """One hash of a table. Its values are charges."""

    detail: Detail
    length: int
    start: int

    def key(self, store: Store) -> str:
        return store.key("spend", int(self.detail), self.length, self.start)


class Charge(NamedTuple):
    """Spend as it is stored: there may be millions."""

    session: str  # as much of the session's key as the table's detail keeps
    labels: dict[str, str]
    model: str
    tokens: list[int]
    picos: int
    estimated: bool
    calls: int = 0
    goal: str | None = None  # only where the table tells sessions apart

    @property
    def instance(self) -> str:
        return self.session.partition("/")[0]

    @property
    def amount(self) -> Amount:
        return Amount(sum(self.tokens), self.picos)

    def carries(self, labels: Mapping[str, str]) -> bool:
        return not labels or matches(labels, self.instance, self.labels)

    def value_of(self, name: str) -> str:
        return label(name, self.instance, self.labels) or UNLABELLED

    def plus(self, other: "Charge") -> "Charge":
        tokens = list(map(add, self.tokens, other.tokens))
        return self._replace(tokens=tokens, picos=self.picos + other.picos, calls=self.calls + other.calls)

    def minus(self, other: "Charge") -> "Charge":
        tokens = list(map(sub, self.tokens, other.tokens))
        return self._replace(tokens=tokens, picos=self.picos - other.picos, calls=self.calls - other.calls)


Cells = dict[Bucket, dict[str, Charge]]


async def write(store: Store, pipe: Any, records: Sequence[Record]) -> None:
    now = now_ms()
    spends = [
        spend
        for spend in parsed(records, Spend.model_validate_json)
        if not spend.instance.startswith(PROBE) and spend.hour > now - KEEP_MS[HOUR]
    ]
    additions = await _additions(store, spends)
    if not additions:
        return
    added: Cells = defaultdict(dict)
    for spend, more in additions:
        for bucket, field, charge in _cells(spend, more, now):
            add_to(added[bucket], field, charge)
    for bucket, stored in (await _stored(store, added)).items():
        for field, charge in stored.items():
            add_to(added[bucket], field, charge)
        pipe.hset(bucket.key(store), mapping={field: _encode(charge) for field, charge in added[bucket].items()})
        pipe.pexpireat(bucket.key(store), bucket.start + bucket.length + KEEP_MS[bucket.length])
    pipe.zadd(store.spend_written, {f"{bucket.length} {bucket.start}": now for bucket in added})
    pipe.zremrangebyscore(store.spend_written, 0, now - 8 * DAY)  # no series goes further back
    if estimated := [spend.hour for spend, _ in additions if spend.estimated]:
        pipe.zadd(store.spend_estimated, {"latest": max(estimated)}, gt=True)
    _keep_latest(store, pipe, additions, now)
    await _add_to_totals(store, pipe, [more for _, more in additions])


async def _additions(store: Store, spends: list[Spend]) -> list[tuple[Spend, Charge]]:
    """The records that are larger than any before of their key, each with what it adds."""
    keys = defaultdict[Bucket, set[str]](set)
    for spend in spends:
        keys[Bucket(Detail.SESSION, HOUR, spend.hour)].add(spend.key)
    largest = {key: charge for stored in (await _stored(store, keys)).values() for key, charge in stored.items()}
    additions = []
    for spend in spends:
        figures = list(spend.tokens), spend.picos, spend.estimated, spend.calls
        charge = Charge(spend.session, spend.labels, spend.model, *figures, spend.goal)
        more = charge.minus(largest[spend.key]) if spend.key in largest else charge
        if (sum(more.tokens), more.picos) > (0, 0):
            largest[spend.key] = charge
            additions.append((spend, more))
    return additions


def _cells(spend: Spend, more: Charge, now: int) -> Iterator[tuple[Bucket, str, Charge]]:
    """Where an addition goes in each table. A record from before spend had minutes counts for its hour's first."""
    at = spend.at or spend.hour
    kind = _encode([spend.labels, spend.model, spend.estimated])
    cells = {
        Detail.LABELS: (kind, more._replace(session="", goal=None)),
        Detail.INSTANCE: (spend.instance + kind, more._replace(session=spend.instance, goal=None)),
        Detail.SESSION: (spend.key, more),
    }
    for length, details in TABLES.items():
        if at > now - KEEP_MS[length] - length:
            for detail in details:
                yield Bucket(detail, length, at - at % length), *cells[detail]


def add_to(cells: dict[K, Charge], field: K, charge: Charge) -> None:
    cells[field] = cells[field].plus(charge) if field in cells else charge


async def _stored(store: Store, fields: Mapping[Bucket, Iterable[str]]) -> Cells:
    """For each bucket, those of its fields that exist."""
    pipe = store.redis.pipeline(transaction=False)
    for bucket, names in fields.items():
        pipe.hmget(bucket.key(store), list(names))
    return {
        bucket: {name: Charge(*json.loads(row)) for name, row in zip(names, rows, strict=True) if row}
        for (bucket, names), rows in zip(fields.items(), await pipe.execute(), strict=True)
    }


def _keep_latest(store: Store, pipe: Any, additions: list[tuple[Spend, Charge]], now: int) -> None:
    # The time and the record's total make each member unique.
    members = {
        _encode([more, spend.at, sum(spend.tokens)]): spend.at
        for spend, more in additions
        if spend.at and spend.at > now - LATEST_KEEP_MS
    }
    if members:
        pipe.zadd(store.spend_latest, members)
        pipe.zremrangebyscore(store.spend_latest, 0, now - LATEST_KEEP_MS)


async def _add_to_totals(store: Store, pipe: Any, additions: list[Charge]) -> None:
    """The tables cannot serve as counters: their sums fall whenever a day expires."""
    added: dict[str, Charge] = {}
    for more in additions:
        labels = {name: more.labels[name] for name in store.metric_labels if name in more.labels}
        add_to(added, _encode([labels, more.model]), more._replace(session="", labels=labels, goal=None))
    for field, row in zip(list(added), await store.redis.hmget(store.spend_total, list(added)), strict=True):
        if row:
            add_to(added, field, Charge(*json.loads(row)))
    pipe.hset(store.spend_total, mapping={field: _encode(charge) for field, charge in added.items()})


async def totals(store: Store) -> list[Charge]:
    return [charge async for rows in store.scan(store.spend_total) for charge in _parse(rows.values())]


async def latest(store: Store, since: int, until: int) -> AsyncIterator[Charge]:
    """Each session's spend after `since` and up to `until`, which must be within the last few minutes."""
    members = await store.redis.zrangebyscore(store.spend_latest, f"({since}", until)
    async for some in slices(members):
        for charge, _, _ in json.loads(f"[{','.join(some)}]"):
            yield Charge(*charge)


async def has_estimates(store: Store, since: int) -> bool:
    return (await store.redis.zscore(store.spend_estimated, "latest") or 0) > since - HOUR


def widen(since: int, until: int, now: int) -> tuple[int, int]:
    """The shortest period around this one for which there are sums. Minutes are kept for less long than hours."""

    def finest(at: int) -> int:
        return MINUTE if at - at % HOUR > now - KEEP_MS[MINUTE] else HOUR

    return since - since % finest(since), until + -until % finest(until)


def bucket_at(start: int, length: int, detail: Detail) -> Bucket:
    return Bucket(next(kept for kept in TABLES[length] if kept >= detail), length, start)


def cover(since: int, until: int, now: int, detail: Detail, longest: int = DAY) -> Iterator[Bucket]:
    """The fewest buckets that make up a period from `widen`."""
    lengths = [length for length, details in TABLES.items() if length <= longest and details[-1] >= detail]
    oldest = now - KEEP_MS[DAY]
    at = max(since, oldest - oldest % DAY)
    while at <= now and at < until:
        # Nothing is spent in the future, so a bucket may run on past a period that reaches the present.
        length = next(length for length in lengths if at % length == 0 and (at + length <= until or until > now))
        yield bucket_at(at, length, detail)
        at += length


async def charges(
    store: Store, buckets: Iterable[Bucket], within: Mapping[str, str]
) -> AsyncIterator[tuple[Bucket, list[Charge]]]:
    """Those of the buckets' charges that carry the labels, in slices between which other work can run."""
    # A row whose text lacks a label cannot carry it, and is not worth parsing.
    signs = [_encode({name: value})[1:-1] for name, value in within.items() if name != "instance"]
    parsed_rows = 0
    async for bucket, rows in _rows(store, list(buckets)):
        for sign in signs:
            rows = [row for row in rows if sign in row]
        for start in range(0, len(rows), SCAN_ROWS):
            some = _parse(rows[start : start + SCAN_ROWS])
            yield bucket, [charge for charge in some if charge.carries(within)]
            parsed_rows += len(some)
            if parsed_rows >= SCAN_ROWS:
                parsed_rows = 0
                await asyncio.sleep(0)  # gates are answered on this loop


async def _rows(store: Store, buckets: list[Bucket]) -> AsyncIterator[tuple[Bucket, list[str]]]:
    """Small buckets are fetched together, and a large one in parts."""
    small: list[Bucket] = []
    rows = 0
    async for bucket, size in _sizes(store, buckets):
        if size > FETCH_ROWS:
            async for part in store.scan(bucket.key(store)):
                yield bucket, list(part.values())
        elif size:
            small.append(bucket)
            rows += size
        if rows > FETCH_ROWS:
            for found in await _whole(store, small):
                yield found
            small, rows = [], 0
    for found in await _whole(store, small):
        yield found


async def _sizes(store: Store, buckets: list[Bucket]) -> AsyncIterator[tuple[Bucket, int]]:
    pipe = store.redis.pipeline(transaction=False)
    for start in range(0, len(buckets), SCAN_ROWS):
        some = buckets[start : start + SCAN_ROWS]
        for bucket in some:
            pipe.hlen(bucket.key(store))
        for pair in zip(some, await pipe.execute(), strict=True):
            yield pair


async def _whole(store: Store, buckets: list[Bucket]) -> list[tuple[Bucket, list[str]]]:
    pipe = store.redis.pipeline(transaction=False)
    for bucket in buckets:
        pipe.hvals(bucket.key(store))
    return list(zip(buckets, await pipe.execute(), strict=True))


def _parse(rows: Iterable[str]) -> list[Charge]:
    return [Charge(*row) for row in json.loads(f"[{','.join(rows)}]")]

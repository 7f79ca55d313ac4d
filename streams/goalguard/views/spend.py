"""Spend by session, model and hour."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple

from goalguard.clock import now_ms
from goalguard.control import matches
from goalguard.ledger.windows import HOUR
from goalguard.views.records import Record, parsed
from goalguard.views.store import Store
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.base import PROBE
from goalguard_schemas.ledger import Spend
from goalguard_schemas.topics import DAY_MS, SPEND

KEEP_MS = (SPEND.retention_days or 0) * DAY_MS
SPENDERS_KEEP_MS = 3 * HOUR
MAX_SPENDERS = 8


class Charge(NamedTuple):
    """A `Spend` as it is stored: there may be millions."""

    session: str
    labels: dict[str, str]
    model: str
    tokens: list[int]
    picos: int
    estimated: bool

    @property
    def instance(self) -> str:
        return self.session.partition("/")[0]

    @property
    def amount(self) -> Amount:
        return Amount(sum(self.tokens), self.picos)

    def carries(self, labels: Mapping[str, str]) -> bool:
        return not labels or matches(labels, self.instance, self.labels)


async def write(store: Store, pipe: Any, records: Sequence[Record]) -> None:
    now = now_ms()
    by_hour = defaultdict[int, list[Spend]](list)
    for spend in parsed(records, Spend.model_validate_json):
        if not spend.instance.startswith(PROBE) and spend.hour > now - KEEP_MS:
            by_hour[spend.hour].append(spend)
    for hour, spends in by_hour.items():
        growth = await _keep_largest(store, pipe, hour, spends)
        if growth and hour > now - SPENDERS_KEEP_MS:
            await _rank(store, pipe, hour, growth)
    pipe.zremrangebyscore(store.hours, 0, now - KEEP_MS)


async def _keep_largest(store: Store, pipe: Any, hour: int, spends: list[Spend]) -> dict[str, Amount]:
    """Returns how much each session's spend grew."""
    keys = list({spend.key for spend in spends})
    stored = await store.redis.hmget(store.key("spend", hour), keys)
    amounts = {key: Charge(*json.loads(row)).amount for key, row in zip(keys, stored, strict=True) if row}
    growth: dict[str, Amount] = {}
    rows: dict[str, dict[str, str]] = {"spend": {}, "estimated": {}}
    for spend in spends:
        charge = Charge(spend.session, spend.labels, spend.model, list(spend.tokens), spend.picos, spend.estimated)
        more = charge.amount - amounts.get(spend.key, NOTHING)
        if (more.tokens, more.picos) > (0, 0):
            amounts[spend.key] = charge.amount
            growth[spend.session] = growth.get(spend.session, NOTHING) + more
            rows["spend"][spend.key] = row = json.dumps(charge, separators=(",", ":"))
            if spend.estimated:
                rows["estimated"][spend.key] = row
    for kind, changed in rows.items():
        if changed:
            pipe.hset(store.key(kind, hour), mapping=changed)
            pipe.pexpireat(store.key(kind, hour), hour + KEEP_MS)
    pipe.zadd(store.hours, {hour: hour})
    return growth


async def _rank(store: Store, pipe: Any, hour: int, growth: dict[str, Amount]) -> None:
    exact, ranking = store.key("spenders", hour), store.key("spender-order", hour)
    stored = await store.redis.hmget(exact, list(growth))
    totals = {session: more + _amount(row) for (session, more), row in zip(growth.items(), stored, strict=True)}
    pipe.hset(exact, mapping={session: f"{total.tokens} {total.picos}" for session, total in totals.items()})
    pipe.zadd(ranking, {session: float(total.picos + total.tokens) for session, total in totals.items()})
    pipe.pexpireat(exact, hour + SPENDERS_KEEP_MS)
    pipe.pexpireat(ranking, hour + SPENDERS_KEEP_MS)


def _amount(row: str | None) -> Amount:
    return Amount(*map(int, row.split())) if row else NOTHING


def spenders_since(now: int) -> int:
    """This hour and the last, so that the list is not empty on the hour."""
    return now - now % HOUR - HOUR


async def top_spenders(store: Store, within: Mapping[str, str], since: int) -> dict[str, Amount]:
    """Of the sessions that are running or waiting."""
    hours, scratch = (since, since + HOUR), store.key("scratch")
    pipe = store.redis.pipeline()
    pipe.zunionstore(scratch, [store.key("spender-order", hour) for hour in hours])
    pipe.zrevrange(
        store.narrow(pipe, scratch, [store.session_heard, *store.label_sets(within)], scratch), 0, MAX_SPENDERS - 1
    )
    pipe.delete(scratch)
    if not (sessions := (await pipe.execute())[-2]):
        return {}
    for hour in hours:
        pipe.hmget(store.key("spenders", hour), sessions)
    rows = zip(sessions, *await pipe.execute(), strict=True)
    return {session: _amount(last) + _amount(this) for session, last, this in rows}


async def charges(store: Store, since: int, until: int, kind: str = "spend") -> AsyncIterator[tuple[int, list[Charge]]]:
    """In slices, the charges of each hour that starts in [since, until). `kind` may be `estimated`."""
    hours = [int(hour) for hour in await store.redis.zrangebyscore(store.hours, since, f"({until}")]
    pipe = store.redis.pipeline(transaction=False)
    for hour in hours:
        pipe.exists(store.key(kind, hour))
    for hour, exists in zip(hours, await pipe.execute(), strict=True):
        if exists:
            async for rows in store.scan(store.key(kind, hour)):
                yield hour, [Charge(*row) for row in json.loads(f"[{','.join(rows.values())}]")]

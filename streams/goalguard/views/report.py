"""Spend added up by labels, model, instance, session, goal, day or month."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from operator import add
from zoneinfo import ZoneInfo

from goalguard.ledger.windows import DAY, HOUR
from goalguard.views import spend
from goalguard.views.errors import QueryError
from goalguard.views.period import Period
from goalguard.views.pools import Pools, Sum
from goalguard.views.slices import slices
from goalguard.views.spend import Charge, Detail
from goalguard_schemas.amounts import NOTHING, Amount, to_usd
from goalguard_schemas.base import Model
from goalguard_schemas.policy import Budget

MAX_GROUPS = 20_000
NO_GOAL = "no goal"
_INPUT, _OUTPUT, _CACHE_READ, _CACHE_WRITE, _PICOS, _ESTIMATED, _ESTIMATED_TOKENS, _CALLS = _COLUMNS = range(8)
_DATES = {"day": "%Y-%m-%d", "month": "%Y-%m"}


class Total(Sum):
    input: int
    output: int
    cache_read: int
    cache_write: int
    estimated_usd: str  # the part of `usd` that had no known price, or no count from its provider
    estimated_tokens: int  # the same part of `tokens`
    calls: int


class Group(Total):
    group: dict[str, str]


class CorrectionRow(Sum):
    pool: str
    who: str
    at: int
    reason: str


class Report(Model):
    by: list[str]
    since: int
    until: int
    time_zone: str
    groups: list[Group]
    total: Total
    corrections: list[CorrectionRow]
    corrected: dict[str, Sum]  # by budget: two budgets may each have been corrected for the same spend


async def build(pools: Pools, by: Sequence[str], period: Period, budget: Budget | None, now: int) -> Report:
    since, until, _ = period
    sums = await _add_up(pools, by, period, budget.match if budget else {}, now)
    ranked = sorted(sums.items(), key=lambda item: item[0] if by[0] in _DATES else (-item[1][_PICOS], item[0]))
    overall = [sum(row[index] for row in sums.values()) for index in _COLUMNS]
    groups = [
        Group(**dict(_total(row)), group=dict(zip(by, names, strict=True)))
        async for some in slices(ranked)
        for names, row in some
    ]
    corrections = [
        correction
        for pool in pools.control.adjustments.corrections
        if pools.sees(pool) and (budget is None or pool.partition("/")[0] == budget.name)
        for correction in pools.control.corrections_of(pool, since, until)
    ]
    corrections.sort(key=lambda correction: correction.at)
    corrected: dict[str, Amount] = {}
    for correction in corrections:
        name = correction.pool.partition("/")[0]
        corrected[name] = corrected.get(name, NOTHING) + correction.amount
    booked = Amount(sum(overall[:_PICOS]), overall[_PICOS])
    return Report(
        by=list(by),
        since=since,
        until=until,
        time_zone=period.zone.key,
        groups=groups,
        total=_total(overall),
        corrections=[
            CorrectionRow(**dict(Sum.of(c.amount)), pool=c.pool, who=c.who, at=c.at, reason=c.reason)
            for c in corrections
        ],
        corrected={name: Sum.of(booked + amount) for name, amount in corrected.items()},
    )


async def _add_up(
    pools: Pools, by: Sequence[str], period: Period, match: Mapping[str, str], now: int
) -> dict[tuple[str, ...], list[int]]:
    """Reads the coarsest sums that can tell the groups apart."""
    since, until, zone = period
    labels = [name.removeprefix("label:") for name in (*by, *pools.within, *match)]
    detail = Detail.SESSION if "session" in by or "goal" in by else Detail.for_labels(labels)
    longest = HOUR if _DATES.keys() & set(by) and zone.key != "UTC" else DAY  # the days that are kept are UTC's
    sums: dict[tuple[str, ...], list[int]] = {}
    buckets = spend.cover(since, until, now, detail, longest)
    async for bucket, charges in spend.charges(pools.store, buckets, pools.within):
        names = [_namer(name, bucket.start, zone) for name in by]
        for charge in charges:
            if charge.carries(match):
                row = sums.setdefault(tuple([name(charge) for name in names]), [0] * len(_COLUMNS))
                estimated = (charge.picos, sum(charge.tokens)) if charge.estimated else (0, 0)
                row[:] = map(add, row, (*charge.tokens, charge.picos, *estimated, charge.calls))
        if len(sums) > MAX_GROUPS:
            raise QueryError(f"This report has over {MAX_GROUPS:,} rows. Shorten its period, or group it by less.")
    return sums


def _namer(name: str, start: int, zone: ZoneInfo) -> Callable[[Charge], str]:
    if name in _DATES:
        date = datetime.fromtimestamp(start // 1000, zone).strftime(_DATES[name])
        return lambda _: date
    if name == "goal":
        return lambda charge: charge.goal or NO_GOAL
    if name == "model":
        return lambda charge: charge.model
    if name == "session":
        return lambda charge: charge.session
    name = name.removeprefix("label:")  # for a label that is itself called `model` or `day`
    return lambda charge: charge.value_of(name)


def _total(row: Sequence[int]) -> Total:
    return Total(
        tokens=sum(row[:_PICOS]),
        usd=to_usd(row[_PICOS]),
        input=row[_INPUT],
        output=row[_OUTPUT],
        cache_read=row[_CACHE_READ],
        cache_write=row[_CACHE_WRITE],
        estimated_usd=to_usd(row[_ESTIMATED]),
        estimated_tokens=row[_ESTIMATED_TOKENS],
        calls=row[_CALLS],
    )

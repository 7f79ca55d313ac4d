"""The ledger's pools. Redis keeps each one's head row; its balance is worked out by the ledger's own function."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from goalguard.clock import now_ms
from goalguard.control import UNLABELLED, Control, History, reaches, scope_of
from goalguard.formats.words import show_amount, show_labels
from goalguard.ledger.balance import Balance, balance_of, pool_labels
from goalguard.ledger.forecast import LOW_PERCENT, is_spent, runs_out_at
from goalguard.ledger.state import SEPARATOR, PoolTotals, load_totals
from goalguard.ledger.windows import HOUR, MINUTE, QUARTER, bounds
from goalguard.views import spend
from goalguard.views.records import Record, latest, parsed
from goalguard.views.roster import Roster
from goalguard.views.slices import slices
from goalguard.views.spend import Charge, Detail
from goalguard.views.store import Store
from goalguard_schemas.amounts import NOTHING, Amount, to_usd
from goalguard_schemas.base import Model, pool_key
from goalguard_schemas.policy import Budget

_PERCENTS = 10**6


class Sum(Model):
    tokens: int
    usd: str

    @staticmethod
    def of(amount: Amount) -> "Sum":
        return Sum(tokens=amount.tokens, usd=to_usd(amount.picos))


class Limit(Model):
    """Null in a unit that the budget does not limit."""

    tokens: int | None
    usd: str | None

    @staticmethod
    def of(budget: Budget, amount: Amount) -> "Limit":
        tokens, usd = budget.max_tokens and amount.tokens, to_usd(amount.picos) if budget.max_usd else None
        return Limit(tokens=tokens, usd=usd)


class Point(Sum):
    at: int


class PoolRow(Model):
    key: str
    budget: str
    scope: str
    state: Literal["ok", "low", "spent"]
    dry_run: bool  # it blocks nothing, whatever its state
    percent: int
    spent: Sum
    held: Sum
    limit: Limit
    granted: Sum
    corrected: Sum
    estimated: Sum  # the part of what was booked that had no known price
    hourly_rate: Sum  # going by the last minute
    waiting: int  # sessions that were refused room
    starts_at: int
    resets_at: int
    runs_out_at: int | None
    series: list[Point] | None = None


class BudgetRow(Model):
    name: str
    match: dict[str, str]
    per: str | None
    window: str
    time_zone: str
    dry_run: bool
    limit: Limit
    resets_at: int
    terms: str  # what the policy says of it, such as `$200.00 a day per team, for env=ci`
    shared: bool  # with others than the caller, so its figures are not shown
    total: int
    pools: list[PoolRow]


async def write(history: History, store: Store, pipe: Any, records: Sequence[Record]) -> None:
    changed = {key: record for key, record in latest(records).items() if SEPARATOR not in key}
    for key, record in changed.items():
        rows, order = _keys(store, key.partition("/")[0])
        if record.value is None:
            pipe.hdel(rows, key)
            pipe.zrem(order, key)
        for head in parsed([record], load_totals):
            balance = balance_of(head, history.latest, head.now)
            fullness = min(balance.percent, _PERCENTS - 1) if balance else 0
            pipe.hset(rows, key, record.value)
            pipe.zadd(order, {key: head.window[0] // MINUTE * _PERCENTS + fullness})


async def read_totals(store: Store, keys: Sequence[str]) -> dict[str, PoolTotals]:
    """The ledger's head rows of those pools that have one."""
    pipe = store.redis.pipeline(transaction=False)
    for key in keys:
        pipe.hget(_keys(store, key.partition("/")[0])[0], key)
    return {key: load_totals(row.encode()) for key, row in zip(keys, await pipe.execute(), strict=True) if row}


def _keys(store: Store, budget: str) -> tuple[str, str]:
    """A hash of head rows, and a sorted set that ends with the fullest pool of the latest window."""
    return store.key("pools", budget), store.key("pool-order", budget)


def carried(budget: Budget, scope: str, instance_labels: Mapping[str, str], roster: Roster) -> dict[str, str]:
    """The labels of every session in a pool. `instance_labels` count where the scope starts with an instance."""
    if budget.per in ("instance", "session"):
        return {**budget.match, **instance_labels, "instance": scope.partition("/")[0]}
    if budget.per == "user" and scope != UNLABELLED:
        # So the pool of someone whose hosts are all in one team is that team's, and its lead may manage it.
        return roster.labels_of_user(scope, budget.match) | pool_labels(budget, scope)
    return pool_labels(budget, scope)


@dataclass(frozen=True)
class Pools:
    """The pools at one time, as one caller may see them."""

    store: Store
    control: Control
    now: int
    within: Mapping[str, str]
    instances: Mapping[str, Mapping[str, str]]  # labels by instance
    roster: Roster
    last_minute: Callable[[], Awaitable[Sequence[Charge]]]  # reads each session's spend, for the pools' rates

    def sees(self, key: str) -> bool:
        """Whether all that is spent from the pool is spent `within`."""
        if not self.within:
            return True
        name, _, scope = key.partition("/")
        budget, instance = self.control.budget(name), self.instances.get(scope.partition("/")[0], {})
        return budget is not None and self.within.items() <= carried(budget, scope, instance, self.roster).items()

    def concerns(self, budget: Budget) -> bool:
        return reaches(budget.match, self.within, self.instances.items())

    async def budget(self, budget: Budget, limit: int | None, *, series: bool = False) -> BudgetRow:
        """With its fullest pools. Those that must exist are listed before they have any spend."""
        keys = await self.store.redis.zrevrange(_keys(self.store, budget.name)[1], 0, -1)
        keys += [pool for pool in self.control.adjustments.grants if self.control.grants_of(pool, self.now)]
        if budget.per is None or budget.per in self.within:
            keys.append(pool_key(budget.name, self.within.get(budget.per or "", "")))
        keys = [key for key in dict.fromkeys(keys) if _belongs(key, budget) and self.sees(key)]
        own = budget.per in ("instance", "session", "user") or self.sees(
            pool_key(budget.name, self.within.get(budget.per or "", ""))
        )
        blank = balance_of(PoolTotals(pool_key(budget.name, "\0")), self.control, self.now)
        assert blank
        return BudgetRow(
            **budget.model_dump(include={"name", "match", "per", "window", "time_zone", "dry_run"}),
            limit=Limit.of(budget, blank.limit),
            resets_at=blank.resets_at,
            terms=_terms(budget, blank.limit),
            shared=not own,
            total=len(keys),
            pools=sorted(await self.rows(budget, keys[:limit], series=series), key=lambda r: (-r.percent, r.key)),
        )

    async def rows(self, budget: Budget, keys: Sequence[str], *, series: bool = False) -> list[PoolRow]:
        stored = self.store.rows(_keys(self.store, budget.name)[0], keys, lambda row: load_totals(row.encode()))
        heads = {head.key: head async for head in stored}
        estimated = await self._estimated(budget) if heads else {}
        found = (balance_of(heads.get(key) or PoolTotals(key), self.control, self.now) for key in keys)
        rates = await self._hourly_rates(budget)
        return [self._row(balance, estimated, rates, series) for balance in found if balance]

    async def _hourly_rates(self, budget: Budget) -> dict[str, Amount]:
        """By pool. Sessions that have just been halted will spend no more, whatever they did before."""
        rates = defaultdict[str, Amount](Amount)
        halts = self.control.halts
        async for some in slices(await self.last_minute()):
            for charge in some:
                if charge.carries(budget.match) and not any(charge.carries(halt.labels) for halt in halts):
                    rates[_pool_of(budget, charge)] += charge.amount * (HOUR // MINUTE)
        return rates

    async def _estimated(self, budget: Budget) -> dict[str, Amount]:
        sums = defaultdict[str, Amount](Amount)
        start, end = bounds(budget.window, budget.time_zone, self.now)
        if not await spend.has_estimates(self.store, start):
            return sums
        detail = Detail.SESSION if budget.per == "session" else Detail.for_labels([budget.per or "", *budget.match])
        buckets = spend.cover(*spend.widen(start, end, now_ms()), self.now, detail)
        async for _, charges in spend.charges(self.store, buckets, budget.match):
            for charge in charges:
                if charge.estimated:
                    sums[_pool_of(budget, charge)] += charge.amount
        return sums

    def _row(
        self, balance: Balance, estimated: Mapping[str, Amount], rates: Mapping[str, Amount], series: bool
    ) -> PoolRow:
        head, budget = balance.totals, balance.budget
        corrections = [
            (min(c.at, self.now), c.amount)
            for c in self.control.corrections_of(head.key, balance.starts_at, balance.resets_at)
        ]
        empty, rate = is_spent(balance, refusing=head.waiting > 0), rates.get(head.key, NOTHING)
        grants = self.control.grants_of(head.key, balance.now)
        return PoolRow(
            key=head.key,
            budget=budget.name,
            scope=head.key.partition("/")[2],
            state="spent" if empty else "low" if balance.percent >= LOW_PERCENT else "ok",
            dry_run=budget.dry_run,
            percent=balance.percent,
            spent=Sum.of(balance.spent),
            held=Sum.of(balance.leased),
            limit=Limit.of(budget, balance.limit),
            granted=Sum.of(balance.granted),
            corrected=Sum.of(sum((amount for _, amount in corrections), NOTHING)),
            estimated=Sum.of(estimated.get(head.key, NOTHING)),
            hourly_rate=Sum.of(rate),
            waiting=0 if budget.dry_run else head.waiting,
            starts_at=balance.starts_at,
            resets_at=balance.resets_at,
            runs_out_at=balance.now if empty else runs_out_at(balance, rate, grants),
            series=_series(balance, corrections) if series else None,
        )


def _terms(budget: Budget, limit: Amount) -> str:
    window = "an hour" if budget.window == "hour" else f"a {budget.window}"
    per = f" per {budget.per}" if budget.per else ""
    match = f", for {show_labels(budget.match)}" if budget.match else ""
    return f"{show_amount(limit)} {window}{per}{match}"


def _pool_of(budget: Budget, charge: Charge) -> str:
    return pool_key(budget.name, scope_of(budget, charge.session, charge.labels))


def _belongs(key: str, budget: Budget) -> bool:
    """A budget that has gained or lost its `per` leaves pools behind that nothing spends from."""
    name, _, scope = key.partition("/")
    return name == budget.name and bool(scope) == bool(budget.per)


def _series(balance: Balance, corrections: list[tuple[int, Amount]]) -> list[Point]:
    """What had been spent by each time. The ledger books by quarter of an hour."""
    steps = list(corrections)
    for start, amount in balance.totals.spend.items():
        if balance.starts_at <= start < balance.resets_at:
            end = min([start + QUARTER, balance.now, *(at for at, _ in corrections if at >= start)])
            steps += [(min(start, end), NOTHING), (end, amount)]
    totals, total = {balance.starts_at: NOTHING}, NOTHING
    for at, amount in sorted(steps, key=lambda step: step[0]):
        total += amount
        totals[at] = total.at_least(NOTHING)
    totals[balance.now] = balance.spent
    return [Point(at=at, tokens=spent.tokens, usd=to_usd(spent.picos)) for at, spent in totals.items()]

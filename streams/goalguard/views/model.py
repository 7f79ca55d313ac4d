"""Queries of the read model. `within` is the labels that everything in an answer, totals too, must carry."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC
from functools import partial
from typing import Protocol

from redis.exceptions import RedisError

from goalguard.clock import now_ms
from goalguard.control import Control, History, matches
from goalguard.formats.times import read_time
from goalguard.guard.state import Session
from goalguard.ledger.spikes import TEAM
from goalguard.ledger.state import PoolTotals
from goalguard.ledger.windows import MINUTE
from goalguard.settings import Settings
from goalguard.views import (
    instances,
    live_goals,
    notices,
    orders,
    rates,
    reasons,
    report,
    sessions,
    spend,
    stops,
    timeline,
    timeline_store,
)
from goalguard.views.documents import (
    Budgets,
    Explanation,
    InstancePage,
    SessionPage,
    Spender,
    SpendReport,
    Status,
    Stops,
    Top,
)
from goalguard.views.errors import NotFound, Unavailable
from goalguard.views.instances import InstanceSort
from goalguard.views.period import period
from goalguard.views.pools import PoolRow, Pools, Sum, read_totals
from goalguard.views.progress import GUARD, LANES, TABLES, Freshness, freshness
from goalguard.views.rates import SessionRate
from goalguard.views.roster import InstanceState, Roster
from goalguard.views.sessions import Query, SessionRow, SessionSort, StateFilter
from goalguard.views.spend import Charge
from goalguard.views.store import Store
from goalguard_schemas.policy import Budget

REDIS_TIMEOUT_S = 2
CATCH_UP_S = 5
FIRST_READ_S = 15
POLL_S = 0.05
MAX_WAITS = 8
MAX_SPENDERS = 8

Within = Mapping[str, str]


@dataclass
class _QueryContext:
    store: Store
    view: Freshness
    control: Control
    online: Collection[str]  # the instances that are connected

    @property
    def has_spend(self) -> bool:
        return "spend" not in self.view.loading

    async def rows(self, keys: Sequence[str]) -> list[SessionRow]:
        stored = sessions.read(self.store, keys, self.online, self.view.as_of)
        return [reasons.drop_released_halt(row, self.control) async for row in stored]

    def require_spend(self) -> None:
        if not self.has_spend:
            raise Unavailable("Spend is being read from Kafka, and totals would be too low. Try again shortly.")


class Workers(Protocol):
    """What a gateway knows of the workers, and can ask of them."""

    are_down: bool

    def ask_for_snapshots(self) -> None: ...


class ReadModel:
    def __init__(self, settings: Settings, history: History, roster: Roster, workers: Workers | None = None) -> None:
        self._history = history
        self._roster = roster
        self._workers = workers
        self._store = Store(settings, REDIS_TIMEOUT_S) if settings.redis else None
        self._series = rates.Series()
        self._recent = rates.Recent()
        self._caught_up_to = 0

    async def close(self) -> None:
        if self._store:
            await self._store.redis.aclose()

    async def require_built(self) -> None:
        """Raises `Unavailable` until every view can be answered."""
        async with self._query_context() as context:
            context.require_spend()

    async def catch_up(self, *, even_if_stale: bool = False) -> None:
        """Waits a little for all that happened before this call."""
        asked, began = now_ms(), time.monotonic()
        saved_by = None  # when the workers were first seen to have saved it all. Each lane must have read since.
        async with self._connected() as store:
            if self._workers and not self._workers.are_down:
                self._workers.ask_for_snapshots()
            while True:
                progress = await store.read_progress()
                if saved_by is None and int(progress.get(GUARD, 0)) >= asked:
                    saved_by = int(progress[TABLES])
                if saved_by and all(int(progress.get(lane, 0)) >= saved_by for lane in LANES):
                    self._caught_up_to = max(self._caught_up_to, asked)
                    return
                if not even_if_stale and TABLES in progress and self._freshness(progress, asked).state == "stale":
                    return
                if time.monotonic() - began > (CATCH_UP_S if TABLES in progress else FIRST_READ_S):
                    return
                await asyncio.sleep(POLL_S)

    async def session(self, name: str, within: Within) -> SessionRow:
        async with self._query_context() as context:
            return await _one(context, name, within)

    async def sessions(
        self,
        within: Within,
        state: StateFilter | None = None,
        offset: int = 0,
        limit: int | None = 50,
        search: str = "",
        sort: SessionSort | None = None,
    ) -> SessionPage:
        async with self._query_context() as context:
            return await _page(context, Query(within, state, offset, limit, search, sort))

    async def instances(
        self,
        within: Within,
        state: InstanceState | None,
        offset: int,
        limit: int,
        search: str,
        sort: InstanceSort | None = None,
    ) -> InstancePage:
        async with self._query_context() as context:
            counts, total, rows = await instances.page(self._roster, within, limit, offset, state, search, sort)
            return InstancePage(view=context.view, counts=counts, total=total, instances=rows)

    async def status(self, within: Within, state: StateFilter | None, limit: int | None) -> Status:
        async with self._query_context() as context:
            store, view = context.store, context.view
            fleet = await instances.page(self._roster, within, limit)
            spent = (await self._rank(context, within, TEAM)).sessions
            rows = await context.rows(spent.fastest(MAX_SPENDERS))
            spenders = [Spender(**dict(Sum.of(spent.amounts[row.key])), session=row) for row in rows]
            return Status(
                **dict(await _page(context, Query(within, state, limit=limit))),
                instance_counts=fleet.counts,
                instances=fleet.rows,
                waits=(await _page(context, Query(within, "waiting", limit=MAX_WAITS))).sessions,
                spenders_since=view.as_of - MINUTE,
                spenders=spenders if context.has_spend else None,
                alerts=await notices.alerts(store, within, view.now),
                dead_letters=[] if within else await notices.dead_letters(store, view.now),
            )

    async def top(self, within: Within, by: str, limit: int | None, minutes: int) -> Top:
        """Who spent most in the last minute. With `minutes`, also each of that many minutes by the label `by`."""
        async with self._query_context() as context:
            context.require_spend()
            spent = await self._rank(context, within, by)
            chart = None
            if minutes:
                starts = rates.whole_before(context.view.as_of, MINUTE, minutes)
                chart = rates.chart(
                    starts.start, await self._series.read(context.store, within, by, starts), spent.groups
                )
            rows = await context.rows(spent.sessions.fastest(limit))
            return Top(
                view=context.view,
                sessions=[SessionRate(**dict(row), rate=Sum.of(spent.sessions.amounts[row.key])) for row in rows],
                instances=spent.instances.rows(limit),
                by=by,
                groups=spent.groups.rows(limit),
                rate=Sum.of(spent.total),
                spending=len(spent.sessions.amounts),
                chart=chart,
            )

    async def stops(self, within: Within, since: str) -> Stops:
        async with self._query_context() as context:
            store, now = context.store, context.view.now
            if "timelines" in context.view.loading:
                raise Unavailable("Stops are being read from Kafka, and counts would be too low. Try again shortly.")
            start = max(read_time(since, now, UTC), await stops.kept_since(store, now))
            # A decision names no labels, but those of a session are its instance's.
            covered = await self._roster.within(within) if within else None
            return Stops(view=context.view, since=start, rules=await stops.by_rule(store, start, covered))

    async def explain(self, name: str, within: Within) -> Explanation:
        async with self._query_context() as context:
            row = await _one(context, name, within)
            marks, cut_at = await timeline_store.read(context.store, row.key)
            given = [(row.key, mark.order.id) for mark in marks if isinstance(mark, timeline_store.Ordered)]
            pools = await self._pools(context, within, {row.instance: row.labels})
            shown = [(pools.control.budget(key.partition("/")[0]), key) for key in row.pools if pools.sees(key)]
            told = timeline.tell(marks, await orders.read(context.store, given))
            rows = [pool for budget, key in shown if budget for pool in await pools.rows(budget, [key])]
            decisions = [entry.decision for entry in told if entry.decision]
            return Explanation(
                view=context.view,
                session=row,
                reason=reasons.reason(row, decisions, rows, context.control),
                pools=rows,
                timeline=told,
                summary=timeline.summarise(told),
                cut_at=cut_at,
            )

    async def session_rows(self, keys: Sequence[str]) -> list[SessionRow]:
        """Those of these sessions that exist."""
        async with self._query_context() as context:
            return await context.rows(keys)

    async def order_outcomes(self, given: Sequence[tuple[str, str]]) -> dict[str, orders.OrderOutcome]:
        async with self._query_context() as context:
            return await orders.read(context.store, given)

    async def live_goals(self, within: Within) -> tuple[Freshness, list[Session]]:
        """The guard's records of the goals that are at work or that it has stopped, on connected instances."""
        async with self._query_context() as context:
            found = [each async for each in live_goals.read(context.store) if each.instance in context.online]
            return context.view, [each for each in found if matches(within, each.instance, each.labels)]

    async def pool_totals(self, keys: Sequence[str]) -> dict[str, PoolTotals]:
        async with self._query_context() as context:
            return await read_totals(context.store, keys)

    async def budgets(
        self, within: Within, name: str | None = None, limit: int | None = None, *, series: bool = False
    ) -> Budgets:
        async with self._query_context() as context:
            pools = await self._pools(context, within)
            wanted = [_named(pools, name)] if name else filter(pools.concerns, pools.control.policy.budgets)
            return Budgets(view=context.view, budgets=[await pools.budget(b, limit, series=series) for b in wanted])

    async def pools(self, within: Within, budget: str | None = None) -> list[PoolRow]:
        return [pool for row in (await self.budgets(within, budget)).budgets for pool in row.pools]

    async def report(
        self, within: Within, by: Sequence[str], since: str, until: str, zone: str, name: str
    ) -> SpendReport:
        """By default this month's spend by model; for a budget, its present window's by its `per`."""
        async with self._query_context() as context:
            context.require_spend()
            pools = await self._pools(context, within)
            budget = _named(pools, name) if name else None
            span = period(since, until, zone, budget, context.view.now)
            by = by or [budget.per if budget and budget.per else "model"]
            built = await report.build(pools, by, span, budget, context.view.now)
            return SpendReport(**dict(built), view=context.view)

    async def spend_totals(self) -> list[Charge]:
        async with self._query_context() as context:
            context.require_spend()
            return await spend.totals(context.store)

    async def _pools(self, context: _QueryContext, within: Within, labels: Mapping[str, Within] | None = None) -> Pools:
        """`labels` are by instance, for a caller who knows which instances matter."""
        if labels is None:
            labels = await self._roster.within(within) if within else {}
        last_minute = partial(self._last_minute, context)
        return Pools(
            context.store, self._history.latest, context.view.moment, within, labels, self._roster, last_minute
        )

    async def _rank(self, context: _QueryContext, within: Within, by: str) -> rates.LastMinute:
        if not await self._last_minute(context):
            return rates.LastMinute()
        return await self._recent.rank(within, by)

    async def _last_minute(self, context: _QueryContext) -> list[Charge]:
        """It ends at the view's `as_of`. Later spend has not all arrived, and so rates up to the present would dip."""
        if not context.has_spend:
            return []
        return await self._recent.read(context.store, context.view.as_of, self._caught_up_to)

    def _freshness(self, progress: Mapping[str, str], now: int) -> Freshness:
        return freshness(progress, now, workers_are_down=bool(self._workers and self._workers.are_down))

    @asynccontextmanager
    async def _query_context(self) -> AsyncIterator[_QueryContext]:
        """If Redis is wiped during a query, its answer is dropped, as it could pass for an empty fleet."""
        async with self._connected() as store:
            await self._roster.ready()
            progress = await store.read_progress()
            if TABLES in progress:
                view = self._freshness(progress, now_ms())
                yield _QueryContext(store, view, self._history.latest, self._roster.online)
                if await store.redis.hget(store.progress, "build") == progress.get("build"):
                    return
            raise Unavailable("The read model is being rebuilt from Kafka. Guarding goes on. Try again shortly.")

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Store]:
        if self._store is None:
            raise Unavailable("This gateway has no Redis, so it has nothing to show. Set GOALGUARD_REDIS for it.")
        try:
            yield self._store
        except RedisError as error:
            cause = type(error).__name__  # its text names the address
            raise Unavailable(f"Redis cannot be read ({cause}), so nothing can be shown. Guarding goes on.") from None


async def _one(context: _QueryContext, name: str, within: Within) -> SessionRow:
    for row in await context.rows([await sessions.find(context.store, name, within)]):
        return row
    raise NotFound(f"The session {name!r} has just expired.")


async def _page(context: _QueryContext, query: Query) -> SessionPage:
    keys, counts = await sessions.select(context.store, query, context.online, context.view.as_of)
    return SessionPage(**dict(counts), view=context.view, sessions=await context.rows(keys))


def _named(pools: Pools, name: str) -> Budget:
    budgets = {budget.name: budget for budget in pools.control.policy.budgets if pools.concerns(budget)}
    if name not in budgets:
        raise NotFound(f"The policy has no budget {name!r}. Its budgets are: {', '.join(budgets) or 'none'}.")
    return budgets[name]

"""One row for each record of the sessions table, and the indexes that page, count and find them in Redis."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from goalguard.guard.context import RuleContext
from goalguard.guard.rows import load
from goalguard.guard.state import OrderRecord
from goalguard.guard.status import describe
from goalguard.kafka.control_feed import ControlFeed
from goalguard.views import live_goals, orders, search
from goalguard.views.errors import Ambiguous, NotFound
from goalguard.views.records import Record, latest, parsed
from goalguard.views.store import Store
from goalguard_schemas.amounts import to_usd
from goalguard_schemas.base import PROBE, Model
from goalguard_schemas.decisions import Gauge, SessionState, Wait
from goalguard_schemas.reports import Goal, Run
from goalguard_schemas.wire import CONTACT_MS, HEARTBEAT_MS, QUIET_BUSY_MS, QUIET_MS

MAX_CANDIDATES = 10
SILENT_MS = CONTACT_MS + HEARTBEAT_MS
# The states in which a connector sends heartbeats, with the longest time that the guard lets it stay quiet.
MAX_QUIET_MS = {"running": QUIET_BUSY_MS, "waiting": QUIET_MS}
BYPASSED = "completion-bypassed"

# Each state has a range of scores in one sorted set, in the order in which an operator wants to see them.
StateFilter = Literal["blocked", "failed", "waiting", "paused", "running", "idle", "bypassed", "complete", "ended"]
STATE_ORDER: tuple[StateFilter, ...] = get_args(StateFilter)
_SPAN = 10**14
SessionSort = Literal["cost", "tokens", "rounds", "heard"]  # the largest, or the latest, first


class SessionRow(Model):
    key: str
    instance: str
    session: str
    labels: dict[str, str]
    state: SessionState
    code: str | None
    online: bool
    seen: int
    tokens: int
    usd: str
    estimated: bool
    goal: Goal | None
    wait: Wait | None
    jobs: tuple[str, ...]
    children: tuple[str, ...]
    runs: tuple[Run, ...]
    limits: tuple[Gauge, ...]
    pools: tuple[str, ...]
    order: OrderRecord | None


_FIGURES: dict[SessionSort, Callable[[SessionRow], float]] = {
    "cost": lambda row: float(row.usd),
    "tokens": lambda row: row.tokens,
    "rounds": lambda row: row.goal.rounds if row.goal else -1,
    "heard": lambda row: row.seen,
}


@dataclass(frozen=True)
class Query:
    within: Mapping[str, str]
    state: StateFilter | None = None
    offset: int = 0
    limit: int | None = None
    search: str = ""
    sort: SessionSort | None = None


class Counts(Model):
    counts: dict[str, int]  # by state, whatever state was asked for
    bypassed: int  # complete, but not through the completion gate
    offline: int  # running or waiting when last heard from
    total: int


async def write(feed: ControlFeed, store: Store, pipe: Any, records: Sequence[Record]) -> None:
    changed = {key: record for key, record in latest(records).items() if not key.startswith(PROBE)}
    if not changed:
        return
    sessions = list(parsed(changed.values(), load))
    if (control := max((session.control for session in sessions), default=0)) > feed.history.version:
        await feed.reach(min(control, await feed.end()))
    rows = [(_row(RuleContext(session, feed.history)), session.epoch) for session in sessions]
    gone = [key for key, record in changed.items() if record.value is None]
    sets = {row.key: store.label_sets(row.labels | {"instance": row.instance}) for row, _ in rows}
    await _index(store, pipe, sets | {key: [] for key in gone})
    live_goals.write(store, pipe, changed, sessions)
    orders.write(store, pipe, sessions)
    if rows:
        pipe.hset(store.sessions, mapping={row.key: row.to_json() for row, _ in rows})
        pipe.zadd(store.session_order, {row.key: _score(row, epoch) for row, epoch in rows})
        pipe.hset(store.session_texts, mapping={row.key: _text(row) for row, _ in rows})
        for sort, figure in _FIGURES.items():
            pipe.zadd(store.key("sessions-by", sort), {row.key: figure(row) for row, _ in rows})
    if beating := {row.key: row.seen + MAX_QUIET_MS[row.state] for row, _ in rows if row.state in MAX_QUIET_MS}:
        pipe.zadd(store.session_heard, beating)
    if still := changed.keys() - beating.keys():
        pipe.zrem(store.session_heard, *still)
    if gone:
        pipe.hdel(store.sessions, *gone)
        pipe.hdel(store.session_texts, *gone)
        for ranking in (store.session_order, *(store.key("sessions-by", sort) for sort in _FIGURES)):
            pipe.zrem(ranking, *gone)


def _row(context: RuleContext) -> SessionRow:
    session, status, report = context.session, describe(context), context.session.report
    return SessionRow(
        key=session.key,
        instance=session.instance,
        session=report.session,
        labels=session.labels,
        state=status.state,
        code=status.code,
        online=not report.ended,
        seen=session.last_report_at,
        tokens=session.tokens.total.tokens,
        usd=to_usd(session.tokens.total.picos),
        estimated=session.tokens.estimated,
        goal=report.goal,
        wait=status.wait,
        jobs=report.jobs,
        children=report.children,
        runs=status.runs,
        limits=tuple(gauge for gauge in status.gauges if gauge.resets_at is None),
        pools=tuple(context.pools),
        order=session.order,
    )


def _text(row: SessionRow) -> str:
    text = search.text_of(row.instance, row.labels, row.key, row.state, row.code)
    return search.session_text(text, can_be_offline=row.state not in ("complete", "ended"))


def _score(row: SessionRow, epoch: int) -> int:
    """The oldest wait first, and otherwise the newest session, so that rows keep their places on a live page."""
    rank = STATE_ORDER.index("bypassed" if row.code == BYPASSED and row.state == "complete" else row.state)
    return rank * _SPAN + (row.wait.since if row.wait and row.state == "waiting" else _SPAN - 1 - epoch)


async def _index(store: Store, pipe: Any, wanted: dict[str, list[str]]) -> None:
    """Moves each session into the label sets given for it. With none, it leaves every index."""
    if not wanted:
        return
    joining, names, notes = defaultdict[str, list[str]](list), dict[str, int](), dict[str, str]()
    for (key, sets), stored in zip(
        wanted.items(), await store.redis.hmget(store.session_labels, list(wanted)), strict=True
    ):
        if sets == (before := json.loads(stored or "[]")):
            continue
        for name in set(before) - set(sets):
            pipe.srem(name, key)
        for name in sets:
            joining[name].append(key)
        if sets:
            names |= dict.fromkeys(_names(key), 0)
            notes[key] = json.dumps(sets)
        else:
            pipe.zrem(store.session_names, *_names(key))
            pipe.hdel(store.session_labels, key)
    for name, keys in joining.items():
        pipe.sadd(name, *keys)
    if notes:
        pipe.zadd(store.session_names, names)
        pipe.hset(store.session_labels, mapping=notes)


def _names(key: str) -> tuple[str, str]:
    """The key, and the key without its instance, each followed by what it stands for."""
    return f"k{key}/ {key}", f"s{key.partition('/')[2]}/ {key}"


async def _starting_with(store: Store, text: str, kinds: str) -> set[str]:
    pipe = store.redis.pipeline(transaction=False)
    for kind in kinds:
        pipe.zrangebylex(store.session_names, f"[{kind}{text}", f"({kind}{text}\x7f")
    return {name.rpartition(" ")[2] for names in await pipe.execute() for name in names}


async def select(
    store: Store, query: Query, online: Collection[str], as_of: int, among: set[str] | None = None
) -> tuple[list[str], Counts]:
    """One page of keys, and the counts. `among` narrows it to some sessions."""
    pipe = store.redis.pipeline()
    found, ordered, beating, ranked = scratch = [store.key("scratch", number) for number in range(4)]
    sets = store.label_sets(query.within)
    if among:
        pipe.sadd(found, *among)
        sets.append(found)
    elif query.search:
        labels, words = search.take_labels(query.search, await _labels_in_use(store, query))
        sets += [store.key("label", label) for label in labels]
        if words:
            search.select_sessions(pipe, store.session_texts, found, words, online)
            sets.append(found)
    order = store.narrow(pipe, store.session_order, sets, ordered)
    heard = store.narrow(pipe, store.session_heard, sets, beating)
    page = query.offset, -1 if query.limit is None else query.limit
    if query.sort:
        pipe.zrangestore(ranked, order, *_scores(query.state), byscore=True)
        store.narrow(pipe, store.key("sessions-by", query.sort), [ranked], ranked)
        pipe.zrevrangebyscore(ranked, "+inf", "-inf", *page)
    else:
        pipe.zrangebyscore(order, *_scores(query.state), *page)
    first = len(pipe) - 1
    pipe.zcount(order, *_scores(query.state))
    pipe.zcount(heard, 0, as_of - SILENT_MS)
    pipe.zrangebyscore(heard, f"({as_of - SILENT_MS}", "+inf")
    for each in STATE_ORDER:
        pipe.zcount(order, *_scores(each))
    pipe.unlink(*scratch)
    keys, total, silent, others, *sizes = (await pipe.execute())[first:-1]
    offline = silent + sum(key.partition("/")[0] not in online for key in others)
    counts: dict[str, int] = dict(zip(STATE_ORDER, sizes, strict=True))
    bypassed = counts.pop("bypassed")
    return keys, Counts(counts=counts, bypassed=bypassed, offline=offline, total=total)


async def _labels_in_use(store: Store, query: Query) -> set[str]:
    """Those of the labels in the search that one of the caller's sessions has."""
    labels, scratch = search.possible_labels(query.search), store.key("scratch", "labels")
    pipe = store.redis.pipeline()
    for label in labels:
        pipe.sinterstore(scratch, [store.key("label", label), *store.label_sets(query.within)])
    pipe.unlink(scratch)
    return {label for label, sessions in zip(labels, await pipe.execute(), strict=False) if sessions}


def _scores(state: StateFilter | None) -> tuple[int, int]:
    if state is None:
        return 0, len(STATE_ORDER) * _SPAN
    first = STATE_ORDER.index("bypassed" if state == "complete" else state)
    return first * _SPAN, (STATE_ORDER.index(state) + 1) * _SPAN - 1


async def read(store: Store, keys: Sequence[str], online: Collection[str], as_of: int) -> AsyncIterator[SessionRow]:
    async for row in store.rows(store.sessions, keys, SessionRow.model_validate_json):
        silent = row.state in MAX_QUIET_MS and row.seen + MAX_QUIET_MS[row.state] <= as_of - SILENT_MS
        row.online = row.online and row.instance in online and not silent
        yield row


async def find(store: Store, name: str, within: Mapping[str, str]) -> str:
    """The key that a person means. A whole id wins over a prefix, so `main` is found beside `main-2`."""
    name = name.strip()
    for text, kinds in ((f"{name}/", "s"), (f"{name}/", "k"), (name, "ks")) if name else ():
        if not (among := await _starting_with(store, text, kinds)):
            continue
        keys, found = await select(store, Query(within, limit=MAX_CANDIDATES), set(), 0, among)
        if found.total == 1:
            return keys[0]
        if found.total:
            lines = [f"  {r.key}  {r.state} {r.code or ''}".rstrip() async for r in read(store, keys, set(), 0)]
            more = [f"  and {found.total - len(lines):,} more"] if found.total > len(lines) else []
            raise Ambiguous("\n".join([f"{name!r} names {found.total:,} sessions. Give one of these:", *lines, *more]))
    raise NotFound(f"No session has a key or id that starts with {name!r}. `goalguard status` lists them.")

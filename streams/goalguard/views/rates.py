"""Who is spending fastest now, and how spend has gone minute by minute."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from goalguard.ledger.windows import MINUTE
from goalguard.views import spend
from goalguard.views.pools import Sum
from goalguard.views.sessions import SessionRow
from goalguard.views.slices import slices
from goalguard.views.spend import Charge, Detail
from goalguard.views.store import Store
from goalguard_schemas.amounts import NOTHING, Amount, to_usd
from goalguard_schemas.base import Model

MAX_LINES = 6  # in the chart; the rest are added together
MAX_CACHED_SERIES = 64
REUSE_MS = 2_000


class SessionRate(SessionRow):
    rate: Sum  # spent in the last minute


class GroupRate(Model):
    """An instance, or the instances that share a label's value."""

    name: str
    rate: Sum
    sessions: int  # that spent it


class Line(Model):
    name: str | None  # null for all the others together
    usd: list[str]  # in each minute


class Chart(Model):
    since: int  # the start of the first minute; in place of the one that is not over yet stand the last 60 seconds
    lines: list[Line]


@dataclass
class Spenders:
    """One minute's spend, by some name."""

    amounts: dict[str, Amount] = field(default_factory=lambda: defaultdict(Amount))
    sessions: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def add(self, name: str, charge: Charge) -> None:
        self.amounts[name] += charge.amount
        self.sessions[name].add(charge.session)

    def fastest(self, limit: int | None) -> list[str]:
        """Tokens decide between equal dollars, as a model may be free."""
        amounts = self.amounts
        return sorted(amounts, key=lambda name: (-amounts[name].picos, -amounts[name].tokens, name))[:limit]

    def rows(self, limit: int | None) -> list[GroupRate]:
        return [
            GroupRate(name=name, rate=Sum.of(self.amounts[name]), sessions=len(self.sessions[name]))
            for name in self.fastest(limit)
        ]


@dataclass
class LastMinute:
    groups: Spenders = field(default_factory=Spenders)
    instances: Spenders = field(default_factory=Spenders)
    sessions: Spenders = field(default_factory=Spenders)

    @property
    def total(self) -> Amount:
        return sum(self.groups.amounts.values(), NOTHING)


class Recent:
    """What each session spent in the last minute. Most pages need it, so it is cached for a moment."""

    def __init__(self) -> None:
        self._until = 0
        self._charges: list[Charge] = []
        self._ranked: dict[tuple[object, ...], LastMinute] = {}
        self._turn = asyncio.Lock()  # a console's requests come together, and all would do the same work

    async def read(self, store: Store, until: int, not_before: int) -> list[Charge]:
        """The minute ends at `until`, or a moment sooner, though never before `not_before`."""
        async with self._turn:
            if not max(until - REUSE_MS, not_before) <= self._until <= until:
                sums: dict[str, Charge] = {}
                async for charge in spend.latest(store, until - MINUTE, until):
                    spend.add_to(sums, charge.session, charge)
                self._until, self._charges, self._ranked = until, list(sums.values()), {}
            return self._charges

    async def rank(self, within: Mapping[str, str], by: str) -> LastMinute:
        """Adds up the charges that were last read, with groups by the label `by`."""
        key = by, *within.items()
        async with self._turn:
            if key not in self._ranked:
                found = LastMinute()
                async for some in slices(self._charges):
                    for charge in (charge for charge in some if charge.carries(within)):
                        found.groups.add(charge.value_of(by), charge)
                        found.instances.add(charge.instance, charge)
                        found.sessions.add(charge.session, charge)
                if len(self._ranked) >= MAX_CACHED_SERIES:
                    self._ranked.clear()
                self._ranked[key] = found
            return self._ranked[key]


Picos = dict[str, int]  # by the value of a label


class Series:
    """Spend in each minute or hour of a period, by a label.

    Every open console asks for hours of minutes every second, and nearly all of them are as they were. So their
    sums are remembered, and a bucket is read again only if the view agent has written to it since.
    """

    def __init__(self) -> None:
        self._known: dict[object, dict[int, tuple[float, Picos]]] = {}

    async def read(self, store: Store, within: Mapping[str, str], by: str, starts: range) -> list[Picos]:
        """`starts` steps by a minute or by an hour."""
        query = frozenset(within.items()), by, starts.step, len(starts)
        stamps = await store.redis.zmscore(store.spend_written, [f"{starts.step} {start}" for start in starts])
        written = {start: stamp for start, stamp in zip(starts, stamps, strict=True) if stamp}
        known = {start: old for start, old in self._known.get(query, {}).items() if old[0] == written.get(start)}
        changed = [start for start in written if start not in known]
        known |= {start: (written[start], defaultdict(int)) for start in changed}
        detail = Detail.for_labels([by, *within])
        buckets = [spend.bucket_at(start, starts.step, detail) for start in changed]
        async for bucket, charges in spend.charges(store, buckets, within):
            _, sums = known[bucket.start]
            for charge in charges:
                sums[charge.value_of(by)] += charge.picos
        if len(self._known) >= MAX_CACHED_SERIES:
            self._known.clear()
        self._known[query] = known
        return [known[start][1] if start in known else {} for start in starts]


def whole_before(at: int, length: int, count: int) -> range:
    """The starts of the last minutes or hours that were over at that time."""
    end = at - at % length
    return range(end - count * length, end, length)


def chart(since: int, earlier: list[Picos], latest: Spenders) -> Chart:
    """The fastest groups now, and those with the highest peaks, have lines of their own: a spike is never hidden."""
    sums = [*earlier, {name: amount.picos for name, amount in latest.amounts.items()}]
    peaks = defaultdict[str, int](int)
    for minute in sums:
        for name, picos in minute.items():
            if picos > peaks[name]:
                peaks[name] = picos
    candidates = [*latest.fastest(1), *sorted(peaks, key=lambda name: (-peaks[name], name))]
    named = sorted(list(dict.fromkeys(candidates))[:MAX_LINES])  # by name, so that each keeps its colour
    lines = [Line(name=name, usd=[to_usd(minute.get(name, 0)) for minute in sums]) for name in named]
    if len(peaks) > len(named):
        rest = [sum(minute.values()) - sum(minute.get(name, 0) for name in named) for minute in sums]
        lines.append(Line(name=None, usd=list(map(to_usd, rest))))
    return Chart(since=since, lines=lines)

"""The guard and the ledger wired together in memory, on the records' own time. Pure."""

import heapq
from collections import deque

from goalguard.control import History
from goalguard.guard import step as guard
from goalguard.guard.state import Session
from goalguard.ledger import step as ledger
from goalguard.ledger.state import Pool
from goalguard_schemas.control import Entry
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Event, Lease, Tick
from goalguard_schemas.ledger import Alert, Claim, Spend

Produced = Answer | Claim | Spend | Alert | Lease


class Simulation:
    """What the worker does, with no delay on any hop. Each method returns all that was produced, in order."""

    def __init__(self, history: History | None = None) -> None:
        self.history = history or History()
        self.sessions: dict[str, Session] = {}
        self.pools: dict[str, Pool] = {}
        self._due: dict[tuple[bool, str], int] = {}  # by (is a pool, key)
        self._alarms: list[tuple[int, bool, str]] = []

    def feed(self, event: Event) -> list[Produced]:
        return self.advance(event.received) + self._run(event, to_ledger=False)

    def apply(self, entry: Entry) -> list[Produced]:
        """An operator's action. Sessions learn of it from their next event, as they do live."""
        produced = self.advance(entry.at)
        self.history.add(self.history.version + 1, entry)
        for key in list(self.pools):
            produced += self._run(Tick(key=key, received=entry.at, control=self.history.version), to_ledger=True)
        return produced

    def advance(self, until: int) -> list[Produced]:
        produced: list[Produced] = []
        while self._alarms and self._alarms[0][0] <= until:
            at, is_pool, key = heapq.heappop(self._alarms)
            if self._due.get((is_pool, key)) != at:
                continue
            del self._due[is_pool, key]
            if (wake := self._wake(is_pool, key)) == at:
                produced += self._run(Tick(key=key, received=at, control=self.history.version), to_ledger=is_pool)
            elif wake is not None:
                self._arm(is_pool, key, wake)
        return produced

    def _run(self, first: Event, *, to_ledger: bool) -> list[Produced]:
        produced: list[Produced] = []
        queue: deque[Event | Claim] = deque([first])
        while queue:
            record = queue.popleft()
            key, start = record.key, len(produced)
            if isinstance(record, Claim) or (isinstance(record, Tick) and to_ledger):
                pool, leases = ledger.step(self.pools.pop(key, None), record, self.history)
                produced += leases
                if pool:
                    pool.touched.clear()
                    self.pools[key] = pool
                    self._arm(True, key, ledger.wake_at(pool))
            else:
                session, outputs = guard.step(self.sessions.pop(key, None), record, self.history)
                produced += outputs
                if session:
                    self.sessions[key] = session
                    self._arm(False, key, guard.wake_at(session))
            queue.extend(output for output in produced[start:] if isinstance(output, Claim | Lease))
        return produced

    def _wake(self, is_pool: bool, key: str) -> int | None:
        if is_pool:
            return ledger.wake_at(self.pools[key]) if key in self.pools else None
        return guard.wake_at(self.sessions[key]) if key in self.sessions else None

    def _arm(self, is_pool: bool, key: str, at: int) -> None:
        """An alarm that is early is moved when it rings, so a busy key does not fill the heap."""
        if at < self._due.get((is_pool, key), at + 1):
            self._due[is_pool, key] = at
            heapq.heappush(self._alarms, (at, is_pool, key))

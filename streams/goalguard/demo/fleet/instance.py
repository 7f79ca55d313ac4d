"""One simulated harness installation, which can be started, killed and taken offline."""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from random import Random
from typing import TYPE_CHECKING

from goalguard.control import Control
from goalguard.demo.fleet.habits import Habits
from goalguard.demo.fleet.link import Link
from goalguard.demo.fleet.meter import Meter
from goalguard.demo.fleet.outbox import Outbox
from goalguard.demo.fleet.session import Session
from goalguard.guard.briefing import briefing
from goalguard_schemas.briefing import Briefing
from goalguard_schemas.wire import Hello

if TYPE_CHECKING:
    from goalguard.demo.fleet.fleet import Fleet

MAX_CLOSED_SESSIONS = 256


class Instance:
    def __init__(
        self, fleet: Fleet, name: str, labels: dict[str, str], token: str, habits: Habits, hello: Hello
    ) -> None:
        self.fleet = fleet
        self.id = name
        self.labels = labels
        self.token = token
        self.habits = habits
        self.hello = hello
        self.random = Random(f"{fleet.seed}/{name}")
        self.url = ""  # the gateway that it last dialled
        self.skew_ms = 0
        self.counts: Counter[str] = Counter()
        self.outbox = Outbox()
        self.briefing = briefing(Control().terms(name, labels), 0, {})  # until it first reaches a gateway
        self.attended_at: list[int] = []  # when it gave each answer with no tools; the connector keeps these on disk
        self.link = Link(self)
        self.meters: dict[str, Meter] = {}
        self.sessions: list[Session] = []
        self.closed: deque[Session] = deque(maxlen=MAX_CLOSED_SESSIONS)
        self.running = False
        self.down_since: float | None = None  # by the event loop's clock
        self._connection: asyncio.Task[None] | None = None

    def wall_ms(self) -> int:
        return self.fleet.now_ms() + self.skew_ms

    def brief(self, new: Briefing) -> None:
        new.listed = self.briefing.listed | new.listed
        self.briefing = new
        for meter in self.meters.values():
            meter.keeper.brief(new)

    def start(self) -> None:
        """Starts the harness: for the first time, or again after `kill`."""
        if self.running:
            return
        self.running, self.down_since = True, asyncio.get_running_loop().time()
        for session in self.sessions:
            session.load()
        if not self.counts["sessions"]:
            for _ in range(self.habits.sessions):
                self.open_session(self.habits.goals)
        self.go_online()

    def kill(self) -> None:
        """As SIGKILL: calls in flight, jobs and unsent frames are gone; the outbox and the goals are on disk."""
        if self.running:
            self.running = False
            self.go_offline()
            for session in self.sessions:
                session.unload()

    def go_offline(self) -> None:
        """The network is gone, and the harness goes on."""
        if self._connection:
            self._connection.cancel()
            self._connection = None
            self.link.hang_up()
            self.link = Link(self)

    def go_online(self) -> None:
        if self.running and not self._connection:
            self._connection = self.fleet.spawn(self.link.run())

    def resend(self) -> int:
        """Sends again the latest reports that Kafka already holds, and says how many."""
        reports = list(self.outbox.delivered) if self.link.connected else []
        for queued in reports:
            self.link.send(queued)
        return len(reports)

    def close(self, session: Session) -> None:
        session.unload()
        self.sessions.remove(session)
        self.closed.append(session)
        self.link.confirm()
        if session.later_goals != 0 and not self.fleet.closing:
            self.open_session(session.later_goals)

    def open_session(self, goals: int | None) -> None:
        self.counts["sessions"] += 1
        seed = f"{self.fleet.seed}/{self.id}/{self.counts['sessions']}"
        self.sessions.append(Session(self, seed, None if goals is None else goals - 1))
        self.sessions[-1].load()

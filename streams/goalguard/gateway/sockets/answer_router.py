"""All connected instances: hands each answer to its socket, and tells those that it binds of a new policy or halt.

Most hosts of a fleet are connected and doing nothing. Such a host gets no pulses, causes no writes to Kafka, and is not
woken by another team's halt. Whatever has to visit every connection does so in slices, between which gates go on.
"""

import asyncio
import math
import time

from pydantic import BaseModel, Field, ValidationError

from goalguard.clock import now_ms
from goalguard.gateway import metrics
from goalguard.gateway.limits import MAX_CONNECTIONS_PER_INSTANCE
from goalguard.gateway.sockets.instance import Instance
from goalguard.gateway.sockets.link import Link
from goalguard.gateway.sockets.presence import Announcer
from goalguard.kafka.control_feed import ControlFeed
from goalguard.views.slices import slices
from goalguard_schemas.wire import HEARTBEAT_MS, QUIET_MS, Pulse, Sync

SWEEP_S = 5
# Pulses only save a session its heartbeats, and a session that needs heartbeats reports at least every `QUIET_MS`.
PULSE_FOR_S = QUIET_MS / 1000 + 60


class _Decision(BaseModel):
    dry_run: bool = Field(False, alias="dryRun")


class Address(BaseModel):
    """The part of an answer that routing needs. The rest passes through unread."""

    meter: str
    seq: int
    gate: int | None = None
    decision: _Decision | None = None


class AnswerRouter:
    def __init__(self, feed: ControlFeed, announcer: Announcer, max_connections: int) -> None:
        self._feed = feed
        self._announcer = announcer
        self._instances: dict[bytes, Instance] = {}
        self._max_connections = max_connections
        self._links: dict[Link, Instance] = {}
        self._reported_at: dict[Link, float] = {}  # of the links that get pulses
        self._pulsed_at = -math.inf
        metrics.CONNECTIONS.set_function(lambda: len(self._links))
        metrics.INSTANCES.set_function(lambda: len(self._instances))

    def full(self, name: str) -> str | None:
        """Why this instance may not open another connection, if it may not."""
        if len(self._links) >= self._max_connections:
            return f"This gateway has its {self._max_connections:,} connections. Start another."
        instance = self._instances.get(name.encode())
        if instance and len(instance.links) >= MAX_CONNECTIONS_PER_INSTANCE:
            return f"An instance may have {MAX_CONNECTIONS_PER_INSTANCE} connections. Enrol each host on its own."
        return None

    def join(self, link: Link) -> Instance:
        instance = self._instances.setdefault(link.caller.name.encode(), Instance())
        instance.links.append(link)
        self._links[link] = instance
        return instance

    def leave(self, link: Link, instance: Instance) -> None:
        instance.drop(link)
        del self._links[link]
        self._reported_at.pop(link, None)
        if not instance.links:
            del self._instances[link.caller.name.encode()]
        self.announce(link, instance)

    def announce(self, link: Link, instance: Instance) -> None:
        self._announcer.changed(link, instance)

    async def announce_all(self) -> None:
        async for links in slices(self._links):
            for link in links:
                if link in self._links:
                    self.announce(link, self._links[link])

    def note_report(self, link: Link) -> None:
        """A link's pulses begin with its first report, so that its session does not miss them in the meantime."""
        now = time.monotonic()
        if link not in self._reported_at and now - self._pulsed_at < HEARTBEAT_MS / 1000:
            self._pulse(link)
        self._reported_at[link] = now

    def note_repo(self, link: Link, instance: Instance, repo: str) -> None:
        """A new repository can bring a host under a halt that it was never asked to confirm."""
        if instance.note_repo(repo):
            self.announce(link, instance)
            if instance.is_hit_by(halt for halt in self._feed.history.latest.halts if halt.labels.get("repo") == repo):
                self._sync(instance)

    def deliver(self, key: bytes, value: bytes) -> None:
        # A key begins with its instance, so an answer can only ever reach that instance's sockets.
        if (instance := self._instances.get(key.partition(b"/")[0])) is None:
            return
        try:
            address = Address.model_validate_json(value)
        except ValidationError:
            metrics.REFUSALS.labels("unreadable-answer").inc()
            return
        route = instance.routes.get((key, address.meter))
        if route is None or (address.decision and address.decision.dry_run):
            return
        route.link.send(value)
        if route.unanswered and route.unanswered[0].id == address.gate:
            gate, since = route.unanswered
            metrics.GATE_SECONDS.labels(gate.kind).observe(time.monotonic() - since)
            route.unanswered = None

    async def follow_control(self) -> None:
        history = self._feed.history
        version, told, revocations = history.version, history.latest, len(history.revoked)
        while True:
            await self._feed.reach(version + 1)
            version, before, told = history.version, told, history.latest
            new_policy = told.policy_version != before.policy_version
            halts = [halt for halt in (*before.halts, *told.halts) if (halt in before.halts) != (halt in told.halts)]
            if revocations != len(history.revoked):
                revocations = len(history.revoked)
                async for links in slices(self._links):
                    for link in links:
                        link.close_if_lapsed(history.revoked)
            if new_policy or halts:
                async for instances in slices(self._instances.values()):
                    for instance in instances:
                        if new_policy or instance.is_hit_by(halts):
                            self._sync(instance)

    async def pulse(self) -> None:
        self._pulsed_at = time.monotonic()
        async for links in slices(self._reported_at):
            for link in links:
                if self._reported_at.get(link, -math.inf) > self._pulsed_at - PULSE_FOR_S:
                    self._pulse(link)
                else:
                    self._reported_at.pop(link, None)

    async def sweep(self) -> None:
        revoked = self._feed.history.revoked
        while True:
            await asyncio.sleep(SWEEP_S)
            now = now_ms()
            async for links in slices(self._links):
                for link in links:
                    link.check(now, revoked)

    def _pulse(self, link: Link) -> None:
        link.tell(Pulse(frames=link.frames_sent, control=self._feed.history.version))

    def _sync(self, instance: Instance) -> None:
        for link in instance.links:
            link.to_confirm = self._feed.history.version
            link.tell(link.briefer.of_limits(), Sync(control=link.to_confirm))

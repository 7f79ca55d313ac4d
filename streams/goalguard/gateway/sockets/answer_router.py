"""All connected instances: hands each answer to its socket, and tells all of them of a new policy or halt."""

import asyncio
import time
from collections.abc import Iterator

from pydantic import BaseModel, Field, ValidationError

from goalguard.gateway import metrics
from goalguard.gateway.limits import MAX_CONNECTIONS, MAX_CONNECTIONS_PER_INSTANCE
from goalguard.gateway.sockets.instance import Instance
from goalguard.gateway.sockets.link import TOKEN_LAPSED, Link
from goalguard.gateway.sockets.presence import Announcer
from goalguard.kafka.control_feed import ControlFeed
from goalguard_schemas.wire import Pulse, Sync

SWEEP_S = 2


class _Decision(BaseModel):
    dry_run: bool = Field(False, alias="dryRun")


class Address(BaseModel):
    """The part of an answer that routing needs. The rest passes through unread."""

    meter: str
    seq: int
    gate: int | None = None
    decision: _Decision | None = None


class AnswerRouter:
    def __init__(self, feed: ControlFeed, announcer: Announcer) -> None:
        self._feed = feed
        self._announcer = announcer
        self._instances: dict[bytes, Instance] = {}
        self._connections = 0
        metrics.CONNECTIONS.set_function(lambda: self._connections)
        metrics.INSTANCES.set_function(lambda: len(self._instances))

    def full(self, name: str) -> str | None:
        """Why this instance may not open another connection, if it may not."""
        if self._connections >= MAX_CONNECTIONS:
            return f"This gateway has its {MAX_CONNECTIONS:,} connections. Start another."
        instance = self._instances.get(name.encode())
        if instance and len(instance.links) >= MAX_CONNECTIONS_PER_INSTANCE:
            return f"An instance may have {MAX_CONNECTIONS_PER_INSTANCE} connections. Enrol each host on its own."
        return None

    def join(self, link: Link) -> Instance:
        instance = self._instances.setdefault(link.caller.name.encode(), Instance())
        instance.links.append(link)
        self._connections += 1
        return instance

    def leave(self, link: Link, instance: Instance) -> None:
        instance.drop(link)
        self._connections -= 1
        if not instance.links:
            del self._instances[link.caller.name.encode()]
        self.announce(link, instance)

    def announce(self, link: Link, instance: Instance) -> None:
        self._announcer.changed(link, instance.links)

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
        route.link.send(value.decode())
        if route.unanswered and route.unanswered[0].id == address.gate:
            gate, since = route.unanswered
            metrics.GATE_SECONDS.labels(gate.kind).observe(time.monotonic() - since)
            route.unanswered = None

    async def follow_control(self) -> None:
        history = self._feed.history
        told = history.latest
        while True:
            await self._feed.reach(history.version + 1)
            self._close_lapsed()
            if (history.latest.policy_version, history.latest.halts) != (told.policy_version, told.halts):
                told = history.latest
                frame = Sync(control=history.version).to_json().decode()
                for link in self._links():
                    link.tell(link.briefer.of_limits())
                    link.send(frame)

    def pulse(self) -> None:
        control = self._feed.history.version
        for link in self._links():
            link.tell(Pulse(frames=link.frames_sent, control=control))

    async def sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_S)
            self._close_lapsed()
            for link in self._links():
                link.check_writes()

    def _close_lapsed(self) -> None:
        for link in self._links():
            if lapsed := link.caller.lapsed(self._feed.history.revoked):
                link.close(TOKEN_LAPSED, lapsed)

    def _links(self) -> Iterator[Link]:
        return (link for instance in self._instances.values() for link in instance.links)

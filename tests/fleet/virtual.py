"""The simulated fleet against the real guard and ledger, in memory and on a virtual clock.

Minutes of leases and heartbeats pass in moments, and a seed gives the same run every time.
"""

import asyncio
import selectors
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from goalguard.demo.fleet import Fleet
from goalguard.demo.fleet.connector import Connector
from goalguard.guard.briefing import briefing
from goalguard.policy.files import parse
from goalguard.simulation import Simulation
from goalguard_schemas import wire
from goalguard_schemas.control import PolicyApplied
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Reported
from tests.fleet.rush import policy

START_MS = int(datetime(2026, 3, 4, 9, tzinfo=UTC).timestamp() * 1000)
HOP_S = 0.005
TICK_S = 0.1


class _SkipsWaits(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "nothing is scheduled, so this would wait for ever"
        self.now += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _SkipsWaits()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def run(coroutine):
    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        return runner.run(coroutine)


class _Socket:
    def __init__(self, guard, instance):
        self.guard, self.instance = guard, instance
        self.frames, self.sent = asyncio.Queue(), 0

    async def send(self, text):
        await asyncio.sleep(HOP_S)
        self.guard.receive(self, wire.UPSTREAM.validate_json(text))

    async def recv(self):
        due, text = await self.frames.get()
        await asyncio.sleep(due - asyncio.get_running_loop().time())
        return text

    def deliver(self, frame):
        self.sent += 1
        self.frames.put_nowait((asyncio.get_running_loop().time() + HOP_S, frame.to_json()))


class VirtualGuard:
    """Stands where the gateway, Kafka and the workers would. `events` and `produced` are what the topics would hold."""

    def __init__(self, policy):
        self.simulation = Simulation()
        self.events, self.produced = [], []
        self._sockets = {}
        self.simulation.apply(
            PolicyApplied(id="first", who="test", at=START_MS, reason="", policy=parse(policy), text=policy)
        )

    @asynccontextmanager
    async def fleet(self, seed, **options):
        async with Fleet([], lambda *_: "", seed, dial=self._dial, start_ms=START_MS, **options) as self._fleet:
            self._fleet.spawn(self._tick())
            self._fleet.spawn(self._pulse())
            yield self._fleet

    def apply(self, kind, **fields):
        """An operator's action, such as `apply(Halt, labels={})`."""
        version = self.simulation.history.version + 1
        entry = kind(id=f"entry-{version}", who="test", at=self._fleet.now_ms(), reason="test", **fields)
        self._route(self.simulation.apply(entry))
        for socket in self._sockets.values():
            self._brief(socket)
            socket.deliver(wire.Sync(control=version))
        return entry

    def _brief(self, socket):
        terms = self.simulation.history.latest.terms(socket.instance.id, socket.instance.labels)
        socket.deliver(briefing(terms, self._fleet.now_ms(), {}))

    def receive(self, socket, frame):
        if isinstance(frame, wire.Send):
            now, instance = self._fleet.now_ms(), socket.instance
            event = Reported(
                received=now,
                control=self.simulation.history.version,
                instance=instance.id,
                labels=instance.labels,
                at=now - frame.age_ms,
                report=frame.report,
            )
            self.events.append(event)
            socket.deliver(wire.Ack(meter=frame.report.meter, seq=frame.report.seq))
            self._route(self.simulation.feed(event))

    @asynccontextmanager
    async def _dial(self, instance):
        socket = self._sockets[instance.id] = _Socket(self, instance)
        socket.deliver(wire.Welcome(instance=instance.id, labels={}, control=self.simulation.history.version))
        self._brief(socket)
        try:
            yield socket
        finally:
            if self._sockets[instance.id] is socket:
                del self._sockets[instance.id]

    async def _tick(self):
        while True:
            await asyncio.sleep(TICK_S)
            self._route(self.simulation.advance(self._fleet.now_ms()))

    async def _pulse(self):
        while True:
            await asyncio.sleep(wire.HEARTBEAT_MS / 1000)
            for socket in self._sockets.values():
                socket.deliver(wire.Pulse(frames=socket.sent, control=self.simulation.history.version))

    def _route(self, produced):
        self.produced += produced
        for answer in produced:
            wanted = isinstance(answer, Answer) and not (answer.decision and answer.decision.dry_run)
            if wanted and (socket := self._sockets.get(answer.key.partition("/")[0])):
                socket.deliver(answer)


def run_rush(rush, seed, *, check_then_charge=False):
    """The percentage of the budget that gets spent."""
    guard = VirtualGuard(policy() if check_then_charge else policy(rush.budget))

    async def spend():
        async with guard.fleet(seed, connector=rush.check_then_charge() if check_then_charge else Connector) as fleet:
            return await rush.run(fleet)

    return run(spend())

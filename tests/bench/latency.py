"""A gate's round trip at the connector's socket, through the whole system with budgets, against a bare echo.

The echo carries the same frames over the same hops. So a gate for which the guard had to ask the ledger takes those
two further hops in the echo too.

The ratio is that of a quiet fleet, whose gates wait for no batch; its few sessions are played faster than life. A busy
fleet's round gates do wait, and are timed apart.
"""

import asyncio
import gc
import json
import time
from contextlib import AsyncExitStack, suppress
from statistics import mean, median

import psutil
from websockets.asyncio.client import connect

from goalguard.auth import issue
from goalguard.gateway.kafka.crowd import BUSY_SESSIONS
from goalguard.local.ports import free_port
from goalguard_schemas import wire
from tests.bench import workload
from tests.bench.bench import percentile, say
from tests.bench.ground import ground

GIVE_UP_S = 10
MAX_BUSY_PERCENT = 60


async def paced(plan, rate, send):
    """Calls `send(item, due)` for each. Times count from when it was due, so a stall counts against all it delays."""
    began = time.monotonic()
    for index, item in enumerate(plan):
        due = began + index / rate
        if (early := due - time.monotonic()) > 0:
            await asyncio.sleep(early)
        await send(item, due)


class Hosts:
    """One socket for each instance. A gate is named by its session and its id."""

    def __init__(self):
        self.waits_ms = {}
        self.by_ledger = set()  # the gates whose answers came with a lease
        self.busy = []  # the percentage of the machine that was in use, in each turn
        self._sockets = {}
        self._open = {}

    async def dial(self, cleanup, port, secret, copies):
        for instance, team in {copy.instance: copy.team for copy in copies}.items():
            token = issue(secret, role="instance", name=instance, labels={"team": team, "env": "ci"})
            options = {"additional_headers": {"authorization": f"Bearer {token}"}, "compression": None, "proxy": None}
            dialling = connect(f"ws://127.0.0.1:{port}{wire.PATH}", subprotocols=[wire.PROTOCOL], **options)
            socket = self._sockets[instance] = await cleanup.enter_async_context(dialling)
            await socket.send(wire.Hello(connector="bench").to_json(), text=True)
            cleanup.callback(asyncio.create_task(self._listen(socket)).cancel)

    async def play(self, plan, rate, detours=()):
        """Sends the reports, and returns once their gates are answered. Those in `detours` are marked for the echo."""
        frames = []
        for copy, step in plan:
            gate = step.gate and (copy.session, step.gate)
            frames.append((self._sockets[copy.instance], gate, b"L" * (gate in detours) + copy.named(step.frame)))
        psutil.cpu_percent()
        await paced(frames, rate, self._send)
        self.busy.append(psutil.cpu_percent())
        with suppress(TimeoutError):
            async with asyncio.timeout(GIVE_UP_S):
                while self._open:
                    await asyncio.sleep(0.05)
        for gate in list(self._open):
            self._close(gate)  # it counts with all the time that it has waited

    def forget(self):
        self.waits_ms, self.busy = {}, []

    async def _send(self, item, due):
        socket, gate, frame = item
        if gate:
            self._open.setdefault(gate, due)
        await socket.send(frame, text=True)

    async def _listen(self, socket):
        async for text in socket:
            frame = json.loads(text)
            assert frame["type"] != "refused", frame
            if frame["type"] == "report":
                self._close((frame["report"]["session"], frame["report"]["gate"]["id"]))
            elif frame["type"] == "answer" and frame.get("gate"):
                gate = frame["key"].split("/")[1], frame["gate"]
                self._close(gate)
                if frame["cause"].startswith("lease"):
                    self.by_ledger.add(gate)

    def _close(self, gate):
        if gate in self._open:
            self.waits_ms[gate] = 1000 * (time.monotonic() - self._open.pop(gate))


def measure(bench):
    workload.tracks()  # recorded on an event loop of its own
    size = bench.size
    quiet = _compare(bench, "A quiet fleet", BUSY_SESSIONS - 1, size.quiet_rate, size.turns)
    busy = _compare(bench, "A busy fleet", workload.sessions_for(size.busy_rate), size.busy_rate, 2)
    return quiet | {"busy_gate_p99_ms": busy["gate_p99_ms"]}


def _compare(bench, fleet, sessions, rate, turns):
    ours, echo = asyncio.run(_play_in_turns(bench, sessions, rate, turns))
    assert ours.waits_ms.keys() == echo.waits_ms.keys(), "the two did not carry the same gates"
    asked_ledger = len(ours.by_ledger & ours.waits_ms.keys())
    say(f"{fleet}: {len(ours.waits_ms):,} gates at {rate} reports a second; {asked_ledger:,} needed the ledger")
    p99 = {}
    for name, hosts in ("goalguard", ours), ("echo", echo):
        waits = list(hosts.waits_ms.values())
        p99[name] = percentile(waits, 0.99)
        say(f"  {name}: median {median(waits):.1f} ms, p99 {p99[name]:.1f} ms, machine {mean(hosts.busy):.0f}% busy")
    busy = max(mean(ours.busy), mean(echo.busy))
    if busy > MAX_BUSY_PERCENT:
        say(f"  The machine was over {MAX_BUSY_PERCENT}% busy, so these waits are mostly for its CPU.")
    return {
        "gate_p99_vs_echo": p99["goalguard"] / p99["echo"],
        "gate_p99_ms": p99["goalguard"],
        "echo_p99_ms": p99["echo"],
        "gate_machine_busy_percent": busy,
    }


async def _play_in_turns(bench, sessions, rate, turns):
    openings, turn = workload.openings(sessions), rate * bench.size.turn_s
    plan = workload.schedule(sessions, turn * turns)
    ours, echo = Hosts(), Hosts()
    async with ground(bench) as guarded, ground(bench) as bare, AsyncExitStack() as cleanup:
        echo_port = free_port()
        gateway = guarded.program("gateway")
        guarded.program("worker")
        bare.script("peers.echo", str(echo_port), port=echo_port)
        bare.script("peers.echo")
        await guarded.ready(*guarded.parts, *bare.parts)
        secret = guarded.settings.secret.get_secret_value()
        for hosts, port in (ours, gateway.port), (echo, echo_port):
            await hosts.dial(cleanup, port, secret, [copy for copy, _ in openings])
            await hosts.play(openings, 3 * rate, ours.by_ledger)
            hosts.forget()

        gc.disable()  # a pause of this process would count as a wait
        cleanup.callback(gc.enable)
        for start in range(0, len(plan), turn):
            await ours.play(plan[start : start + turn], rate)
            await echo.play(plan[start : start + turn], rate, ours.by_ledger)
    return ours, echo

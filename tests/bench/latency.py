"""A gate's round trip at the connector's socket, through the real gateway and worker, against a bare echo."""

import asyncio
import gc
import re
import time
from contextlib import AsyncExitStack
from statistics import mean, median

import psutil
from websockets.asyncio.client import connect

from goalguard.auth import issue
from goalguard.local.ports import free_port
from goalguard_schemas import topics, wire
from tests.bench import workload
from tests.bench.ground import WAIT_S, by_partition, cpu_s, ground, percentile, say

_ADDRESS = re.compile(rb'(session-[0-9a-f]{8}).*?"seq":(\d+)')


async def paced(plan, rate, send):
    """Calls `send(item, due)` for each. Times count from when it was due, so a stall counts against all it delays."""
    began = time.monotonic()
    for index, item in enumerate(plan):
        due = began + index / rate
        if (early := due - time.monotonic()) > 0:
            await asyncio.sleep(early)
        await send(item, due)


class Hosts:
    """One socket for each instance."""

    def __init__(self):
        self.sockets, self.open, self.waits = {}, {}, []

    async def dial(self, stack, port, secret, copies):
        for instance, team in {copy.instance: copy.team for copy in copies}.items():
            token = issue(secret, role="instance", name=instance, labels={"team": team, "env": "ci"})
            options = {"additional_headers": {"authorization": f"Bearer {token}"}, "compression": None, "proxy": None}
            dialling = connect(f"ws://127.0.0.1:{port}{wire.PATH}", subprotocols=[wire.PROTOCOL], **options)
            socket = self.sockets[instance] = await stack.enter_async_context(dialling)
            await socket.send(wire.Hello(connector="bench").to_json(), text=True)
            stack.callback(asyncio.create_task(self._listen(socket)).cancel)

    async def play(self, plan, rate):
        """Each gate's wait in milliseconds."""
        frames = [(copy, step, copy.named(step.frame)) for copy, step in plan]
        self.waits = []
        await paced(frames, rate, self._send)
        async with asyncio.timeout(WAIT_S):
            while self.open:
                await asyncio.sleep(0.05)
        return self.waits

    async def _send(self, item, due):
        copy, step, frame = item
        if step.gate:
            self.open[copy.session[:16].encode(), step.seq] = due
        await self.sockets[copy.instance].send(frame, text=True)

    async def _listen(self, socket):
        while True:
            frame = await socket.recv(decode=False)
            found = b'"gate":null' not in frame and _ADDRESS.search(frame)
            if found and (due := self.open.pop((found[1], int(found[2])), None)):
                self.waits.append((time.monotonic() - due) * 1000)


async def measure(broker, size):
    turn = size.rate * size.turn_s
    warm_up, plan = workload.openings(size.sessions), workload.schedule(size.sessions, turn * size.turns * 3 // 2)
    async with ground(broker) as ours, ground(broker) as bare, AsyncExitStack() as stack:
        await ours.write(topics.SESSIONS_TABLE, by_partition(workload.rows(size.sessions)))
        port = free_port()
        parts = {
            "goalguard": [ours.program("gateway"), ours.program("worker")],
            "echo": [bare.script("peers.echo", str(port), port=port), bare.script("peers.echo")],
        }
        hosts = {name: Hosts() for name in parts}
        for name, at in ("goalguard", parts["goalguard"][0].port), ("echo", port):
            await ours.ready(*parts[name])
            await hosts[name].dial(stack, at, ours.settings.secret.get_secret_value(), [copy for copy, _ in warm_up])
            await hosts[name].play(warm_up, size.rate)

        full = await compare(hosts, parts, plan[: turn * size.turns], size.rate, size)
        half = await compare(hosts, parts, plan[turn * size.turns :], size.rate // 2, size)
    return {
        "gate_p99_vs_echo": full["goalguard"] / full["echo"],
        "gate_p99_ms": full["goalguard"],
        "echo_p99_ms": full["echo"],
        "gate_p99_vs_echo_at_half_rate": half["goalguard"] / half["echo"],
    }


async def compare(hosts, parts, plan, rate, size):
    """The p99 of each. The two take turns, so that both see the same moods of the machine."""
    turns, cores = {name: [] for name in parts}, {name: [] for name in parts}
    gc.disable()
    for start in range(0, len(plan), rate * size.turn_s):
        for name in parts:
            before = [cpu_s(part) for part in parts[name]]
            psutil.cpu_percent()
            turns[name].append(await hosts[name].play(plan[start : start + rate * size.turn_s], rate))
            used = [(cpu_s(part) - was) / size.turn_s for part, was in zip(parts[name], before, strict=True)]
            cores[name].append([*used, psutil.cpu_percent()])
            await asyncio.sleep(1)  # for the worker's last snapshot
    gc.enable()

    say(f"A gate's round trip at {rate:,} events a second, in ms: median, p99, and cores used by each hop")
    p99 = {}
    for name, waits in turns.items():
        every = [wait for one in waits for wait in one]
        p99[name] = percentile(every, 0.99)
        each = ", ".join(f"{percentile(one, 0.99):.0f}" for one in waits)
        gateway, worker, machine = map(mean, zip(*cores[name], strict=True))
        load = f"gateway {gateway:.2f}, worker {worker:.2f}, machine {machine:.0f}% busy"
        say(f"  {name:12}{median(every):7.1f}{p99[name]:7.1f}   {load}   ({len(every):,} gates; p99 by turn {each})")
    return p99

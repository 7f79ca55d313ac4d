"""What may not be traded for cost: how soon a stop shows, a loss heals, and a dead worker is replaced or noticed.

All happen in a working fleet with a budget, whose connectors keep the real plugin's heartbeats.
"""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from dataclasses import replace

import httpx

from goalguard.demo.fleet import Fleet, Habits
from goalguard.demo.fleet.link import dial_gateway
from goalguard_schemas import wire
from tests.bench.bench import say
from tests.fleet import rush, virtual

POLICY = "limits: {maxUsd: 25}\nbudgets: [{name: team, per: team, window: month, maxUsd: 100000}]"
WORKING = Habits(
    rounds=(250, 250), calls=(1, 1), call_s=(1, 2), job_chance=0, child_chance=0, stall_chance=0, person_s=None
)
BUILDING = replace(WORKING, job_chance=1, job_s=(3, 3))
INSTANCES = 40
GIVE_UP_S = 60


def _is_gate_report(frame):
    return frame["type"] == "report" and frame["report"].get("gate")


def _is_gate_answer(frame):
    return frame["type"] == "answer" and frame.get("gate")


def _is_end_of_job(frame):
    return frame["type"] == "report" and frame["report"]["goal"].get("held") and not frame["report"].get("jobs")


def _is_resume(frame):
    return frame["type"] == "answer" and (frame.get("decision") or {}).get("action") == "resume"


# Each is the name of an instance, with its habits and the frame that it loses.
LOSSES = {
    "gate": (WORKING, _is_gate_report),
    "answer": (WORKING, _is_gate_answer),
    "end-of-job": (BUILDING, _is_end_of_job),
    "resume": (BUILDING, _is_resume),
}


class LossySocket:
    """Once armed, it loses the next such frame as if beyond the gateway, where neither end can see it happen.

    So a lost report is acknowledged all the same, and the gateway's count of its frames is made to come out right.
    """

    def __init__(self, socket):
        self.loses = None
        self.lost = asyncio.Event()
        self._socket = socket
        self._inbox = asyncio.Queue()
        self._extra_frames = 0  # that the connector has had, beyond those that the gateway sent

    def __getattr__(self, name):
        return getattr(self._socket, name)

    async def send(self, text):
        if self._is_lost(text):
            report = json.loads(text)["report"]
            self._inbox.put_nowait(wire.Ack(meter=report["meter"], seq=report["seq"]).to_json())
            self._extra_frames += 1
        else:
            await self._socket.send(text)

    async def recv(self):
        return await self._inbox.get()

    async def pump(self):
        async for text in self._socket:
            frame = json.loads(text)
            if self._is_lost(text):
                self._extra_frames -= 1
            elif frame["type"] == "pulse":
                self._inbox.put_nowait(json.dumps(frame | {"frames": frame["frames"] + self._extra_frames}))
            else:
                self._inbox.put_nowait(text)

    def _is_lost(self, text):
        if self.loses and not self.lost.is_set() and self.loses(json.loads(text)):
            self.lost.set()
            return True
        return False


class Drill:
    def __init__(self, stack):
        self._stack = stack
        self._sockets = {}
        self._api = httpx.AsyncClient(
            base_url=stack.url, headers={"authorization": f"Bearer {stack.token()}"}, timeout=60, trust_env=False
        )
        self._fleet = Fleet([stack.url], lambda name, labels: stack.token("instance", name, labels), 1, dial=self._dial)

    async def run(self):
        async with self._fleet as fleet, self._api:
            hosts = [fleet.add(f"host-{n}", {"team": f"team-{n % 10}"}, WORKING) for n in range(INSTANCES)]
            lossy = [fleet.add(name, {"team": "lossy"}, habits) for name, (habits, _) in LOSSES.items()]
            fleet.start()
            await fleet.until(lambda: all(session.truth.tokens for session in fleet.sessions))
            figures = {"block_shown_s": await self._block(hosts.pop(0)), "halt_shown_s": await self._halt(hosts.pop(0))}
            healed = await asyncio.gather(*map(self._lose_a_frame, lossy))
            say("A loss healed in: " + ", ".join(f"{name} {s:.1f} s" for name, s in zip(LOSSES, healed, strict=True)))
            figures["lost_event_healed_s"] = max(healed)
            figures["worker_replaced_s"] = await self._kill_one_worker(hosts)
            figures["dead_worker_noticed_s"] = await self._kill_the_last_worker()
            return figures

    async def _block(self, host):
        order = {"session": host.sessions[0].key, "action": "block", "reason": "drill", "waitMs": 0}
        return await self._until_shown_stopped(host, "/v1/orders", order)

    async def _halt(self, host):
        halt = {"labels": {"instance": host.id}, "reason": "drill", "waitMs": 0}
        return await self._until_shown_stopped(host, "/v1/halts", halt)

    async def _until_shown_stopped(self, host, path, body):
        """Seconds from the operator's request until the list that the console reads has the goal as stopped."""

        async def state():
            listed = await self._api.get("/v1/sessions", params={"label": f"instance={host.id}"})
            rows = listed.json().get("sessions", [])  # there are none until the views have started
            return rows[0]["state"] if rows else None

        async def is_stopped():
            return await state() == "blocked"

        await _seconds_until(state)
        began = time.monotonic()
        (await self._api.post(path, json=body)).raise_for_status()
        await _seconds_until(is_stopped)
        return time.monotonic() - began

    async def _lose_a_frame(self, host):
        """Seconds from the loss until the goal starts its next round."""
        socket, goal = self._sockets[host.id], host.sessions[0].goal
        socket.loses = LOSSES[host.id][1]
        await asyncio.wait_for(socket.lost.wait(), GIVE_UP_S)
        began, rounds = time.monotonic(), goal.rounds
        try:
            await self._fleet.until(lambda: goal.rounds > rounds, GIVE_UP_S)
        except TimeoutError:
            say(f"The loss of a frame ({host.id}) had not healed after {GIVE_UP_S} s, so its true figure is larger.")
        return time.monotonic() - began

    async def _kill_one_worker(self, hosts):
        """The longest that a gate waited."""
        sessions = [host.sessions[0] for host in hosts]
        killed_at = asyncio.get_running_loop().time()
        self._stack.workers[1].kill()

        def later_gates(session):
            return [hold for hold in session.truth.holds if hold.opened > killed_at]

        await self._fleet.until(lambda: all(any(hold.action for hold in later_gates(s)) for s in sessions), GIVE_UP_S)
        return max(hold.waited_s for session in sessions for hold in later_gates(session))

    async def _kill_the_last_worker(self):
        """Seconds until the gateway says that it is not ready."""

        async def is_ready():
            return (await self._api.get("/readyz")).is_success

        async def is_unready():
            return not await is_ready()

        await _seconds_until(is_ready)
        self._stack.workers[0].kill()
        return await _seconds_until(is_unready)

    @asynccontextmanager
    async def _dial(self, instance):
        async with dial_gateway(instance) as socket:
            if instance.id not in LOSSES:
                yield socket
                return
            lossy = self._sockets[instance.id] = LossySocket(socket)
            pumping = asyncio.create_task(lossy.pump())
            try:
                yield lossy
            finally:
                pumping.cancel()


async def _seconds_until(condition):
    began = time.monotonic()
    async with asyncio.timeout(GIVE_UP_S):
        while not await condition():
            await asyncio.sleep(0.1)
    return time.monotonic() - began


def measure(bench):
    with bench.stack(POLICY, workers=2) as stack:
        figures = asyncio.run(Drill(stack).run())
    say("Recovery, in seconds: " + ", ".join(f"{name[:-2]} {seconds:.1f}" for name, seconds in figures.items()))
    return figures


def measure_rush(bench):
    """On a virtual clock, since the leases of the lost hosts take minutes to run out."""
    instances = bench.size.rush_instances
    percent = virtual.run_rush(rush.Rush("tokens", 200_000_000 * instances // 300, instances), seed=1)
    say(f"A rush of {instances} instances on one budget spent {percent:.2f}% of it")
    return {"rush_percent": percent}

"""Drives the local stack in GOALGUARD_HOME with a simulated fleet. Each line of input is a request, answered by a line.

It runs on the Python of the install that is measured, so the fleet speaks as that version's connector does. So it may
use only what every version has. The hosts, their habits and the seed are fixed here, so all get the same work.
"""

import asyncio
import json
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from importlib.resources import files

import httpx
import yaml

from goalguard import settings
from goalguard.demo.fleet import Fleet, Habits
from goalguard.demo.fleet.link import dial_gateway
from goalguard_schemas.policy import Limits

SEED = 1
TEAMS = 12
# On top of the starter policy. A version is given those that it knows.
LIMITS = {
    "maxRepeatedRounds": 3,
    "maxUnattendedRounds": 40,
    "maxUsd": 5,
    "maxTokens": "50M",
    "maxGoalRounds": 200,
    "maxGoalMs": "8h",
    "jobGraceMs": "25m",  # longer than any wait here, or a version that has it would play more rounds
}
OVERRIDES = [{"match": {"env": "ci"}, "limits": {"maxGoalRounds": 14, "maxTokens": "2M"}}]
BUDGETS = [
    {"name": "team", "per": "team", "window": "month", "maxUsd": 200},
    {"name": "ci", "match": {"env": "ci"}, "window": "month", "maxTokens": "20000M"},
]

LAPTOP = Habits(
    idle_s=(0, 20),
    rounds=(5, 40),
    call_s=(2, 9),
    call_tokens=(15_000, 160_000),
    job_chance=0.12,
    job_s=(15, 240),
    child_chance=0.06,
    stall_chance=0.08,
    person_s=(40, 400),
    away_s=(60, 300),
)
CI = replace(LAPTOP, idle_s=(0, 6), rounds=(2, 16), call_s=(1.5, 6), job_s=(10, 150), stall_chance=0.2, person_s=None)
SERVER = replace(LAPTOP, sessions=2, rounds=(20, 120), child_chance=0.15, person_s=None)
HOSTS = (("dev", LAPTOP), ("ci", CI), ("dev", LAPTOP), ("prod", SERVER), ("ci", CI))
WAITER = Habits(call_s=(0.1, 0.3), job_chance=1, job_s=(9e4, 9e4), child_chance=0, stall_chance=0, person_s=None)


def limits():
    starter = yaml.safe_load((files("goalguard.policy") / "starter.yml").read_text())
    known = {field.alias for field in Limits.model_fields.values()}
    return starter["limits"] | {key: value for key, value in LIMITS.items() if key in known}


class LongWaiter:
    """The socket of a host whose goal seems to have begun its wait long before the window does.

    A version may ask for heartbeats less often than the window is long, and goals that had only just begun would then
    send none in it. So until the window opens, the next heartbeat is set to this host's own point in the period.
    """

    def __init__(self, socket, window, point):
        self._socket = socket
        self._opens_at, self._window_s = window
        self._point = point  # from 0 to 1

    def __getattr__(self, name):
        return getattr(self._socket, name)

    async def recv(self):
        text = await self._socket.recv()
        frame, early_s = json.loads(text), self._opens_at - time.time()
        if early_s <= 0 or frame.get("quietMs", 0) <= 1000 * self._window_s:
            return text
        return json.dumps(frame | {"quietMs": round(1000 * early_s + self._point * frame["quietMs"])})


class Watched:
    """The socket of a host, which notes when a session of it is answered."""

    def __init__(self, socket, answered):
        self._socket = socket
        self._answered = answered

    def __getattr__(self, name):
        return getattr(self._socket, name)

    async def recv(self):
        text = await self._socket.recv()
        if '"type":"answer"' in text:
            self._answered()
        return text


class Driver:
    def __init__(self, api):
        self._api = api
        self._tokens = {}
        self._counted_at = 0
        self._waiters = {}  # the arguments of each one's `LongWaiter`
        self._unanswered = set()  # since an outage
        url = str(api.base_url).removesuffix("/v1/")
        self.fleet = Fleet([url], lambda name, _: self._tokens[name], SEED, dial=self._dial)

    async def apply_policy(self):
        policy = {"limits": limits(), "overrides": OVERRIDES, "budgets": BUDGETS}
        await self._call("PUT", "/policy", json={"text": yaml.safe_dump(policy)})

    async def use_gateways(self, urls):
        self.fleet.urls = urls

    async def wait(self, instances, spread_s, window):
        """Adds hosts whose one goal waits for a job that never ends. `window` is a start and a length."""
        habits = replace(WAITER, idle_s=(0, spread_s))
        self._waiters = {f"waiter-{number}": (window, (number + 0.5) / instances) for number in range(instances)}
        await self._start({name: (number, "dev", habits) for number, name in enumerate(self._waiters)})

    async def work(self, instances, teams=TEAMS):
        """Takes the waiting hosts away, and adds working ones until there are that many."""
        for instance in self.fleet.instances:
            if instance.id in self._waiters:
                instance.kill()
        hosts = {f"host-{number}": (number, *HOSTS[number % len(HOSTS)]) for number in range(instances)}
        await self._start({name: host for name, host in hosts.items() if name not in self._tokens}, teams)

    async def count(self):
        """What the hosts themselves say that they did. The gates are those that opened since the last count."""
        sessions = self.fleet.sessions
        since, self._counted_at = self._counted_at, asyncio.get_running_loop().time()
        gates = [hold for session in sessions for hold in session.truth.holds if hold.opened > since]
        return {
            "calls": sum(session.truth.counts["calls"] for session in sessions),
            "tokens": self.fleet.tokens,
            "reports": self.fleet.reports,
            "waiting": sum(bool(session.goal and session.goal.held == "jobs-pending") for session in sessions),
            "round_waits_ms": [1000 * gate.waited_s for gate in gates if gate.kind == "round"],
            "call_gates": sum(gate.kind == "call" for gate in gates),
            "unanswered": sum(gate.action is None for gate in gates),
        }

    async def halt(self, labels):
        """The seconds until every connected host that matches has confirmed, and how many are in each state."""
        began = time.monotonic()
        progress = await self._call("POST", "/halts", json={"labels": labels, "reason": "bench", "waitMs": 25_000})
        while progress["pending"] and time.monotonic() - began < 100:
            progress = await self._call("GET", f"/halts/{progress['halt']['id']}", params={"waitMs": 25_000})
        return time.monotonic() - began, {
            state: len(progress[state]) for state in ("confirmed", "pending", "outOfReach")
        }

    async def send_people_home(self):
        self.fleet.closing = True

    async def expect_outage(self, url):
        self._unanswered = {instance.id for instance in self.fleet.instances if instance.url == url}

    async def unanswered(self):
        """How many of that gateway's hosts have had no answer on a later connection."""
        return len(self._unanswered)

    async def booked(self):
        """The tokens in the spend report, and in the teams' budgets."""
        report = await self._call("GET", "/report", params={"since": "1d"})
        [teams] = (await self._call("GET", "/budgets", params={"budget": "team"}))["budgets"]
        return {"report": report["total"]["tokens"], "budgets": sum(pool["spent"]["tokens"] for pool in teams["pools"])}

    async def _start(self, hosts, teams=TEAMS):
        enrolment = {"role": "enrolment", "name": "bench", "labels": {"team": "*", "env": "*"}}
        headers = {"authorization": f"Bearer {(await self._call('POST', '/tokens', json=enrolment))['token']}"}
        added = []
        for name, (number, env, habits) in hosts.items():
            labels = {"team": f"team-{number % teams}", "env": env}
            enrolled = await self._call("POST", "/enrol", json={"name": name, "labels": labels}, headers=headers)
            self._tokens[name] = enrolled["token"]
            added.append(self.fleet.add(name, labels, habits))
        for instance in added:
            instance.start()

    @asynccontextmanager
    async def _dial(self, instance):
        async with dial_gateway(instance) as socket:
            if instance.id in self._waiters:
                yield LongWaiter(socket, *self._waiters[instance.id])
            else:
                yield Watched(socket, partial(self._unanswered.discard, instance.id))

    async def _call(self, method, path, **options):
        response = await self._api.request(method, path, **options)
        assert response.is_success, f"{method} {path}: {response.text}"
        return response.json()


async def main():
    found = settings.load()
    headers = {"authorization": f"Bearer {found.token.get_secret_value()}"}
    async with httpx.AsyncClient(base_url=f"{found.url}/v1", headers=headers, timeout=60, trust_env=False) as api:
        driver = Driver(api)
        async with driver.fleet:
            while line := await asyncio.to_thread(sys.stdin.readline):
                request, *arguments = json.loads(line)
                print(json.dumps(await getattr(driver, request)(*arguments)), flush=True)


if __name__ == "__main__":
    asyncio.run(main())

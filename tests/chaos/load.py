"""The work that goes on under the faults: the fleet, its policy, and an operator."""

from contextlib import suppress
from dataclasses import replace
from itertools import count

import yaml

from goalguard.demo.fleet import Habits

# Microdollars a million tokens, so also picodollars a token: uncached input, output, cache reads, cache writes.
PRICES = {
    "sim/small": (270_000, 1_100_000, 70_000, 270_000),
    "sim/large": (3_000_000, 15_000_000, 300_000, 3_750_000),
    "deepseek-official/deepseek-v4-flash": (140_000, 280_000, 28_000, 140_000),
}
# `open` has no budget. `tight` has a second one, which keeps running out.
TEAMS = ("red", "green", "tight", "open")
TIGHT_TOKENS_EACH = 100_000
PLENTY = 10**13

_ATTENDED = Habits(
    idle_s=(0, 0.5),
    rounds=(2, 9),
    calls=(1, 2),
    call_s=(0.2, 1.4),
    models=("sim/small", "sim/large"),
    job_chance=0.15,
    job_s=(0.5, 4),
    child_chance=0.06,
    stall_chance=0.12,
    person_s=(1, 14),
    away_s=(0.5, 4),
)
_UNATTENDED = replace(_ATTENDED, person_s=None)
# Gives up on the guard early, so that every outage has hosts that act alone.
_IMPATIENT = replace(_UNATTENDED, heartbeat_s=1, contact_s=2.5)
HABITS = (_ATTENDED, _UNATTENDED, _IMPATIENT)


def enlist(fleet, instances):
    for number in range(instances):
        team = TEAMS[number % len(TEAMS)]
        labels = {"team": team, "budgeted": "no" if team == "open" else "yes"}
        fleet.add(f"{team}-{number}", labels, HABITS[number % len(HABITS)])


def pools(labels):
    """Those that an instance's spend is booked to."""
    if labels["budgeted"] == "no":
        return []
    return [f"teams/{labels['team']}", *(["tight/"] if labels["team"] == "tight" else [])]


def policy(instances, barren_rounds=3):
    limits = {"maxBarrenRounds": barren_rounds, "maxRepeatedRounds": 3, "maxTokens": 900_000}
    tight = TIGHT_TOKENS_EACH * instances // len(TEAMS)
    names = ("input", "output", "cacheRead", "cacheWrite")
    return yaml.safe_dump(
        {
            "limits": limits | {"maxDeferMs": 3000, "leaseMs": 20_000, "offlineRounds": 2},
            "overrides": [{"match": {"team": "real"}, "limits": dict.fromkeys(limits)}],
            "budgets": [
                {"name": "teams", "match": {"budgeted": "yes"}, "per": "team", "window": "month", "maxUsd": 10**6},
                {"name": "tight", "match": {"team": "tight"}, "window": "month", "maxTokens": tight},
            ],
            "prices": {m: {n: p / 10**6 for n, p in zip(names, rates, strict=True)} for m, rates in PRICES.items()},
        }
    )


async def operate(world, random, done):
    """Grants, halts and changes the policy until `done()`, and leaves nothing in any goal's way."""
    instances = len(world.fleet.instances)

    async def act(method, path, **body):
        # With an id, trying again after a gateway has died does it only once.
        return await world.api(method, path, json=body | {"id": f"op-{random.getrandbits(40)}", "reason": "fault run"})

    async def pause(longest_s):
        with suppress(TimeoutError):
            await world.fleet.until(done, random.uniform(0.4, 1) * longest_s)

    for turn in count():
        await pause(5)
        halt = await act("POST", "/halts", labels={"team": random.choice(TEAMS)})
        await pause(2)
        await act("POST", f"/halts/{halt['halt']['id']}/release")
        await pause(5)
        await act("PUT", "/policy", text=policy(instances, barren_rounds=2 + turn % 3))
        await pause(5)
        if done():
            break
        await act("POST", "/grants", budget="tight", tokens=TIGHT_TOKENS_EACH * instances // len(TEAMS))
    await act("POST", "/grants", budget="tight", tokens=PLENTY)

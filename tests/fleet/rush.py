"""The rush: a fleet starts all at once on one budget, and some of it dies or goes offline on the way."""

import asyncio
from dataclasses import dataclass
from operator import mul
from random import Random

import yaml

from goalguard.demo.fleet import Habits, person
from goalguard.demo.fleet.connector import Connector

# Microdollars a million tokens, so also picodollars a token: uncached input, output, cache reads.
PRICES = {"sim/small": (500_000, 2_000_000, 50_000), "sim/large": (5_000_000, 20_000_000, 500_000)}
SCRIPT_GAP_S = 0.05  # so about 18 of their calls are in flight at once
WORK = Habits(
    goals=1,
    idle_s=(0, 0),
    rounds=(250, 250),
    call_s=(0.3, 1.5),
    call_tokens=(4_000, 120_000),
    models=tuple(PRICES),
    job_chance=0,
    child_chance=0.05,
    stall_chance=0,
    person_s=None,
    away_s=(0.5, 1),
)


@dataclass(frozen=True)
class Rush:
    unit: str  # "tokens" or "usd"
    limit: int
    instances: int = 300
    lost: float = 0.1  # of the instances die, and as many again go offline
    # The lost stay away until the rest have spent all that they can, what the lost held included. That is the worst
    # time to come back, since what an offline host spent has by then been handed out again.
    stay_away: bool = True

    @property
    def budget(self):
        return {
            "name": self.unit,
            "match": {"unit": self.unit},
            "window": "month",
            f"max{self.unit.title()}": self.limit,
        }

    def percent(self, fleet):
        """Of the budget, by the instances' own count."""
        if self.unit == "tokens":
            return 100 * fleet.tokens / self.limit
        return 100 * picos(fleet) / (self.limit * 10**12)

    async def run(self, fleet, timeout_s=600):
        """Returns the percentage spent once every instance is back and has stopped."""
        for number in range(self.instances):
            fleet.add(f"{self.unit}-{number}", {"unit": self.unit}, WORK)
        random = Random(fleet.seed)
        lost = random.sample(fleet.instances, 2 * round(self.lost * self.instances))
        mishaps = [i.kill for i in lost[::2]] + [i.go_offline for i in lost[1::2]]
        due = sorted(((random.uniform(5, 90), mishap) for mishap in mishaps), key=lambda pair: pair[0])

        fleet.start()
        for percent, mishap in due:
            await fleet.until(lambda percent=percent: self.percent(fleet) >= percent, timeout_s)
            mishap()
        if self.stay_away:
            await fleet.until(lambda: all(stopped(i) for i in fleet.instances if i not in lost), timeout_s)
        for instance in lost:
            instance.start()
            instance.go_online()
        await fleet.until(lambda: fleet.delivered and all(map(stopped, fleet.instances)), timeout_s)
        return self.percent(fleet)

    async def send_messages(self, fleet, count, timeout_s=600):
        """Scripts then ask from new hosts, new sessions and restarted hosts in turn. Returns the percentage spent."""
        random = Random(fleet.seed)
        for number in range(count):
            instance = random.choice(fleet.instances)
            if number % 3 == 0:
                instance = fleet.add(f"{self.unit}-new-{number}", {"unit": self.unit}, WORK)
            elif number % 3 == 1:
                instance.kill()
            instance.start()
            if number % 3 == 2 or not instance.sessions:
                instance.open_session(1)
            person.type_message(instance.sessions[-1])
            await asyncio.sleep(SCRIPT_GAP_S)
        await fleet.until(lambda: fleet.delivered and all(map(stopped, fleet.instances)), timeout_s)
        return self.percent(fleet)

    def check_then_charge(self):
        """The usual way at its best: one exact counter that costs nothing to read, and no call without reading it."""
        rush = self

        class CheckThenCharge(Connector):
            async def may_start_round(self, goal):
                return True

            async def may_call(self, **_):
                instance = self.session.instance
                await instance.fleet.until(lambda: instance.link.connected, None)
                room = rush.percent(instance.fleet) < 100
                if not room:
                    self.session.change("blocked", "guard", "shared-budget")
                return room

            def obey(self, decision):
                """The guard has no say."""

        return CheckThenCharge


def policy(*budgets):
    prices = {
        model: {name: price / 10**6 for name, price in zip(("input", "output", "cacheRead"), rates, strict=True)}
        for model, rates in PRICES.items()
    }
    return yaml.safe_dump({"budgets": list(budgets), "prices": prices})


def picos(fleet):
    usage = (item for session in fleet.sessions for item in session.truth.usage.items())
    return sum(sum(map(mul, buckets, PRICES[model])) for model, buckets in usage)


def stopped(instance):
    return all(s.goal and s.goal.code == "shared-budget" and not s.busy for s in instance.sessions)

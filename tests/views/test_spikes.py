"""The spike rule on simulated fleets: silent through normal weeks, and quick on a runaway.

Its single cases are in tests/core/test_spikes.py, and its delivery is in test_agent.py.
"""

import math
from collections import Counter
from random import Random

import pytest

from goalguard.demo.fleet import backlog, cast
from goalguard.ledger import spikes
from goalguard.ledger.windows import HOUR, MINUTE
from goalguard.list_prices import rates
from goalguard_schemas.ledger import Spend
from tests.core.test_spikes import dollars
from tests.fleet import virtual

DAY = 24 * 60  # in minutes, like every time in the simulated weeks
ARRIVAL_MS = 25_000  # at most: a worker's snapshot, the view agent's look, and the next check


def normal_weeks(seed, first_day, length):
    """Each minute's spend by team, from midnight of that day of the week. Goals come and go at random."""
    random = Random(seed)
    goals_at_noon = {"large": 150, "middling": 30, "small": 4, "abroad": 40}
    at_work, mood = dict.fromkeys(goals_at_noon, 0.0), {}
    for minute in range(first_day * DAY, first_day * DAY + length):
        spent = {}
        for team, peak in goals_at_noon.items():
            day, time = divmod(minute + 8 * 60 * (team == "abroad"), DAY)
            office = min(max(min(time - 8 * 60, 19 * 60 - time) / 90, 0), 1) * (day % 7 < 5)
            wanted = peak * mood.setdefault((team, day), random.uniform(0.6, 1.5)) * (0.05 + office)
            at_work[team] = max(
                at_work[team] + (wanted - at_work[team]) / 15 + random.gauss(0, math.sqrt(wanted / 8)), 0
            )
            spent[team] = 0.08 * at_work[team] * random.lognormvariate(0, 0.25) + 3 * (random.random() < 0.002)
        yesterday = minute // DAY - 1
        if yesterday >= first_day and yesterday % 7 < 5 and 2 * 60 <= minute % DAY < 2 * 60 + 40:
            spent["middling"] += 6  # a batch after each working day, at twice the team's rate by day
        yield dollars(**spent)


def alerts_in(minutes):
    hours = [sum(map(Counter, minutes[start : start + 60]), Counter()) for start in range(0, len(minutes), 60)]
    for now in range(2, len(minutes) + 1):
        before = now - 2
        past = minutes[max(before - spikes.PAST_MINUTES, 0) : before], hours[: before // 60][-spikes.PAST_HOURS :]
        if spikes.above_floor(minutes[before:now]):
            yield from ((now, spike.team) for spike in spikes.find(minutes[before:now], *past))


@pytest.mark.parametrize(("seed", "first_day"), [(1, 0), (2, 5)], ids=["from a Monday", "from a Saturday"])
def test_a_normal_week_is_silent_from_the_day_of_installation_and_a_runaway_at_night_is_not(seed, first_day):
    minutes = list(normal_weeks(seed, first_day, 8 * DAY + 3 * 60))
    began = len(minutes)
    minutes += [minutes[-1] | dollars(small=5)] * 2

    assert list(alerts_in(minutes)) == [(began + 2, "small")]


def test_the_demos_runaway_is_named_within_three_minutes_and_no_other_team_is():
    guard = virtual.VirtualGuard(cast.POLICY)
    feed = guard.simulation.feed

    def feed_at_list_prices(event):
        prices = {model: rates(model, event.at, event.report.last_call) for model in event.report.usage}
        return feed(event.model_copy(update={"rates": prices}))

    guard.simulation.feed = feed_at_list_prices

    async def work():
        async with guard.fleet(seed=5) as fleet:
            cast.enlist(fleet, 24)
            backlog.add_backlogs(fleet)
            fleet.start()
            await fleet.until(lambda: fleet.now_ms() >= planted, None)
            cast.start_runaway(fleet)
            await fleet.until(lambda: fleet.now_ms() >= planted + 3 * MINUTE, None)

    planted = virtual.START_MS + cast.RUNAWAY_AFTER_S * 1000
    virtual.run(work())
    totals, charges = Counter(), []
    for spend in (record for record in guard.produced if isinstance(record, Spend)):
        charges.append((spend.at, spend.labels["team"], spend.picos - totals[spend.key]))
        totals[spend.key] = spend.picos

    def sums(end, length, count):
        found = [Counter() for _ in range(count)]
        for at, team, picos in charges:
            if end - count * length <= at < end:
                found[(at - end) // length][team] += picos
        return found

    def found_at(now):
        before = now - 2 * MINUTE
        past = sums(before - before % MINUTE, MINUTE, 60), sums(before - before % HOUR, HOUR, 24)
        return [spike.team for spike in spikes.find(sums(now, MINUTE, 2), *past)]

    checks = range(virtual.START_MS, planted + 3 * MINUTE - ARRIVAL_MS, 10_000)
    assert {(team, now > planted) for now in checks for team in found_at(now)} == {(cast.RUNAWAY_TEAM, True)}

"""Tells when a team, or the whole fleet, spends several times as fast as it usually does.

Spend is uneven: nights and weekends are quiet, mornings start suddenly, and a batch may run at 02:00. So the usual rate
is not the average, but that of a busy hour. Each day of the past week has a busiest hour, and the second highest of
those counts, so that one day with an incident does not change it. Until there are five days to go by, the highest
counts, or the rate of the last hour's busier minutes if that is more, and a spike must be larger.

A spike is two minutes in a row at several times the usual rate, and above a floor, so that neither one large call nor
a small team's busy spell wakes anyone.
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from goalguard.control import UNLABELLED
from goalguard.ledger.windows import HOUR
from goalguard_schemas.amounts import PICOS_PER_USD, show_usd
from goalguard_schemas.ledger import Alert

TEAM = "team"  # the label by which spend is watched
FACTOR = 4
LEARNING_FACTOR = 8  # until there are enough days, since the first morning's rush has nothing like it in the past
FLOOR = PICOS_PER_USD  # a minute
PAST_HOURS = 7 * 24
PAST_MINUTES = 60
ENOUGH_DAYS = 5  # with spend
ENOUGH_MINUTES = 2

Picos = Mapping[str, int]  # what each team spent in one minute or hour


@dataclass(frozen=True)
class Spike:
    team: str | None  # None is the whole fleet
    rate: int  # picodollars in the last minute
    usual: int

    @property
    def labels(self) -> dict[str, str]:
        return {} if self.team is None else {TEAM: self.team}


class _Usual(NamedTuple):
    rate: int  # picodollars a minute
    factor: int

    @property
    def spike_from(self) -> int:
        return max(FLOOR, self.factor * self.rate)


def above_floor(latest: Sequence[Picos]) -> bool:
    """Whether there can be a spike at all, which saves reading the past."""
    return all(sum(minute.values()) >= FLOOR for minute in latest)


def find(latest: Sequence[Picos], minutes: Sequence[Picos], hours: Sequence[Picos]) -> list[Spike]:
    """The spikes in the `latest` two minutes, given the `minutes` and whole `hours` before them, each oldest first.

    A new installation has no usual rate, and is not judged until it has one. A new team in a known fleet usually spends
    nothing, so the floor decides. The fleet is named only for a spike that no team's explains, so one incident pages
    once.
    """
    fleet_usual = _usual([sum(minute.values()) for minute in minutes], [sum(hour.values()) for hour in hours])
    if not fleet_usual.rate:
        return []
    spikes = []
    for team in sorted(latest[-1].keys() - {UNLABELLED}):
        slowest = min(minute.get(team, 0) for minute in latest)
        if slowest >= FLOOR:
            usual = _usual([minute.get(team, 0) for minute in minutes], [hour.get(team, 0) for hour in hours])
            if slowest >= usual.spike_from:
                spikes.append(Spike(team, latest[-1][team], usual.rate))
    named = {spike.team for spike in spikes}
    unexplained = min(sum(picos for team, picos in minute.items() if team not in named) for minute in latest)
    if unexplained >= fleet_usual.spike_from:
        spikes.append(Spike(None, sum(latest[-1].values()), fleet_usual.rate))
    return spikes


def _usual(minutes: list[int], hours: list[int]) -> _Usual:
    """Its rate is zero if too little is known."""
    days = (hours[max(end - 24, 0) : end] for end in range(len(hours), 0, -24))
    rates = sorted(max(day) // 60 for day in days if any(day))
    if len(rates) >= ENOUGH_DAYS:
        return _Usual(rates[-2], FACTOR)
    busy_minutes = sorted(filter(None, minutes))
    if len(busy_minutes) >= ENOUGH_MINUTES:
        rates.append(busy_minutes[len(busy_minutes) * 3 // 4])
    return _Usual(max(rates, default=0), LEARNING_FACTOR)


def alert(spike: Spike, now: int) -> Alert:
    who = "the fleet" if spike.team is None else f"team {spike.team}"
    selection = "" if spike.team is None else f" --label {shlex.quote(f'{TEAM}={spike.team}')}"
    comparison = "It usually spends nothing."
    if spike.usual:
        comparison = f"That is {spike.rate // spike.usual:,} times its usual {show_usd(spike.usual)} when busy."
    return Alert(
        key=f"spike/{spike.team or ''}/{now - now % HOUR}",
        kind="spike",
        at=now,
        title=f"Spike: {who} spent {show_usd(spike.rate)} in a minute",
        message=f"{comparison} To see which goals: goalguard top{selection}",
        labels=spike.labels,
    )

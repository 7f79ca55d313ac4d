"""The day's earlier work, so that the demo's budgets have a past. It arrives as a laptop's does: from the outbox."""

from typing import Literal

from goalguard.demo.fleet import cast
from goalguard.demo.fleet.fleet import Fleet
from goalguard.demo.fleet.instance import Instance
from goalguard.demo.fleet.outbox import QueuedReport
from goalguard.ledger.windows import HOUR
from goalguard.list_prices import rates
from goalguard_schemas.amounts import PICOS_PER_USD, Buckets, add_usage
from goalguard_schemas.reports import Goal, Report
from goalguard_schemas.topics import DAY_MS

MAX_PAST_MS = 9 * HOUR
HOST_USD_AN_HOUR = 1.5  # about what a host of the demo spends, so that the past leads smoothly into the present
SESSION_USD = (2.5, 4.8)
REPORTS = 12  # of each session


def add_backlogs(fleet: Fleet) -> None:
    for team, share in cast.TEAMS.items():
        hosts = [instance for instance in fleet.instances if instance.labels["team"] == team]
        if hosts:
            _add_backlog(hosts, share * cast.TEAM_USD)


def _add_backlog(instances: list[Instance], usd: float) -> None:
    """Finished sessions that cost that much in all, one after another until now, and all since midnight UTC."""
    random, now = instances[0].random, instances[0].wall_ms()
    past_ms = min(now % DAY_MS, MAX_PAST_MS, HOUR * usd / (HOST_USD_AN_HOUR * len(instances)))
    left = usd
    while left > 0:
        cost = min(left, random.uniform(*SESSION_USD))
        _add_session(random.choice(instances), cost, now - round(past_ms * left / usd), int(past_ms * cost / usd))
        left -= cost


def _add_session(instance: Instance, usd: float, start: int, length_ms: int) -> None:
    random, habits = instance.random, instance.habits
    name, model = f"{random.getrandbits(40):010x}", random.choice(habits.models)
    usage: dict[str, Buckets] = {}
    calls = 0
    for seq in range(1, REPORTS + 1):
        clock, last = length_ms * seq // REPORTS, seq == REPORTS
        call = habits.call(random, habits.call_tokens[1])
        prices = rates(model, start + clock, sum(call))
        assert prices, f"{model} has no list price"
        times = usd * PICOS_PER_USD / REPORTS / sum(tokens * price for tokens, price in zip(call, prices, strict=True))
        add_usage(usage, model, (int(call[0] * times), int(call[1] * times), int(call[2] * times), 0))
        calls += round(times)
        phase: Literal["complete", "active"] = "complete" if last else "active"
        report = Report(
            session=f"session-{name}",
            created_at=start,
            meter=name,
            seq=seq,
            clock=clock,
            goal=Goal(id=f"goal-{name}", revision=1 + last, phase=phase, armed=not last, rounds=1 + calls // 12),
            usage=usage,
            last_call=sum(call),
            ended=last,
        )
        instance.outbox.add(QueuedReport(report, start + clock))

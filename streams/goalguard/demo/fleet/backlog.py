"""The day's earlier work, so that the demo's budgets have a past. It arrives as a laptop's does: from the outbox."""

from typing import Literal

from goalguard.demo.fleet.instance import Instance
from goalguard.demo.fleet.outbox import Letter
from goalguard.demo.fleet.truth import add_usage
from goalguard.list_prices import rates
from goalguard_schemas.amounts import PICOS_PER_USD, Buckets
from goalguard_schemas.reports import Goal, Report
from goalguard_schemas.topics import DAY_MS

MAX_PAST_MS = 9 * 3_600_000
SESSION_USD = (2.5, 4.8)
REPORTS = 3  # of each session


def add_backlog(instances: list[Instance], usd: float) -> None:
    """Finished sessions that cost that much in all, since midnight UTC."""
    random, now = instances[0].random, instances[0].wall_ms()
    past = min(now % DAY_MS, MAX_PAST_MS)
    while usd > 0:
        cost = min(usd, random.uniform(*SESSION_USD))
        usd -= cost
        start = now - round(past * random.uniform(0.07, 1))
        _add_session(random.choice(instances), cost, start, round(past * random.uniform(0.02, 0.06)))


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
        instance.outbox.add(Letter(report, start + clock))

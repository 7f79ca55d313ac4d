"""The alerts at 80% and 100% of a pool, once each in a window."""

from typing import Literal

from goalguard.ledger.balance import Balance, describe, grant_command, pool_labels, pool_name
from goalguard.ledger.state import PoolTotals
from goalguard.ledger.windows import local_time
from goalguard_schemas.ledger import Alert

WARN_PERCENT = 80

Kind = Literal["budget-80", "budget-100", "block"]
_TITLES = {"budget-80": f"has passed {WARN_PERCENT}%", "budget-100": "is spent", "block": "cannot fit a large call"}


def due(head: PoolTotals, at: Balance, refused: bool) -> list[Alert]:
    """A pool seldom reaches its limit exactly, so a low one is also spent once it has `refused` a call."""
    percent = at.percent
    low = percent >= WARN_PERCENT
    holds: dict[Kind, bool] = {
        "budget-80": low,
        "budget-100": percent >= 100 or (low and refused),
        "block": refused and not low,
    }
    kinds = [kind for kind, true in holds.items() if true and kind not in head.alerted]
    head.alerted += tuple(kinds)
    return [_alert(head, at, kind) for kind in kinds]


def _alert(head: PoolTotals, at: Balance, kind: Kind) -> Alert:
    budget = at.budget
    effect = " This is a dry run, so nothing is blocked." if budget.dry_run else " Goals are being blocked."
    return Alert(
        key=f"{kind}/{head.key}/{at.starts_at}",
        kind=kind,
        at=head.now,
        title=f"Budget {pool_name(head.key)} {_TITLES[kind]}",
        message=f"{describe(budget, at.spent, at.limit)} spent.{'' if kind == 'budget-80' else effect} "
        f"It resets at {local_time(at.resets_at, budget.time_zone)}. To add to it: {grant_command(budget, head.key)}",
        labels=pool_labels(budget, head.key.partition("/")[2]),
        pool=head.key,
    )

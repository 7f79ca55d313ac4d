"""The alerts at 80% and 100% of a pool, once each in a window."""

from typing import Literal

from goalguard.ledger.balance import Balance, describe, grant_command, pool_labels, pool_name
from goalguard.ledger.forecast import LOW_PERCENT
from goalguard.ledger.state import PoolTotals
from goalguard.ledger.windows import local_time
from goalguard_schemas.ledger import Alert

Kind = Literal["budget-80", "budget-100", "block"]
_TITLES = {"budget-80": f"has passed {LOW_PERCENT}%", "budget-100": "is spent", "block": "cannot fit a large call"}


def raise_due(totals: PoolTotals, balance: Balance, refused: bool) -> list[Alert]:
    """The alerts that are due and were not yet raised in this window, which are noted as raised.

    A pool seldom reaches its limit exactly, so a low one also counts as spent once it has `refused` a call.
    """
    percent = balance.percent
    low = percent >= LOW_PERCENT
    applies: dict[Kind, bool] = {
        "budget-80": low,
        "budget-100": percent >= 100 or (low and refused),
        "block": refused and not low,
    }
    kinds = [kind for kind, true in applies.items() if true and kind not in totals.alerted]
    totals.alerted += tuple(kinds)
    return [_alert(totals, balance, kind) for kind in kinds]


def _alert(totals: PoolTotals, balance: Balance, kind: Kind) -> Alert:
    budget = balance.budget
    effect = " This is a dry run, so nothing is blocked." if budget.dry_run else " Goals are being blocked."
    return Alert(
        key=f"{kind}/{totals.key}/{balance.starts_at}",
        kind=kind,
        at=totals.now,
        title=f"{'Dry run, nothing is blocked: budget' if budget.dry_run else 'Budget'} "
        f"{pool_name(totals.key)} {_TITLES[kind]}",
        message=f"{describe(budget, balance.spent, balance.limit)} spent.{'' if kind == 'budget-80' else effect} "
        f"It resets at {local_time(balance.resets_at, budget.time_zone)}. "
        f"To add to it: {grant_command(budget, totals.key)}",
        labels=pool_labels(budget, totals.key.partition("/")[2]),
        pool=totals.key,
    )

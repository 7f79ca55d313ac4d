"""The alerts at 80% and 100% of a pool, once each in a window."""

from goalguard.ledger.position import Position, describe, grant_command, pool_name
from goalguard.ledger.state import Head
from goalguard.ledger.windows import local_time
from goalguard_schemas.ledger import Alert

WARN_PERCENT = 80


def due(head: Head, at: Position, refused: bool) -> list[Alert]:
    """A pool seldom reaches its limit exactly, so it is also full once a call has been `refused` as too large."""
    percent = at.percent
    alerts = []
    if percent >= WARN_PERCENT and "budget-80" not in head.alerted:
        alerts.append(_alert(head, at, full=False))
    if (percent >= 100 or refused) and "budget-100" not in head.alerted:
        alerts.append(_alert(head, at, full=True))
    head.alerted += tuple(alert.kind for alert in alerts)
    return alerts


def _alert(head: Head, at: Position, *, full: bool) -> Alert:
    budget = at.budget
    effect = "This is a dry run, so nothing is blocked." if budget.dry_run else "Its goals are being blocked."
    return Alert(
        key=f"{'full' if full else 'low'}/{head.key}/{at.starts_at}",
        kind="budget-100" if full else "budget-80",
        at=head.now,
        title=f"Budget {pool_name(head.key)} {'is spent' if full else f'has passed {WARN_PERCENT}%'}",
        message=f"{describe(budget, at.spent, at.limit)} spent. {f'{effect} ' if full else ''}"
        f"It resets at {local_time(at.resets_at, budget.time_zone)}. To add to it: {grant_command(budget, head.key)}",
    )

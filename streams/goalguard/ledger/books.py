"""Books spend to the time at which it happened, so that a changed window or time zone loses none."""

from goalguard.ledger.state import PoolTotals
from goalguard.ledger.windows import DAY, MINUTE, QUARTER, bounds
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.policy import Budget

RATE_MS = 15 * MINUTE
DETAIL_MS = 2 * DAY
KEEP_MS = 32 * DAY


def book(head: PoolTotals, amount: Amount, at: int) -> None:
    quarter, minute = at - at % QUARTER, at - at % MINUTE
    head.spend[quarter] = head.spend.get(quarter, NOTHING) + amount
    if head.window[0] <= at < head.window[1]:
        head.booked += amount
    if minute not in head.recent:
        head.recent = {start: spent for start, spent in head.recent.items() if start > head.now - RATE_MS}
    head.recent[minute] = head.recent.get(minute, NOTHING) + amount


def booked_in(head: PoolTotals, window: tuple[int, int]) -> Amount:
    if window == head.window:
        return head.booked
    return sum((spent for at, spent in head.spend.items() if window[0] <= at < window[1]), NOTHING)


def open_window(head: PoolTotals, budget: Budget) -> None:
    window = bounds(budget.window, budget.time_zone, head.now)
    if window != head.window:
        head.booked, head.window, head.alerted = booked_in(head, window), window, ()


def condense(head: PoolTotals, zone: str) -> None:
    spend: dict[int, Amount] = {}
    for at, spent in head.spend.items():
        if at >= head.now - KEEP_MS:
            start = at if at >= head.now - DETAIL_MS else bounds("day", zone, at)[0]
            spend[start] = spend.get(start, NOTHING) + spent
    head.spend = spend

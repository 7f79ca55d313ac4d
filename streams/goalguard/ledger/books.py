"""Books spend to the time at which it happened, so that a changed window or time zone loses none."""

from goalguard.ledger.state import PoolTotals
from goalguard.ledger.windows import DAY, QUARTER, bounds
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.policy import Budget

DETAIL_MS = 2 * DAY
KEEP_MS = 32 * DAY


def book(totals: PoolTotals, amount: Amount, at: int) -> None:
    quarter = at - at % QUARTER
    totals.spend[quarter] = totals.spend.get(quarter, NOTHING) + amount
    if totals.window[0] <= at < totals.window[1]:
        totals.booked += amount


def move_to_present(totals: PoolTotals, since: int) -> None:
    """Books all the spend from that time on to the present instead."""
    first = since - since % QUARTER
    moved = sum((totals.spend.pop(at) for at in list(totals.spend) if at >= first), NOTHING)
    if moved:
        totals.spend[totals.now - totals.now % QUARTER] = moved
    totals.booked = _sum_of(totals, totals.window)


def booked_in(totals: PoolTotals, window: tuple[int, int]) -> Amount:
    if window == totals.window:
        return totals.booked
    return _sum_of(totals, window)


def _sum_of(totals: PoolTotals, window: tuple[int, int]) -> Amount:
    return sum((spent for at, spent in totals.spend.items() if window[0] <= at < window[1]), NOTHING)


def open_window(totals: PoolTotals, budget: Budget) -> None:
    """Moves on to the window that holds the present, if the time or the budget has changed it."""
    window = bounds(budget.window, budget.time_zone, totals.now)
    if window != totals.window:
        totals.booked, totals.window, totals.alerted = booked_in(totals, window), window, ()


def condense(totals: PoolTotals, zone: str) -> None:
    """Adds up older spend by the day, and drops what no window can reach, so that the row stays small."""
    spend: dict[int, Amount] = {}
    for at, spent in totals.spend.items():
        if at >= totals.now - KEEP_MS:
            start = at if at >= totals.now - DETAIL_MS else bounds("day", zone, at)[0]
            spend[start] = spend.get(start, NOTHING) + spent
    totals.spend = spend

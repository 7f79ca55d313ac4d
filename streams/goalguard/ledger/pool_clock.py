"""Keeps a pool's present time right even if some machine's clock was wrong for a while.

Claims come from many sessions, some of them late, so they only ever move it forward. A tick comes from the pool's own
worker, which sends one as soon as it finds the pool ahead of the present. That sets it back.

A jump forward may be a night with the machine off, or a wrong clock. Nothing is forgotten for some hours after one,
so that all is still there if the clock is put right.
"""

from goalguard.ledger import books
from goalguard.ledger.state import Pool, PoolTotals
from goalguard.ledger.windows import DAY, HOUR
from goalguard_schemas.events import CLOCK_STEP_MS, Tick
from goalguard_schemas.ledger import LedgerRecord

JUMP_MS = 2 * HOUR  # a pool gets a tick at least every hour
SETTLE_MS = 4 * HOUR


def follow(pool: Pool, record: LedgerRecord) -> None:
    totals = pool.totals
    ahead = record.received - totals.now
    if ahead > JUMP_MS:
        _jump_forward(totals, record.received)
    elif ahead > 0:
        totals.now = record.received
    elif ahead < -CLOCK_STEP_MS and isinstance(record, Tick):
        _set_back(pool, record.received)


def is_settled(totals: PoolTotals) -> bool:
    return totals.now >= totals.jumped_at + SETTLE_MS


def _set_back(pool: Pool, now: int) -> None:
    """What was booked to times that have yet to come was spent already, so it belongs to the present window."""
    totals = pool.totals
    totals.set_back_at, totals.set_back_by = now, totals.now - now
    totals.now, totals.ticked, totals.jumped_at = now, min(totals.ticked, now), now
    books.move_to_present(totals, since=now)
    for account in pool.accounts.values():
        if account.seen > now:
            account.lag -= account.seen - now
            account.seen = now
            pool.touched.add(account.session)


def _jump_forward(totals: PoolTotals, now: int) -> None:
    """If this undoes a recent step back, then that was the mistake, and the spend since belongs to the present."""
    idle = now - totals.now - totals.set_back_by
    undoes_step_back = -CLOCK_STEP_MS <= idle <= HOUR + CLOCK_STEP_MS and totals.now < totals.set_back_at + DAY
    totals.now = totals.jumped_at = now
    if undoes_step_back:
        books.move_to_present(totals, since=totals.set_back_at)
    totals.set_back_at = totals.set_back_by = 0

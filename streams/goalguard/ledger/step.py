"""The ledger's one step: from a pool and a claim or tick, to the new pool and the leases and alerts to send.

Theory of operation
===================

A pool is one budget's money for one scope, such as `team-daily/payments`. Sessions on many hosts spend from it with no
network on the way, so each first gets a lease. The pool keeps an account for each session:

    total    what the session has spent in its life, as last claimed
    up_to    how far that total may rise; the difference is what is leased to the session

A claim states the session's total, what is new in it, and what the session wants next. The step books what is new,
tops the lease up or takes it back, and sends the new lease if that changed anything. An account is in one of four
states, and those that were refused wait in one queue:

    wants nothing --claim with a want--> room "yes"  <-->  room "held"  <-->  room "spent"
          ^                              it has a lease    others have        the next call does
          |                                                the rest           not fit at all
          +---- a claim with no want, or a tick 30 s after the lease ran out

These always hold:

* What is spent and what is leased never pass the limit together because of a lease. Only a call that was larger than
  expected, or a lease that was spent after the ledger took it back, can overshoot. The charge that does so
  takes back every lease, but for the calls in flight.
* Claims are numbered, so a repeated one books nothing.
* Spend is booked to the time at which it happened, and not to that of the claim.
* A lease lasts as long as the claim asked for, counted on the pool's own clock. So a session whose clock is wrong
  cannot make the others' leases look expired. `pool_clock` deals with a clock that jumps.

For example, with a limit of 100 and calls of 40:

    a claims 40                          -> a: yes, up to 40     leased 40
    b claims 40                          -> b: yes, up to 40     leased 80
    c claims 40                          -> c: held              it would fit, if a or b gave theirs back
    a has spent 30, and wants nothing    ->                      spent 30, leased 40: c still does not fit
    b has spent 20, and wants nothing    -> c: yes, up to 40     spent 50, leased 40
"""

from goalguard.control import Control, History
from goalguard.ledger import alerts, books, leases, pool_clock
from goalguard.ledger.balance import Balance, balance_of, in_units
from goalguard.ledger.state import Account, Pool, PoolTotals
from goalguard.ledger.windows import DAY, HOUR
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.events import Lease
from goalguard_schemas.ledger import Alert, Claim, LedgerRecord
from goalguard_schemas.policy import Budget

GRACE_MS = 30_000  # for the host of an expired lease to say what it spent
WATCH_MS = 5_000  # between ticks meanwhile; a gap of over twice this was the ledger's own downtime
ACCOUNT_MS = DAY  # an unused account is kept far longer than a worker takes to repeat a claim


def step(pool: Pool | None, record: LedgerRecord, history: History) -> tuple[Pool | None, list[Lease | Alert]]:
    """Updates `pool` in place. Once it has expired the result is None, and `take_changed_rows` deletes it."""
    if pool is None:
        if not isinstance(record, Claim):
            return None, []
        pool = Pool(PoolTotals(record.key, now=record.received, wake=record.received + HOUR))
    totals = pool.totals
    control_before = history.at(totals.control)
    totals.control = max(totals.control, record.control)
    control = history.at(totals.control)
    pool_clock.follow(pool, record)
    budget = control.budget(pool.key.partition("/")[0])
    if budget:
        books.open_window(totals, budget)

    leased_before, booked_before = totals.leased, totals.booked
    claimant, must_answer = None, False
    if isinstance(record, Claim):
        claimant, must_answer = _take_claim(pool, record)
    else:
        _take_back_expired_leases(pool)
        if pool_clock.is_settled(totals) and _forget_the_past(pool, budget):
            totals.wake = 0
            return None, []

    balance = balance_of(totals, control, totals.now)
    if balance is None:
        return pool, []
    totals.wake = min(totals.wake, balance.resets_at, *_grant_ends(totals, control))
    outputs: list[Lease | Alert] = []
    charged = record.charged if claimant and isinstance(record, Claim) else NOTHING
    # Those in the queue come first, but a mere renewal changes nothing for them.
    moved = totals.leased != leased_before or totals.booked != booked_before
    if moved or control is not control_before or not isinstance(record, Claim):
        for account in leases.waiters_to_recheck(pool, balance):
            if account is not claimant:
                outputs += _serve(pool, account, balance, must_answer=False)
    if _is_overspent(balance, balance.spent) and not _is_overspent(balance, balance.spent - charged):
        # Calls were larger than expected, so the money behind the leases that are out is gone too.
        for account in pool.accounts.values():
            if account.leased and account is not claimant:
                outputs += _serve(pool, account, balance, must_answer=False)
    if claimant:
        outputs += _serve(pool, claimant, balance, must_answer=must_answer)
    refused = any(isinstance(output, Lease) and output.room == "spent" for output in outputs)
    return pool, outputs + alerts.raise_due(totals, balance, refused)


def wake_at(pool: Pool) -> int:
    return pool.totals.wake


def _take_claim(pool: Pool, claim: Claim) -> tuple[Account | None, bool]:
    """Returns the account, unless the claim is a repeat, and whether it needs a lease even if its amount stays."""
    totals = pool.totals
    account = pool.accounts.get(claim.session)
    if account and (claim.epoch, claim.number) <= (account.epoch, account.number):
        return None, False
    if account is None or account.epoch != claim.epoch:
        if account:
            leases.take_back(pool, account)
        account = pool.accounts[claim.session] = Account(claim.session, claim.epoch, claim.total, claim.total)
    pool.touched.add(claim.session)
    account.number, account.serial = claim.number, 0
    account.seen, account.lag = totals.now, totals.now - claim.received
    if claim.charged:  # `total` may also have risen while the session drew on another pool
        books.book(totals, claim.charged, claim.at)
    leases.set_total(pool, account, claim.total)
    if claim.want is None:
        leases.take_back(pool, account)
        # With nothing spent and nothing wanted, a claim can only be for the pool's figures.
        return account, claim.figures or not claim.charged
    renewed = account.want is None or account.want.expires != claim.want.expires
    if renewed:
        account.overdue = 0
    leases.set_want(pool, account, claim.want)
    totals.wake = min(totals.wake, account.expires)
    return account, renewed or claim.figures


def _is_overspent(balance: Balance, spent: Amount) -> bool:
    return any(used > limit for used, limit in in_units(balance.budget, spent, balance.limit))


def _serve(pool: Pool, account: Account, balance: Balance, *, must_answer: bool) -> list[Lease]:
    before = account.room, account.up_to
    if account.want and account.expires > pool.totals.now:
        leases.allot(pool, account, account.want, balance)
    if must_answer or before != (account.room, account.up_to):
        return [leases.issue(pool, account, balance)]
    return []


def _take_back_expired_leases(pool: Pool) -> None:
    """Only time that the ledger has watched counts as grace, since no host can report while the workers are down."""
    totals = pool.totals
    totals.wake = totals.now + HOUR
    for account in pool.accounts.values():
        if account.want is None:
            continue
        if account.expires > totals.now:
            totals.wake = min(totals.wake, account.expires)
            continue
        pool.touched.add(account.session)
        account.overdue += min(totals.now - max(account.expires, totals.ticked), 2 * WATCH_MS)
        if account.overdue >= GRACE_MS:
            leases.take_back(pool, account)
        else:
            totals.wake = min(totals.wake, totals.now + WATCH_MS)
    totals.ticked = totals.now


def _forget_the_past(pool: Pool, budget: Budget | None) -> bool:
    """Drops unused accounts and old spend. Returns whether nothing is left that is worth keeping."""
    totals = pool.totals
    for account in list(pool.accounts.values()):
        if account.want is None and totals.now - account.seen >= ACCOUNT_MS:
            del pool.accounts[account.session]
            pool.touched.add(account.session)
    books.condense(totals, budget.time_zone if budget else "UTC")
    # With no budget there is no window, and a later policy may bring the budget back with any.
    return not pool.accounts and not (totals.booked if budget else totals.spend)


def urgent_state(pool: Pool) -> object:
    """What an operator should see at once: an alert, a refusal, and whether their own change has ended the refusal."""
    refusing_under = pool.control if pool.totals.waiting else None
    return pool.totals.alerted, refusing_under


def _grant_ends(totals: PoolTotals, control: Control) -> list[int]:
    return [grant.expires for grant in control.grants_of(totals.key, totals.now)]

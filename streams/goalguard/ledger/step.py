"""The ledger's one step."""

from goalguard.control import Control, History
from goalguard.ledger import alerts, books, leases
from goalguard.ledger.balance import Balance, balance_of
from goalguard.ledger.state import Account, Pool, PoolTotals
from goalguard.ledger.windows import DAY, HOUR
from goalguard_schemas.events import Lease
from goalguard_schemas.ledger import Alert, Claim, LedgerRecord

GRACE_MS = 30_000  # for the host of an expired lease to say what it spent
WATCH_MS = 5_000  # between ticks meanwhile; a gap of over twice this was the ledger's own downtime
ACCOUNT_MS = DAY  # far longer than a worker takes to repeat a claim


def step(pool: Pool | None, record: LedgerRecord, history: History) -> tuple[Pool | None, list[Lease | Alert]]:
    """Updates `pool` in place. Once it has expired the result is None, and `state.rows(pool)` deletes it."""
    if pool is None:
        if not isinstance(record, Claim):
            return None, []
        pool = Pool(PoolTotals(record.key, wake=record.received + HOUR))
    head = pool.head
    seen = history.at(head.control)
    head.now, head.control = max(head.now, record.received), max(head.control, record.control)
    control = history.at(head.control)
    if budget := control.budget(pool.key.partition("/")[0]):
        books.open_window(head, budget)

    held, booked = head.held, head.booked
    if isinstance(record, Claim):
        claimant, renewed = _claim(pool, record)
    else:
        claimant, renewed = None, False
        _sweep(pool)
        books.condense(head, budget.time_zone if budget else "UTC")
        if not pool.accounts and not (head.booked if budget else head.spend):
            head.wake = 0
            return None, []

    at = balance_of(head, control, head.now)
    if at is None:
        return pool, []
    head.wake = min(head.wake, at.resets_at, *_grant_ends(head, control))
    outputs: list[Lease | Alert] = []
    # Those in the queue come first, but a mere renewal changes nothing for them.
    if not isinstance(record, Claim) or control is not seen or head.held != held or head.booked != booked:
        for account in leases.waiters_to_recheck(pool, at):
            if account is not claimant:
                outputs += _serve(pool, account, at, always=False)
    if claimant:
        outputs += _serve(pool, claimant, at, always=renewed)
    refused = any(isinstance(output, Lease) and output.room == "spent" for output in outputs)
    return pool, outputs + alerts.due(head, at, refused)


def wake_at(pool: Pool) -> int:
    return pool.head.wake


def _claim(pool: Pool, claim: Claim) -> tuple[Account | None, bool]:
    """The account, unless the claim is a repeat, and whether it needs an answer even if its share stays the same."""
    account = pool.accounts.get(claim.session)
    if account and (claim.epoch, claim.number) <= (account.epoch, account.number):
        return None, False
    if account is None or account.epoch != claim.epoch:
        if account:
            leases.take_back(pool, account)
        account = pool.accounts[claim.session] = Account(claim.session, claim.epoch, claim.total, claim.total)
    pool.touched.add(claim.session)
    account.number, account.serial, account.seen = claim.number, 0, pool.head.now
    if claim.charged:  # `total` may also have risen while the session drew on another pool
        books.book(pool.head, claim.charged, claim.at)
    leases.set_total(pool, account, claim.total)
    if claim.want is None:
        leases.take_back(pool, account)
        return account, not claim.charged
    renewed = account.want is None or account.want.expires != claim.want.expires
    if renewed:
        account.overdue = 0
    leases.set_want(pool, account, claim.want)
    pool.head.wake = min(pool.head.wake, claim.want.expires)
    return account, renewed


def _serve(pool: Pool, account: Account, at: Balance, *, always: bool) -> list[Lease]:
    before = account.room, account.up_to
    if account.want and account.want.expires > pool.head.now:
        leases.allot(pool, account, account.want, at)
    return [leases.lease(pool, account, at)] if always or before != (account.room, account.up_to) else []


def _sweep(pool: Pool) -> None:
    head = pool.head
    head.wake = head.now + HOUR
    for account in list(pool.accounts.values()):
        if account.want is None:
            if head.now - account.seen >= ACCOUNT_MS:
                del pool.accounts[account.session]
                pool.touched.add(account.session)
        elif account.want.expires > head.now:
            head.wake = min(head.wake, account.want.expires)
        else:
            pool.touched.add(account.session)
            account.overdue += min(head.now - max(account.want.expires, head.ticked), 2 * WATCH_MS)
            if account.overdue >= GRACE_MS:
                leases.take_back(pool, account)
            else:
                head.wake = min(head.wake, head.now + WATCH_MS)
    head.ticked = head.now


def _grant_ends(head: PoolTotals, control: Control) -> list[int]:
    return [grant.expires for grant in control.grants if grant.pool == head.key and grant.expires > head.now]

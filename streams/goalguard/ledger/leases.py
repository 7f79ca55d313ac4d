"""Leases a pool's money to sessions, and takes it back. No lease takes spent and leased together past the limit."""

import math
from collections.abc import Iterator

from goalguard.ledger.balance import Balance, in_units
from goalguard.ledger.state import Account, Pool, Room
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.events import Lease
from goalguard_schemas.ledger import Want

# An expired lease is handed out again, though an offline host may have spent it. So leases stay small: a few calls,
# and more than one only while all leases together are a small part of what is free.
MAX_CALLS = 16
SPREAD = 25  # all leases together are at most 1/25 of what is free, or else one call each


def allot(pool: Pool, account: Account, want: Want, balance: Balance) -> None:
    """Tops the lease up, or cuts it to the calls in flight if the next call cannot fit."""
    call = _guessed(want.call, balance) if want.guess else want.call
    in_flight = call * want.in_flight
    available = balance.unspent - pool.totals.leased + account.leased
    if not _fits(in_flight + call, available, balance):
        room: Room = "held" if _fits(call, balance.unspent, balance) else "spent"
        _set_leased(pool, account, room, account.leased.at_most(in_flight))
        return
    free = in_units(balance.budget, call, available - in_flight)
    spare = [left // (size * SPREAD * pool.totals.wanting) for size, left in free if size]
    calls = 1 if want.guess else max(1, min([MAX_CALLS, *spare]))
    target = in_flight + call * calls
    # A lease near the target is left as it is, which saves a record for most calls. One that is far too large is cut.
    near = _fits(in_flight + call * (calls // 2 + 1), account.leased, balance) and _fits(
        account.leased, target * 2, balance
    )
    _set_leased(pool, account, "yes", account.leased if near else target)


def waiters_to_recheck(pool: Pool, balance: Balance) -> Iterator[Account]:
    """Those in the queue whose answer may have changed. It runs at every charge, so it compares plain numbers."""
    unspent, totals = balance.unspent, pool.totals
    tokens = max(unspent.tokens, 0) if balance.budget.max_tokens else math.inf
    picos = max(unspent.picos, 0) if balance.budget.max_usd else math.inf
    for account in list(pool.queue.values()):
        want = account.want
        if want:
            size, cost = want.call.tokens, want.call.picos
            if want.guess:
                size, cost = int(min(size, max(tokens, 1))), int(min(cost, max(picos, 1)))
            spent = size > tokens or cost > picos
            crowded = size > tokens - totals.leased.tokens or (cost > 0 and cost > picos - totals.leased.picos)
            if want.in_flight or not crowded or spent != (account.room == "spent"):
                yield account


def take_back(pool: Pool, account: Account) -> None:
    _set_leased(pool, account, "yes", NOTHING)
    set_want(pool, account, None)


def set_want(pool: Pool, account: Account, want: Want | None) -> None:
    pool.totals.wanting += (want is not None) - (account.want is not None)
    account.want = want


def set_total(pool: Pool, account: Account, total: Amount) -> None:
    pool.totals.leased -= account.leased
    account.total = total
    pool.totals.leased += account.leased


def issue(pool: Pool, account: Account, balance: Balance) -> Lease:
    """Numbers and returns a lease that states the account's present figures."""
    account.serial += 1
    pool.touched.add(account.session)
    return Lease(
        received=pool.totals.now,
        control=pool.totals.control,
        key=account.session,
        pool=pool.key,
        epoch=account.epoch,
        claim=account.number,
        serial=account.serial,
        room=account.room,
        up_to=account.up_to,
        expires=account.want.expires if account.want else 0,
        spent=balance.spent,
        limit=balance.limit,
        resets_at=balance.resets_at,
    )


def _guessed(call: Amount, balance: Balance) -> Amount:
    """Cuts a guessed call down to what is left, so that a guess never keeps a session out of a budget with room."""
    tokens = min(call.tokens, max(balance.unspent.tokens, 1)) if balance.budget.max_tokens else call.tokens
    picos = min(call.picos, max(balance.unspent.picos, 1)) if balance.budget.max_usd else call.picos
    return Amount(tokens, picos)


def _fits(amount: Amount, room: Amount, balance: Balance) -> bool:
    """Whether it fits in each unit that the budget limits."""
    return all(size <= max(left, 0) for size, left in in_units(balance.budget, amount, room))


def _set_leased(pool: Pool, account: Account, room: Room, leased: Amount) -> None:
    """Keeps the pool's sum of leases and its queue in step with the account."""
    totals = pool.totals
    if leased != account.leased:
        totals.leased += leased - account.leased
        account.up_to = account.total + leased
    if room == "yes":
        pool.queue.pop(account.session, None)
    elif account.room == "yes":
        totals.places += 1
        account.place = totals.places
        pool.queue[account.session] = account
    account.room = room
    totals.waiting = len(pool.queue)

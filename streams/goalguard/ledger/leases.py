"""Hands out and takes back shares of a pool. What is spent and held together never passes the limit by a lease."""

import math
from collections.abc import Iterator

from goalguard.ledger.balance import Balance, in_units
from goalguard.ledger.state import Account, Pool, Room
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.events import Lease
from goalguard_schemas.ledger import Want

# A share that a host spends offline can be handed out again before it is reported, so shares stay small:
# a few calls, and more than one only while all of them together are a small part of what is free.
MAX_CALLS = 4
SPREAD = 25


def allot(pool: Pool, account: Account, want: Want, at: Balance) -> None:
    """Tops the share up, or cuts it to the calls in flight if the next call cannot fit."""
    call = _guessed(want.call, at) if want.guess else want.call
    flying = call * want.in_flight
    reach = at.unspent - pool.head.held + account.held
    if not _fits(flying + call, reach, at):
        _move(pool, account, "held" if _fits(call, at.unspent, at) else "spent", account.held.at_most(flying))
        return
    free = in_units(at.budget, call, reach - flying)
    spare = [left // (size * SPREAD * pool.head.wanting) for size, left in free if size]
    calls = 1 if want.guess else max(1, min([MAX_CALLS, *spare]))
    target = flying + call * calls
    # A share that is near enough stays, which saves a lease for most calls. One sized for larger calls is cut back.
    near = _fits(flying + call * (calls // 2 + 1), account.held, at) and _fits(account.held, target * 2, at)
    _move(pool, account, "yes", account.held if near else target)


def waiters_to_recheck(pool: Pool, at: Balance) -> Iterator[Account]:
    """Those in the queue whose answer may have changed. It runs at every charge, so it compares plain numbers."""
    unspent, head = at.unspent, pool.head
    tokens = max(unspent.tokens, 0) if at.budget.max_tokens else math.inf
    picos = max(unspent.picos, 0) if at.budget.max_usd else math.inf
    for account in list(pool.queue.values()):
        if want := account.want:
            size, cost = want.call.tokens, want.call.picos
            if want.guess:
                size, cost = int(min(size, max(tokens, 1))), int(min(cost, max(picos, 1)))
            spent = size > tokens or cost > picos
            crowded = size > tokens - head.held.tokens or (cost > 0 and cost > picos - head.held.picos)
            if want.in_flight or not crowded or spent != (account.room == "spent"):
                yield account


def take_back(pool: Pool, account: Account) -> None:
    _move(pool, account, "yes", NOTHING)
    set_want(pool, account, None)


def set_want(pool: Pool, account: Account, want: Want | None) -> None:
    pool.head.wanting += (want is not None) - (account.want is not None)
    account.want = want


def set_total(pool: Pool, account: Account, total: Amount) -> None:
    pool.head.held -= account.held
    account.total = total
    pool.head.held += account.held


def lease(pool: Pool, account: Account, at: Balance) -> Lease:
    account.serial += 1
    pool.touched.add(account.session)
    return Lease(
        received=pool.head.now,
        control=pool.head.control,
        key=account.session,
        pool=pool.key,
        epoch=account.epoch,
        claim=account.number,
        serial=account.serial,
        room=account.room,
        up_to=account.up_to,
        expires=account.want.expires if account.want else 0,
        spent=at.spent,
        limit=at.limit,
        resets_at=at.resets_at,
    )


def _guessed(call: Amount, at: Balance) -> Amount:
    """A mere guess must not shut a session out of a budget that has something left."""
    tokens = min(call.tokens, max(at.unspent.tokens, 1)) if at.budget.max_tokens else call.tokens
    picos = min(call.picos, max(at.unspent.picos, 1)) if at.budget.max_usd else call.picos
    return Amount(tokens, picos)


def _fits(amount: Amount, room: Amount, at: Balance) -> bool:
    return all(size <= max(left, 0) for size, left in in_units(at.budget, amount, room))


def _move(pool: Pool, account: Account, room: Room, held: Amount) -> None:
    head = pool.head
    if held != account.held:
        head.held += held - account.held
        account.up_to = account.total + held
    if room == "yes":
        pool.queue.pop(account.session, None)
    elif account.room == "yes":
        head.places += 1
        account.place = head.places
        pool.queue[account.session] = account
    account.room = room
    head.waiting = len(pool.queue)

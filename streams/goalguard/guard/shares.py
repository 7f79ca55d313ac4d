"""Gets a session its share of each budget: it claims leases while it works, and returns them when it stops.

Theory of operation
===================

Many sessions spend from one pool, and no model call may wait for the network. So the ledger sets money aside for a
session in advance. The two exchange records, and the session keeps its side in one `Share` for each pool:

    claim    to the ledger: what I have spent since my last claim (`owed`), and what my next call needs (`want`)
    lease    from the ledger: your total may rise to `up_to` until `expires`; or, there is no room

`tokens_left` turns a lease into the figure that the connector checks. `goalguard.ledger.step` is the other side.

A claim costs a record, a lease and an answer, which is too much for every call. So charges add up in `owed` for as long
as the lease is ample. A claim is sent when any of these happens:

* The session starts or stops working.
* More is owed than is left of the lease, or only a few calls are left.
* Half of the lease's time has passed.
* An operator has changed something, which may have lowered the budget.

These always hold:

* Every charge reaches each of the session's pools once, dated in the quarter of an hour in which it was spent.
* Spend is kept back only while the lease covers it, so the pool cannot give that money to another session. If the host
  goes silent, the step asks for a tick at the end of the lease (`owed_until`), and sends the claim then.
* Leases are numbered. One that is late or repeated, or that answers a want which was since given up, grants nothing.
* Two sessions that need the same pools cannot deadlock: see `_pools_to_keep`.

For example, with calls of $1 in a pool that has plenty left:

    the session starts work    claim: spent $0, wants $1 a call    lease: up to $16
    8 calls                    no claim: $8 is owed, and $8 is left
    1 more call                claim: spent $9, wants $1 a call    lease: up to $25
    2 calls, then idle         claim: spent $2, wants nothing      the other $14 goes back to the pool
"""

from collections.abc import Collection

from goalguard.guard.context import RuleContext
from goalguard.guard.metering import FIRST_CALL_TOKENS, rate
from goalguard.guard.state import LeaseNumber, Session, Share
from goalguard.ledger.balance import in_units
from goalguard.ledger.leases import MAX_CALLS
from goalguard.ledger.windows import QUARTER
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.events import Lease
from goalguard_schemas.ledger import Claim, Want
from goalguard_schemas.policy import Budget

RENEWALS = 2  # a lease is renewed when half of its time has passed
SPARE_CALLS = 3  # a lease with fewer calls left is topped up at once, as the new one takes a moment to come
REFRESH_MS = 15_000  # how often an idle session may ask a pool for its figures


def claim(
    ctx: RuleContext, charged: Amount = NOTHING, at: int = 0, *, refresh: bool = False, figures: bool = False
) -> None:
    """Adds `charged`, which was spent at `at`, to what each pool is owed, and sends the claims that are due.

    A pool's figures (spent, limit and reset) come with a lease. `refresh` asks for them if they may be old, to show
    them to a person. `figures` always asks for them, because a decision waits for them.
    """
    session = ctx.session
    # Return the leases of pools that no longer apply, after a change of policy or labels.
    for pool in [pool for pool in session.shares if pool not in ctx.pools]:
        share = session.shares.pop(pool)
        if share.want:
            _send(ctx, pool, share, None)
    if not ctx.pools:
        return
    working = _working(ctx)
    kept = _pools_to_keep(ctx)
    for pool in ctx.pools:
        share = session.shares.get(pool) or session.shares.setdefault(pool, Share())
        if charged:
            if share.owed and share.owed_at // QUARTER != at // QUARTER:
                _send(ctx, pool, share, share.want)  # a claim has one time, and a window may have ended in between
            share.owed, share.owed_at = share.owed + charged, at
            share.unseen += charged
        want = _want(ctx, share) if working and pool in kept else None
        # A grant may have ended a stop or changed its figures, and people must not be shown the old ones.
        outdated = refresh and share.claimed_under != session.control and not fits_a_call(ctx, pool)
        if outdated or (want is None and refresh and session.now - share.refreshed >= REFRESH_MS):
            share.refreshing, share.refreshed = True, session.now
        elif not figures and not _claim_is_due(session, share, want):
            continue
        _send(ctx, pool, share, want, figures=figures or outdated)
        if (want is None) != (share.want is None):
            # The session has started or stopped wanting, so what the ledger said before no longer applies.
            share.asked, share.room = session.claims, None
        share.want = want


def owed_until(session: Session) -> int | None:
    """When the pools must hear of what is owed to them, even if the host has gone silent."""
    return min((share.want.expires for share in session.shares.values() if share.owed and share.want), default=None)


def accept(session: Session, lease: Lease) -> bool:
    """Stores a lease, unless a later one came first. Returns whether a person is waiting to see its figures."""
    share = session.shares.get(lease.pool)
    if share is None or lease.epoch != session.epoch or (lease.claim, lease.serial) <= share.lease:
        return False
    share.lease = LeaseNumber(lease.claim, lease.serial)
    share.spent, share.limit, share.resets_at = lease.spent, lease.limit, lease.resets_at
    share.unseen = share.owed
    if share.want and lease.claim >= share.asked:
        if share.room in (None, "yes"):
            share.refused_at = lease.received  # if this lease refuses, the wait begins now
        share.room, share.up_to, share.expires = lease.room, lease.up_to, lease.expires
    shown, share.refreshing = share.refreshing, False
    return shown


def answered(ctx: RuleContext, pool: str) -> Share | None:
    """The share, if the ledger has answered the present want, with yes or no, and that answer has not expired."""
    share = ctx.session.shares.get(pool)
    return share if share and share.room and share.expires > ctx.session.now else None


def refusal(ctx: RuleContext, pool: str) -> Share | None:
    """The share, if the ledger's present answer is that the next call does not fit."""
    share = answered(ctx, pool)
    return share if share and share.room != "yes" else None


def fits_a_call(ctx: RuleContext, pool: str) -> bool:
    """Whether the pool's last known figures leave room for a call. With none for this window, it is assumed so."""
    session, share = ctx.session, ctx.session.shares.get(pool)
    if share is None or share.resets_at is None or share.resets_at <= session.now:
        return True
    if share.room is not None:
        return share.room != "spent"
    call = _next_call(ctx) if session.tokens.call_size else Amount(1, 1)
    return all(size <= max(left, 0) for size, left in in_units(ctx.pools[pool], call, share.limit - share.spent))


def tokens_left(ctx: RuleContext, pool: str, budget: Budget) -> int:
    """What the lease still covers, with dollars turned into tokens at the session's latest rate."""
    share = answered(ctx, pool)
    if share is None:
        return 0
    left, price, report = share.up_to - ctx.session.tokens.total, rate(ctx), ctx.session.report
    bounds = [left.tokens] if budget.max_tokens else []
    if budget.max_usd and price.picos:
        tokens = left.picos * price.tokens // price.picos
        # Before a session's first call its size is a guess. So any lease above zero admits that call.
        if not report.last_call and left.picos > 0:
            tokens = max(tokens, 1)
        bounds.append(tokens)
    # At a cheap or free model's rate the dollars buy very many tokens, but the next call may be to an expensive one.
    most = (report.in_flight + 2 * MAX_CALLS) * (ctx.session.tokens.call_size or FIRST_CALL_TOKENS)
    return max(min([*bounds, most]), 0)


def _working(ctx: RuleContext) -> bool:
    """Whether the session is making calls, or would be if it had room."""
    report = ctx.session.report
    awaits_room = report.goal is not None and report.goal.held in ("budget-wait", "shared-budget")
    if ctx.terms.halt or report.ended:
        return False
    return report.busy or awaits_room or bool(ctx.session.gates)


def _pools_to_keep(ctx: RuleContext) -> Collection[str]:
    """The pools to go on claiming from, when some refuse. The leases of the others are returned.

    A call needs room in every pool. If session A kept pool 1 while it waited for pool 2, and session B the reverse,
    neither would ever go on. So pools are taken like locks, in the order of their names: a session that waits for one
    keeps only those that sort before it. If a pool is spent the wait may be long, so the session keeps no lease at all.
    Nothing is returned while calls are in flight, since they may yet use it.
    """
    refusing = {pool: share.room for pool in ctx.enforced_pools if (share := refusal(ctx, pool))}
    if not refusing or ctx.session.report.in_flight:
        return ctx.pools
    if "spent" in refusing.values():
        return refusing
    return [pool for pool in ctx.pools if pool in refusing or pool < min(refusing)]


def _want(ctx: RuleContext, share: Share) -> Want | None:
    """What a working session asks of a pool: the size of its next call, and how long the lease is to last."""
    session, lease_ms = ctx.session, ctx.limits.lease_ms
    expires = session.at + lease_ms
    if expires <= session.now:
        return share.want  # the host is offline and may have spent its lease, so only the ledger takes it back
    # Keep the present expiry until half of the lease's time has passed, since a new one costs a claim.
    if share.want and 0 <= expires - share.want.expires < lease_ms // RENEWALS and share.want.expires > session.now:
        expires = share.want.expires
    guess = not session.tokens.call_size
    return Want(call=_next_call(ctx), in_flight=session.report.in_flight, guess=guess, expires=expires)


def _next_call(ctx: RuleContext) -> Amount:
    """The next call is taken to be like the last. Its cost is rounded up."""
    tokens, price = ctx.session.tokens.call_size or FIRST_CALL_TOKENS, rate(ctx)
    return Amount(tokens, -(-tokens * price.picos // price.tokens))


def _claim_is_due(session: Session, share: Share, want: Want | None) -> bool:
    if want is not None and share.claimed_under != session.control:
        return True  # an operator may have lowered the limit, and the lease with it
    if _can_wait(session, share, want):
        return False
    return bool(share.owed) or want != share.want


def _can_wait(session: Session, share: Share, want: Want | None) -> bool:
    """Whether the lease needs no renewal and is still ample. What is owed is then covered by it, and can wait."""
    if want is None or share.want is None or share.want.guess or share.room != "yes":
        return False
    if want.expires != share.want.expires or want.expires <= session.now:
        return False
    left = share.up_to - session.tokens.total
    ample = share.owed.at_least(want.call * (want.in_flight + SPARE_CALLS))  # the larger of the two, in each unit
    return left.tokens >= ample.tokens and left.picos >= ample.picos


def _send(ctx: RuleContext, pool: str, share: Share, want: Want | None, *, figures: bool = False) -> None:
    """Sends a claim for `want`, which also tells the pool what it is owed."""
    session = ctx.session
    session.claims += 1
    if figures:
        share.figures_claim = session.claims
    ctx.outputs.append(
        Claim(
            received=session.now,
            control=session.control,
            key=pool,
            session=session.key,
            epoch=session.epoch,
            number=session.claims,
            total=session.tokens.total,
            charged=share.owed,
            at=share.owed_at if share.owed else session.now,
            want=want,
            figures=figures,
        )
    )
    share.owed, share.owed_at, share.claimed_under = NOTHING, 0, session.control

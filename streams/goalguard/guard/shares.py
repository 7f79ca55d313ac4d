"""The session's dealings with the ledger: it claims shares while it works, and returns them when it does not.

A claim costs a record, a lease and an answer. So while a share is ample, charges add up in it, and the pool hears of
them when half of it is used, the lease is half over, or the session stops working.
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

RENEWALS = 2  # in the life of one lease
SPARE_CALLS = 3  # a share with fewer left is topped up at once, as the new lease takes a moment to come
REFRESH_MS = 15_000


def claim(
    ctx: RuleContext, charged: Amount = NOTHING, at: int = 0, *, refresh: bool = False, figures: bool = False
) -> None:
    """Tells each pool what was spent and what is wanted.

    `refresh` asks for the figures of the pools not in use, to show them. `figures` asks for all, to decide on them.
    """
    session = ctx.session
    for pool in [pool for pool in session.shares if pool not in ctx.pools]:
        share = session.shares.pop(pool)
        if share.want:
            _send(ctx, pool, share, None)
    if not ctx.pools:
        return
    working = _working(ctx)
    kept = _kept(ctx)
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
            share.asked, share.room = session.claims, None
        share.want = want


def owed_until(session: Session) -> int | None:
    """When the pools must hear of what is owed to them, even if the host has gone silent."""
    return min((share.want.expires for share in session.shares.values() if share.owed and share.want), default=None)


def accept(session: Session, lease: Lease) -> bool:
    """Returns whether the lease brings figures that were asked for only to be shown."""
    share = session.shares.get(lease.pool)
    if share is None or lease.epoch != session.epoch or (lease.claim, lease.serial) <= share.lease:
        return False
    share.lease = LeaseNumber(lease.claim, lease.serial)
    share.spent, share.limit, share.resets_at = lease.spent, lease.limit, lease.resets_at
    share.unseen = share.owed
    if share.want and lease.claim >= share.asked:
        if share.room in (None, "yes"):
            share.refused_at = lease.received
        share.room, share.up_to, share.expires = lease.room, lease.up_to, lease.expires
    shown, share.refreshing = share.refreshing, False
    return shown


def leased(ctx: RuleContext, pool: str) -> Share | None:
    share = ctx.session.shares.get(pool)
    return share if share and share.room and share.expires > ctx.session.now else None


def refusal(ctx: RuleContext, pool: str) -> Share | None:
    share = leased(ctx, pool)
    return share if share and share.room != "yes" else None


def fits_a_call(ctx: RuleContext, pool: str) -> bool:
    """By the pool's last figures, which an idle session has too. They say nothing once their window is over."""
    session, share = ctx.session, ctx.session.shares.get(pool)
    if share is None or share.resets_at is None or share.resets_at <= session.now:
        return True
    if share.room is not None:
        return share.room != "spent"
    call = _next_call(ctx) if session.tokens.call_size else Amount(1, 1)
    return all(size <= max(left, 0) for size, left in in_units(ctx.pools[pool], call, share.limit - share.spent))


def tokens_left(ctx: RuleContext, pool: str, budget: Budget) -> int:
    """What the lease still covers, with dollars turned into tokens at the session's latest rate."""
    share = leased(ctx, pool)
    if share is None:
        return 0
    left, price, report = share.up_to - ctx.session.tokens.total, rate(ctx), ctx.session.report
    bounds = [left.tokens] if budget.max_tokens else []
    if budget.max_usd and price.picos:
        # The least that a guess can win is a picodollar, which must still admit the first call.
        first = not report.last_call and left.picos > 0
        bounds.append(max(left.picos * price.tokens // price.picos, int(first)))
    # A cheap or free model would stretch the dollars a long way, and the next call may be to a dear one.
    most = (report.in_flight + 2 * MAX_CALLS) * (ctx.session.tokens.call_size or FIRST_CALL_TOKENS)
    return max(min([*bounds, most]), 0)


def _working(ctx: RuleContext) -> bool:
    report = ctx.session.report
    awaits_room = report.goal is not None and report.goal.held in ("budget-wait", "shared-budget")
    if ctx.terms.halt or report.ended:
        return False
    return report.busy or awaits_room or bool(ctx.session.gates)


def _kept(ctx: RuleContext) -> Collection[str]:
    """The pools to go on claiming from, when some refuse.

    A session that waits its turn keeps only those that sort earlier. With all taking pools in one order, two
    sessions can neither deadlock nor swap pools for ever. One that meets a spent pool keeps nothing.
    """
    enforced = (pool for pool, budget in ctx.pools.items() if not budget.dry_run)
    refusing = {pool: share.room for pool in enforced if (share := refusal(ctx, pool))}
    if not refusing or ctx.session.report.in_flight:
        return ctx.pools
    if "spent" in refusing.values():
        return refusing
    return [pool for pool in ctx.pools if pool in refusing or pool < min(refusing)]


def _want(ctx: RuleContext, share: Share) -> Want | None:
    session, lease_ms = ctx.session, ctx.limits.lease_ms
    expires = session.at + lease_ms
    if expires <= session.now:
        return share.want  # the host is out of reach and may have spent its share, so only the ledger takes it back
    if share.want and 0 <= expires - share.want.expires < lease_ms // RENEWALS and share.want.expires > session.now:
        expires = share.want.expires
    guess = not session.tokens.call_size
    return Want(call=_next_call(ctx), in_flight=session.report.in_flight, guess=guess, expires=expires)


def _next_call(ctx: RuleContext) -> Amount:
    tokens, price = ctx.session.tokens.call_size or FIRST_CALL_TOKENS, rate(ctx)
    return Amount(tokens, -(-tokens * price.picos // price.tokens))


def _claim_is_due(session: Session, share: Share, want: Want | None) -> bool:
    if want is not None and share.claimed_under != session.control:
        return True  # an operator may have lowered the limit, and the share with it
    has_news = want != share.want or bool(share.owed)
    return has_news and not _can_wait(session, share, want)


def _can_wait(session: Session, share: Share, want: Want | None) -> bool:
    """Whether the share is still ample, and its lease young. What is owed is then safe, as the pool holds it."""
    if want is None or share.want is None or share.want.guess or share.room != "yes":
        return False
    if want.expires != share.want.expires or want.expires <= session.now:
        return False
    left = share.up_to - session.tokens.total
    ample = share.owed.at_least(want.call * (want.in_flight + SPARE_CALLS))
    return left.tokens >= ample.tokens and left.picos >= ample.picos


def _send(ctx: RuleContext, pool: str, share: Share, want: Want | None, *, figures: bool = False) -> None:
    """Claims `want`, and hands over what is owed."""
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

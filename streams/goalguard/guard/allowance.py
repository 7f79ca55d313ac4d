"""Turns the rules into an allowance: the bounds that the connector checks by itself, with no network."""

from goalguard.control import Terms
from goalguard.guard import shares
from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.metering import FIRST_CALL_TOKENS
from goalguard.guard.rules import LIMITS, OVERRUN, ROUND_BLOCKS, budgets, halt, orders, overrun
from goalguard.guard.state import SentBounds
from goalguard_schemas.amounts import PICOS_PER_MICRO, to_picos
from goalguard_schemas.decisions import Allowance, Reserve, Stop, StopEnd
from goalguard_schemas.policy import Budget

MAX_MARK = 2**52  # the connector's numbers are doubles
# The connector's count may be 1/1000 of the limit below the guard's, or 1/50 above it, before it is corrected.
# A count that is too high only makes the connector ask early, so more of that is tolerated.
UNDERCOUNT_PARTS = 1000
OVERCOUNT_PARTS = 50

_ENDED_BY: dict[str, StopEnd] = {"halted": "release", "shared-budget": "room"}
_OFFLINE_LIMITS = tuple(limit for limit in LIMITS if limit.offline)


def for_new_session(terms: Terms) -> Allowance:
    """What the policy alone gives: the whole of each limit, and no share of any budget."""
    limits = terms.limits
    live = not limits.dry_run
    full_limits: dict[str, int | None] = {}
    for limit in _OFFLINE_LIMITS if live else ():
        allowed = limit.allowed(limits)
        if allowed is not None:
            full_limits[limit.key] = allowed // limit.connector_unit
    shared = terms.halt is not None or any(not budget.dry_run for budget in terms.budgets)
    return Allowance(
        bounds={},
        full_limits=full_limits,
        overrun_percent=limits.max_overrun_percent,
        halted=terms.halt is not None,
        share=0 if shared else None,
        # A dry run changes nothing, in contact or not, unless a budget or halt is at stake.
        offline_rounds=limits.offline_rounds if live or shared else MAX_MARK,
        attended_calls=limits.attended_calls,
        defer_jobs=live and limits.defer_while_jobs_pending,
        defer_children=live and limits.defer_while_subagents_pending,
        defer_ms=limits.max_defer_ms,
        job_grace_ms=limits.job_grace_ms,
        repeated_steps=limits.max_repeated_steps if live else None,
        quiescence=live and limits.require_quiescence,
    )


def allowance(ctx: RuleContext, bounds: SentBounds) -> Allowance:
    session, given = ctx.session, for_new_session(ctx.terms)
    given.goal = session.goal.id if session.goal else None
    for limit in _OFFLINE_LIMITS:
        if limit.own(session.report):
            given.full_limits[limit.key] = (limit.allowed_in(ctx) or 0) // limit.connector_unit
        used = limit.used(session) if limit.key in given.full_limits else None
        if used is not None:
            given.bounds[limit.key] = max(((limit.allowed_in(ctx) or 0) - used) // limit.connector_unit, -MAX_MARK)
    given.overrun_percent, given.share, given.notices = bounds.overrun_percent, bounds.share, bounds.notices
    if bounds.share_expires:
        given.share_until = max(session.report.clock + bounds.share_expires - session.at, 0)
    given.unspent = _unspent(ctx)
    return given


def stop(ctx: RuleContext) -> Stop | None:
    """Why a model call would be refused now, in the order in which the call gate judges."""
    for rule in (halt.at_gate, orders.at_call_gate, OVERRUN.at_gate, budgets.spent):
        verdict = rule(ctx)
        if verdict and not verdict.dry:
            return as_stop(verdict)
    return None


def as_stop(verdict: Verdict) -> Stop:
    ends = _ENDED_BY.get(verdict.code, "person")
    who = verdict.figures.get("who")
    return Stop(verdict.code, verdict.message, verdict.detail, str(who) if who else None, ends)


def current_bounds(ctx: RuleContext) -> SentBounds:
    return SentBounds(*_share(ctx), _notices(ctx), overrun.percent(ctx), ctx.session.report.seq)


def needs_new_allowance(ctx: RuleContext) -> bool:
    """Whether to send an allowance now, before the connector asks for one.

    The connector counts each limit itself, so ordinary spend needs no answer. It needs one when its share or a stop
    has changed, and when its count differs from the guard's, as it does if it lacks a model's price.
    """
    sent = ctx.session.sent_bounds
    if sent is None:
        return False
    current = current_bounds(ctx)
    if current._replace(share=sent.share, seq=sent.seq) != sent or _share_has_moved(ctx, sent.share, current.share):
        return True
    return current.seq > sent.seq and _count_has_strayed(ctx)


def reserve_of(budget: Budget) -> Reserve:
    tokens = budget.max_tokens and budget.max_tokens * budget.reserve_percent // 100
    usd = to_picos(budget.max_usd) * budget.reserve_percent // (100 * PICOS_PER_MICRO) if budget.max_usd else None
    return Reserve(tokens, usd)


def _share_has_moved(ctx: RuleContext, sent: int | None, current: int | None) -> bool:
    """Whether the share has changed in a way that could matter before the next report.

    A share of dollars is sent as tokens, so it moves with the price of every call. That can wait while both figures
    cover several more calls, unless the room that is left has halved.
    """
    if sent == current:
        return False
    if not sent or not current:
        return True
    session = ctx.session
    used = session.tokens.meters[session.report.meter].tokens
    room_sent, room_now = sent - used, current - used
    ample = (session.report.in_flight + shares.SPARE_CALLS) * (session.tokens.call_size or FIRST_CALL_TOKENS)
    return min(room_sent, room_now) < ample or room_now * 2 < room_sent


def _count_has_strayed(ctx: RuleContext) -> bool:
    session = ctx.session
    for limit in _OFFLINE_LIMITS:
        theirs = limit.connector_count(session.report)
        if theirs is None:
            continue
        allowed, ours = limit.allowed_in(ctx), limit.used(session)
        if allowed is None or ours is None:
            continue
        if (ours - theirs) * UNDERCOUNT_PARTS > allowed or (theirs - ours) * OVERCOUNT_PARTS > allowed:
            return True
    return False


def _unspent(ctx: RuleContext) -> dict[str, Reserve]:
    """For each budget with an unexpired lease, its offline reserve or what is left of it, whichever is less."""
    unspent = {}
    for pool, budget in ctx.pools.items():
        share = shares.answered(ctx, pool)
        if share is None or budget.dry_run:
            continue
        left, reserve = share.limit - share.spent - share.owed, reserve_of(budget)
        if reserve.tokens:
            reserve.tokens = max(min(reserve.tokens, left.tokens), 0)
        if reserve.usd:
            reserve.usd = max(min(reserve.usd, left.picos // PICOS_PER_MICRO), 0)
        unspent[budget.name] = reserve
    return unspent


def _notices(ctx: RuleContext) -> bool:
    """Whether a job's notice may start a turn. It may not once a block on rounds has been sent.

    This does not wait for a report that shows the block, because a notice could come first.
    """
    goal, record = ctx.session.report.goal, ctx.session.goal
    if goal is None or record is None:
        return True
    if goal.code in ROUND_BLOCKS:
        return record.attended
    return record.block_sent_at != (goal.revision, goal.rounds)


def _share(ctx: RuleContext) -> tuple[int | None, int]:
    """The meter total up to which model calls may start without asking, and when that ends."""
    if ctx.terms.halt or orders.at_call_gate(ctx) or OVERRUN.refuses_calls(ctx):
        return 0, 0
    pools = ctx.enforced_pools
    if not pools:
        return None, 0
    left = min(shares.tokens_left(ctx, pool, budget) for pool, budget in pools.items())
    if not left:
        return 0, 0
    session = ctx.session
    expires = min(session.shares[pool].expires for pool in pools)
    return session.tokens.meters[session.report.meter].tokens + min(left, MAX_MARK), expires

"""Turns the rules into bounds that the connector can check with no network."""

from goalguard.guard import shares
from goalguard.guard.context import RuleContext
from goalguard.guard.metering import rate
from goalguard.guard.rules import CALL_LIMITS, LIMITS, ROUND_BLOCKS, orders, overrun
from goalguard.guard.state import SentBounds
from goalguard_schemas.decisions import Allowance, Bounds

MAX_MARK = 2**52  # the connector's numbers are doubles


def current_bounds(ctx: RuleContext) -> SentBounds:
    left = 0 if orders.at_call_gate(ctx) else _tokens_until(ctx, overrun.ceiling_percent(ctx))
    return SentBounds(*_share(ctx), _notices(ctx), _on_meter(ctx, left))


def needs_new_allowance(ctx: RuleContext) -> bool:
    """Whether to send an allowance now, before the connector asks for one."""
    sent = ctx.session.sent_bounds
    if sent is None:
        return False
    current = current_bounds(ctx)
    if (current.share, current.share_expires, current.notices) != (sent.share, sent.share_expires, sent.notices):
        return True
    if current.ceiling is None or sent.ceiling is None:
        return current.ceiling is not None
    used = _meter_total(ctx)
    return (current.ceiling - used) * 4 < (sent.ceiling - used) * 3


def allowance(ctx: RuleContext, bounds: SentBounds) -> Allowance:
    session, limits = ctx.session, ctx.limits
    live = not limits.dry_run
    on_rounds = [
        (limit, allowed)
        for limit in LIMITS
        if limit.offline and limit.unit == "rounds" and live and (allowed := limit.allowed(limits))
    ]
    goal = session.report.goal
    last_rounds = [
        allowed + (goal.rounds - used if goal else 0)
        for limit, allowed in on_rounds
        if (used := limit.used(session) if goal or limit.key != "maxGoalRounds" else 0) is not None
    ]
    expires = bounds.share_expires
    return Allowance(
        goal=session.goal.id if session.goal else None,
        bounds=Bounds(
            last_round=min(last_rounds, default=None),
            mark=_on_meter(ctx, _tokens_until(ctx, 100)),
            ceiling=bounds.ceiling,
        ),
        fresh=Bounds(
            last_round=min((allowed for _, allowed in on_rounds), default=None),
            mark=_tokens_until(ctx, 100, fresh=True),
            ceiling=_tokens_until(ctx, overrun.overrun_percent(ctx), fresh=True),
        ),
        share=bounds.share,
        share_until=max(session.report.clock + expires - session.at, 0) if expires else 0,
        notices=bounds.notices,
        # A dry run changes nothing, in contact or not, unless a budget or halt is at stake.
        offline_rounds=limits.offline_rounds if live or bounds.share is not None else MAX_MARK,
        attended_calls=limits.attended_calls,
        defer_jobs=live and limits.defer_while_jobs_pending,
        defer_children=live and limits.defer_while_subagents_pending,
        defer_ms=limits.max_defer_ms,
        job_grace_ms=limits.job_grace_ms,
        repeated_steps=limits.max_repeated_steps if live else None,
        quiescence=live and limits.require_quiescence,
    )


def _tokens_until(ctx: RuleContext, percent: int | None, *, fresh: bool = False) -> int | None:
    """Tokens to that part of the nearest limit, with dollars turned into tokens at the latest rate."""
    if percent is None or ctx.limits.dry_run:
        return None
    bounds = []
    for limit in CALL_LIMITS:
        allowed = limit.allowed(ctx.limits)
        if allowed is None:
            continue
        left = -(-allowed * percent // 100) - (0 if fresh else limit.used(ctx.session) or 0)
        price = rate(ctx)
        if limit.unit == "tokens" or left <= 0:
            bounds.append(left)
        elif price.picos:
            bounds.append(-(-left * price.tokens // price.picos))
    return max(min(*bounds, MAX_MARK), 0) if bounds else None


def _notices(ctx: RuleContext) -> bool:
    """False from the answer that carries a block on rounds, as a notice can come before the report of the block."""
    goal, record = ctx.session.report.goal, ctx.session.goal
    if goal is None or record is None:
        return True
    if goal.code in ROUND_BLOCKS:
        return record.attended
    return record.block_sent_at != (goal.revision, goal.rounds)


def _share(ctx: RuleContext) -> tuple[int | None, int]:
    """The meter total up to which the budgets cover calls, and when that ends."""
    if ctx.terms.halt:
        return 0, 0
    pools = [(pool, budget) for pool, budget in ctx.pools.items() if not budget.dry_run]
    if not pools:
        return None, 0
    left = min(shares.tokens_left(ctx, pool, budget) for pool, budget in pools)
    if not left:
        return 0, 0
    expires = min(ctx.session.shares[pool].expires for pool, _ in pools)
    return _meter_total(ctx) + min(left, MAX_MARK), expires


def _on_meter(ctx: RuleContext, tokens: int | None) -> int | None:
    return None if tokens is None else _meter_total(ctx) + tokens


def _meter_total(ctx: RuleContext) -> int:
    return ctx.session.tokens.meters[ctx.session.report.meter].tokens

"""Turns the rules into marks that the connector can check with no network."""

from goalguard.guard import shares
from goalguard.guard.context import ROUND_BLOCKS, RuleContext
from goalguard.guard.rules import orders, rounds, spend
from goalguard_schemas.amounts import NOTHING
from goalguard_schemas.decisions import Allowance, Bounds

Marks = tuple[int | None, int, bool, int | None]  # share, its end, notices, ceiling


def marks(case: RuleContext) -> Marks:
    session = case.session
    left = 0 if orders.judge_call(case) else spend.tokens_until(case, spend.used(session), spend.ceiling_percent(case))
    return *_share(case), _notices(case), _on_meter(case, left)


def outdated(case: RuleContext) -> bool:
    """Whether the connector must be told now. A ceiling that has risen can wait, as it asks at the old one."""
    told = case.session.told
    if told is None:
        return False
    share, expires, notices, ceiling = marks(case)
    if (share, expires, notices) != told[:3]:
        return True
    if ceiling is None or told[3] is None:
        return ceiling is not None
    # A dollar ceiling shifts with every call's rate, which matters only once it is a fair part of the way left.
    total = _total(case)
    return (ceiling - total) * 4 < (told[3] - total) * 3


def allowance(case: RuleContext) -> Allowance:
    session, limits = case.session, case.limits
    share, expires, notices, ceiling = session.told = marks(case)
    live = not limits.dry_run
    fresh_rounds = [limit for limit in (limits.max_goal_rounds, limits.max_unattended_rounds) if limit and live]
    return Allowance(
        goal=session.goal.id if session.goal else None,
        bounds=Bounds(
            last_round=rounds.last_round(case) if live else None,
            mark=_on_meter(case, spend.tokens_until(case, spend.used(session), 100)),
            ceiling=ceiling,
        ),
        fresh=Bounds(
            last_round=min(fresh_rounds, default=None),
            mark=spend.tokens_until(case, NOTHING, 100),
            ceiling=spend.tokens_until(case, NOTHING, spend.overrun_percent(case)),
        ),
        share=share,
        share_until=max(session.report.clock + expires - session.at, 0) if expires else 0,
        notices=notices,
        # A dry run changes nothing, in contact or not, unless a budget or halt is at stake.
        offline_rounds=limits.offline_rounds if live or share is not None else spend.MAX_MARK,
        attended_calls=limits.attended_calls,
        defer_jobs=live and limits.defer_while_jobs_pending,
        defer_children=live and limits.defer_while_subagents_pending,
        defer_ms=limits.max_defer_ms,
        quiescence=live and limits.require_quiescence,
    )


def _notices(case: RuleContext) -> bool:
    """False from the answer that carries a block on rounds, as a notice can come before the report of the block."""
    goal, record = case.session.report.goal, case.session.goal
    if goal is None or record is None:
        return True
    if goal.code in ROUND_BLOCKS:
        return record.attended
    return record.stopping != (goal.revision, goal.rounds)


def _share(case: RuleContext) -> tuple[int | None, int]:
    if case.terms.halt:
        return 0, 0
    pools = [(pool, budget) for pool, budget in case.pools.items() if not budget.dry_run]
    if not pools:
        return None, 0
    session = case.session
    left = min(shares.tokens_left(case, pool, budget) for pool, budget in pools)
    if not left:
        return 0, 0
    expires = min(session.shares[pool].expires for pool, _ in pools)
    return _total(case) + min(left, spend.MAX_MARK), expires


def _on_meter(case: RuleContext, tokens: int | None) -> int | None:
    return None if tokens is None else _total(case) + tokens


def _total(case: RuleContext) -> int:
    return case.session.meters[case.session.report.meter].tokens

"""`maxTokens` and `maxUsd`, and how far a running turn may overrun them."""

from goalguard.guard.context import RESUME, RuleContext, Verdict
from goalguard.guard.metering import rate
from goalguard.guard.state import Session
from goalguard_schemas.amounts import NOTHING, Amount, show_usd, to_picos, to_usd

MAX_MARK = 2**52  # the connector's numbers are doubles


def used(session: Session) -> Amount:
    return session.goal.spent - session.goal.base if session.goal else NOTHING


def judge(case: RuleContext, percent: int = 100) -> Verdict | None:
    limits, spent = case.limits, used(case.session)
    if limits.max_tokens and spent.tokens * 100 >= limits.max_tokens * percent:
        return case.limit_reached(
            "token-budget",
            "maxTokens",
            {"tokens": spent.tokens, "limit": limits.max_tokens},
            f"goalguard: this goal has used {spent.tokens:,} tokens, and maxTokens is {limits.max_tokens:,}. "
            f"The count resets only when a person resumes: {RESUME} gives it {limits.max_tokens:,} more.",
        )
    if limits.max_usd and spent.picos * 100 >= (limit := to_picos(limits.max_usd)) * percent:
        return case.limit_reached(
            "cost-budget",
            "maxUsd",
            {"usd": to_usd(spent.picos), "limit": to_usd(limit)},
            f"goalguard: this goal has cost {'an estimated ' if case.session.estimated else ''}"
            f"{show_usd(spent.picos)}, and maxUsd is {show_usd(limit)}. "
            f"The count resets only when a person resumes: {RESUME} gives it {show_usd(limit)} more.",
        )
    return None


def judge_call(case: RuleContext) -> Verdict | None:
    percent = ceiling_percent(case)
    return None if percent is None else judge(case, percent)


def ceiling_percent(case: RuleContext) -> int | None:
    """Where model calls stop. A goal that is finished, or that a person paused, binds none."""
    goal = case.session.report.goal
    if goal is None or goal.phase == "complete" or (goal.phase == "paused" and not goal.held):
        return None
    return overrun_percent(case) if goal.phase == "active" else 100


def overrun_percent(case: RuleContext) -> int | None:
    overrun = case.limits.max_overrun_percent
    return None if overrun is None else 100 + overrun


def tokens_until(case: RuleContext, spent: Amount, percent: int | None) -> int | None:
    """Tokens from `spent` to that part of the nearer limit, with dollars turned into tokens at the latest rate."""
    limits = case.limits
    if percent is None or limits.dry_run:
        return None
    left = -(-most * percent // 100) - spent.tokens if (most := limits.max_tokens) else None
    if usd := limits.max_usd:
        picos, price = -(-to_picos(usd) * percent // 100) - spent.picos, rate(case)
        if picos <= 0:
            return 0
        if price.picos:
            tokens = -(-picos * price.tokens // price.picos)
            left = tokens if left is None else min(left, tokens)
    return None if left is None else max(min(left, MAX_MARK), 0)

"""`maxOverrunPercent`: how far a turn that is under way may go past a limit on calls."""

from collections.abc import Callable

from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.limit import Limit


def allowing_for(limit: Limit) -> Callable[[RuleContext], Verdict | None]:
    """The limit as it is judged before a model call."""

    def rule(ctx: RuleContext) -> Verdict | None:
        percent = ceiling_percent(ctx)
        return None if percent is None else limit(ctx, percent)

    return rule


def ceiling_percent(ctx: RuleContext) -> int | None:
    """Where model calls stop. A goal that is finished, or that a person paused, binds none."""
    goal = ctx.session.report.goal
    if goal is None or goal.phase == "complete" or (goal.phase == "paused" and not goal.held):
        return None
    return overrun_percent(ctx) if goal.phase == "active" else 100


def overrun_percent(ctx: RuleContext) -> int | None:
    overrun = ctx.limits.max_overrun_percent
    return None if overrun is None else 100 + overrun

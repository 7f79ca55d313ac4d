"""Lets a goal go on once the policy no longer has the limit that blocked it."""

from collections.abc import Callable, Sequence

from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.limit import Limit


def note_block(ctx: RuleContext, limit: Limit) -> None:
    """Remembers the policy's number, as that limit blocks the goal."""
    record, allowed = ctx.session.goal, limit.allowed(ctx.limits)
    if record is None:
        return
    # A goal that was not going anywhere when it was blocked must not be set going.
    record.blocked_under.pop(limit.code, None)
    if allowed is not None and ctx.stoppable:
        record.blocked_under[limit.code] = allowed


def of(limits: Sequence[Limit]) -> Callable[[RuleContext], Verdict | None]:
    """The rule, for the blocks of these limits."""
    by_code = {limit.code: limit for limit in limits}

    def between_gates(ctx: RuleContext) -> Verdict | None:
        goal, record = ctx.session.report.goal, ctx.session.goal
        # `held` is gone once a person has touched the goal, and another code once an operator has.
        if goal is None or record is None or goal.held not in record.blocked_under or ctx.terms.halt:
            return None
        limit = by_code[goal.held]
        if not ctx.limits.dry_run:
            # A count that has fallen is not enough. Typing resets that of unattended rounds, and asks for no resume.
            allowed = limit.allowed(ctx.limits)
            if allowed is not None and allowed <= record.blocked_under[goal.held]:
                return None
            if any(each(ctx) for each in limits):
                return None
        return Verdict("resume", "limit-withdrawn", limit.key)

    return between_gates

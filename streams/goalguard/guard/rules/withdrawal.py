"""Lets a goal go on once the policy no longer has the limit that blocked it."""

from collections.abc import Callable, Sequence

from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.limit import Limit


def note_block(ctx: RuleContext, limit: Limit) -> None:
    """Remembers the policy's number, as that limit blocks the goal."""
    record, allowed = ctx.session.goal, limit.allowed_in(ctx)
    if record is None:
        return
    # A goal that had stopped already when it was blocked must not be resumed by a new policy.
    record.blocked_under.clear()
    if allowed is not None and ctx.stoppable:
        record.blocked_under[limit.key] = allowed


def of(limits: Sequence[Limit]) -> Callable[[RuleContext], Verdict | None]:
    """The rule, for the blocks of these limits."""

    def between_gates(ctx: RuleContext) -> Verdict | None:
        goal, record = ctx.session.report.goal, ctx.session.goal
        if goal is None or record is None or not record.blocked_under or ctx.terms.halt:
            return None
        # `held` is gone once a person has touched the goal, and another code once an operator has.
        limit = next((each for each in limits if each.key in record.blocked_under and each.code == goal.held), None)
        if limit is None:
            return None
        if not limit.is_dry(ctx):
            # A count that has fallen is not enough. Typing resets that of unattended rounds, and asks for no resume.
            allowed = limit.allowed_in(ctx)
            if allowed is not None and allowed <= record.blocked_under[limit.key]:
                return None
        if any(each.reached(ctx) and not each.is_dry(ctx) for each in limits):
            return None
        return Verdict("resume", "limit-withdrawn", limit.key)

    return between_gates

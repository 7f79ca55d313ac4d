"""`maxOverrunPercent`: how far work that is under way may go past a limit on calls, and the stop that follows.

The overrun lets a turn finish what it is doing. It is given once: when the work that reached the limit has come to
rest, the next call is refused, whatever the model then does to the goal.
"""

from collections.abc import Sequence

from goalguard.guard import activity
from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.limit import Limit
from goalguard_schemas.reports import Report

OWN_LIMIT_PERCENT = 10  # the most for a session with limits of its own, which a lax policy must not undo


def percent(ctx: RuleContext) -> int | None:
    """The overrun that the session still has. None means unlimited."""
    if ctx.session.overrun_ended:
        return 0
    policy = ctx.limits.max_overrun_percent
    if ctx.session.report.limits and (policy is None or policy > OWN_LIMIT_PERCENT):
        return OWN_LIMIT_PERCENT
    return policy


class Overrun:
    """The rule, for these limits on calls."""

    def __init__(self, limits: Sequence[Limit]) -> None:
        self._limits = limits

    def update(self, ctx: RuleContext, before: Report) -> None:
        session, report = ctx.session, ctx.session.report
        spent = any(limit.reached(ctx) for limit in self._limits)
        came_to_rest = report.meter != before.meter or activity.ends_overrun(before, report)
        session.overrun_ended = spent and (session.overrun_ended or came_to_rest)
        withdrawn = not spent and session.stop and any(limit.code == session.stop for limit in self._limits)
        if withdrawn or activity.in_force(report.goal):
            session.stop = None

    def at_gate(self, ctx: RuleContext) -> Verdict | None:
        overrun = percent(ctx)
        return None if overrun is None else self._first(ctx, 100 + overrun)

    def refuses_calls(self, ctx: RuleContext) -> bool:
        overrun = percent(ctx)
        if overrun is None:
            return False
        return any(limit.reached(ctx, 100 + overrun) and not limit.is_dry(ctx) for limit in self._limits)

    def unrecorded_stop(self, ctx: RuleContext) -> Verdict | None:
        """A stop that the connector made offline, of work with no goal. No report of a blocked goal will show it."""
        session = ctx.session
        if not session.report.refused or session.stop or activity.in_force(session.report.goal):
            return None
        verdict = self._first(ctx, 100)
        return None if verdict and verdict.dry else verdict

    def _first(self, ctx: RuleContext, part: int) -> Verdict | None:
        """The first verdict that takes effect, or else the first dry run."""
        verdicts = filter(None, (limit(ctx, part) for limit in self._limits))
        return min(verdicts, key=lambda verdict: verdict.dry, default=None)

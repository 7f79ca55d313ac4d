"""Resumes waiting goals that an outage or a restart would otherwise leave waiting for ever."""

from goalguard.guard.context import RuleContext, Verdict
from goalguard_schemas.codes import AUTO_RESUMED_PAUSES


def between_gates(ctx: RuleContext) -> Verdict | None:
    goal, record = ctx.session.report.goal, ctx.session.goal
    if goal and goal.held == "out-of-contact":
        return Verdict("resume", "contact-restored")
    if record and record.pause_before_restart and record.pause_before_restart.code in AUTO_RESUMED_PAUSES:
        return Verdict("resume", "restarted")  # the connector leaves it disarmed, as the harness would
    return None

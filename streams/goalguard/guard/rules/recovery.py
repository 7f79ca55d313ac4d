"""Lifts pauses that an outage or a restart would otherwise strand."""

from goalguard.guard.context import AUTO_RESUMED_PAUSES, RuleContext, Verdict


def push(case: RuleContext) -> Verdict | None:
    goal, record = case.session.report.goal, case.session.goal
    if goal and goal.held == "out-of-contact":
        return Verdict("resume", "contact-restored")
    if record and record.orphan and record.orphan[0] in AUTO_RESUMED_PAUSES:
        return Verdict("resume", "restarted")  # the connector leaves it disarmed, as the harness would
    return None

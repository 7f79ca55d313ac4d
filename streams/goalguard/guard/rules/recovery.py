"""Lifts pauses that an outage or a restart would otherwise strand."""

from goalguard.guard.case import SELF_LIFTING, Case, Verdict


def push(case: Case) -> Verdict | None:
    goal, record = case.session.report.goal, case.session.goal
    if goal and goal.held == "out-of-contact":
        return Verdict("resume", "contact-restored")
    if record and record.orphan and record.orphan[0] in SELF_LIFTING:
        return Verdict("resume", "restarted")  # the connector leaves it disarmed, as the harness would
    return None

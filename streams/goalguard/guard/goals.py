"""Follows the goal from report to report: what it has spent, who has acted on it, and who paused it."""

from goalguard.guard.state import BackgroundWork, GoalRecord, Pause, RoundWindow, Session
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.reports import Goal, Report


def update(session: Session, before: Report, charged: Amount) -> None:
    """`session.report` has just replaced `before`, and brought `charged` with it."""
    report, record = session.report, session.goal
    goal, was = report.goal, before.goal
    session.person_seen |= report.acts > 0
    if goal is None:
        if record:
            _replace(session, None)
        return
    if record is None or was is None or record.id != goal.id:
        record = GoalRecord(goal.id, spent=_since_start(session, report, goal, charged))
        _replace(session, record)
        was = None
    elif was.phase != "complete":
        record.spent += charged

    restarted = report.meter != before.meter
    if goal.person_round is not None or session.person_seen:
        record.person_round = max(record.person_round or 0, goal.person_round or 0)
    if goal.phase == "blocked" and (was is None or was.phase != "blocked"):
        record.attended = False
    elif report.acts > (0 if restarted else before.acts):
        record.attended, record.block_sent_at = True, None

    if restarted and was and was.phase == "paused" and was.held:
        record.pause_before_restart = Pause(was.held, was.revision)
    pause = record.pause_before_restart
    if pause and (goal.taken_over or goal.phase != "paused" or goal.revision != pause.revision):
        record.pause_before_restart = None


def update_late(session: Session, record: GoalRecord, report: Report, goal: Goal, charged: Amount) -> None:
    """For an earlier meter's report on the current goal. It tells only what the current meter cannot know."""
    record.spent += _since_start(session, report, goal, charged)
    current = session.report.goal
    if current and current.revision == goal.revision and goal.phase == "paused":
        record.pause_before_restart = Pause(goal.held, goal.revision) if goal.held else None


def _replace(session: Session, record: GoalRecord | None) -> None:
    session.goal, session.background, session.rounds = record, BackgroundWork(), RoundWindow()


def _since_start(session: Session, report: Report, goal: Goal, charged: Amount) -> Amount:
    """The part of a charge that came after the goal began: all of it, unless reports were dropped."""
    tokens = min(charged.tokens, session.tokens.meters[report.meter].tokens - goal.base_tokens)
    if tokens <= 0:
        return NOTHING
    return Amount(tokens, charged.picos * tokens // charged.tokens)

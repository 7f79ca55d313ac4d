"""Follows the goal from report to report: what it has spent, who has acted on it, and whose pause it is in."""

from goalguard.guard.state import GoalRecord, Pause, Residency, RoundWindow, Session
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
        record = _begin(session, goal, charged)
        was = None
    elif was.phase != "complete":
        record.spent += charged

    restarted = report.meter != before.meter
    if goal.person_round is not None or session.person_seen:
        record.person_round = max(record.person_round or 0, goal.person_round or 0)
    if goal.phase == "blocked" and (was is None or was.phase != "blocked"):
        record.blocked_round, record.attended = goal.rounds, False
    elif report.acts > (0 if restarted else before.acts):
        record.attended, record.block_sent_at = True, None
    if record.blocked_round is not None and goal.rounds > record.blocked_round:
        record.blocked_round = None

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


def _begin(session: Session, goal: Goal, charged: Amount) -> GoalRecord:
    record = GoalRecord(goal.id, spent=_since_start(session, session.report, goal, charged))
    old, bases = session.goal, session.bases
    _replace(session, record)
    if old and old.blocked_round is not None and goal.by_model:
        # Otherwise any message from a person would let the model swap its way out of a spent limit.
        spent = old.spent + charged - record.spent
        session.bases["maxTokens"] = bases.get("maxTokens", 0) - spent.tokens
        session.bases["maxUsd"] = bases.get("maxUsd", 0) - spent.picos
        record.blocked_round = 0
    return record


def _replace(session: Session, record: GoalRecord | None) -> None:
    session.goal, session.residency, session.rounds, session.bases = record, Residency(), RoundWindow(), {}


def _since_start(session: Session, report: Report, goal: Goal, charged: Amount) -> Amount:
    """The part of a charge that came after the goal began: all of it, unless reports were dropped."""
    tokens = min(charged.tokens, session.tokens.meters[report.meter].tokens - goal.base_tokens)
    if tokens <= 0:
        return NOTHING
    return Amount(tokens, charged.picos * tokens // charged.tokens)

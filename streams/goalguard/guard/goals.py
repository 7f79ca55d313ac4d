"""Follows the goal from report to report: whose spend it is, who has acted, and what a resume renews."""

from goalguard.guard.context import RuleContext
from goalguard.guard.rules import spend
from goalguard.guard.state import GoalRecord, Session
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.reports import Goal, Report, Resumed


def follow(case: RuleContext, before: Report, charged: Amount) -> None:
    """`session.report` has just replaced `before`, and brought `charged` with it."""
    session = case.session
    report, record = session.report, session.goal
    goal, was = report.goal, before.goal
    session.person_seen |= report.acts > 0
    if goal is None:
        session.goal = None
        return
    if record is None or was is None or record.id != goal.id:
        record = session.goal = _begin(session, goal, charged)
        was = None
    elif was.phase != "complete":
        record.spent += charged

    restarted = report.meter != before.meter
    if goal.person_round is not None or session.person_seen:
        record.person_round = max(record.person_round or 0, goal.person_round or 0)
    if goal.phase == "blocked" and (was is None or was.phase != "blocked"):
        record.blocked_round, record.attended = goal.rounds, False
    elif report.acts > (0 if restarted else before.acts):
        record.attended, record.stopping = True, None
    if record.blocked_round is not None and goal.rounds > record.blocked_round:
        record.blocked_round = None
    _renew(case, record, report.meter, goal.resumed)

    if restarted and was and was.phase == "paused" and was.held:
        record.orphan = was.held, was.revision
    if record.orphan and (goal.taken_over or (goal.phase, goal.revision) != ("paused", record.orphan[1])):
        record.orphan = None


def follow_late(case: RuleContext, record: GoalRecord, report: Report, goal: Goal, charged: Amount) -> None:
    """For an earlier meter's report on the current goal. It tells only what the current meter cannot know."""
    record.spent += _since_start(case.session, report, goal, charged)
    current = case.session.report.goal
    if current and current.resumed is None:
        _renew(case, record, report.meter, goal.resumed)
    if current and current.revision == goal.revision and goal.phase == "paused":
        record.orphan = (goal.held, goal.revision) if goal.held else None


def _begin(session: Session, goal: Goal, charged: Amount) -> GoalRecord:
    record = GoalRecord(goal.id, spent=_since_start(session, session.report, goal, charged))
    old = session.goal
    if old and old.blocked_round is not None and goal.by_model:
        # Otherwise any message from a person would let the model swap its way out of a spent limit.
        record.base = old.base - old.spent - (charged - record.spent)
        record.blocked_round = 0
    return record


def _since_start(session: Session, report: Report, goal: Goal, charged: Amount) -> Amount:
    """The part of a charge that came after the goal began: all of it, unless reports were dropped."""
    tokens = min(charged.tokens, session.meters[report.meter].tokens - goal.base_tokens)
    return Amount(tokens, charged.picos * tokens // charged.tokens) if tokens > 0 else NOTHING


def _renew(case: RuleContext, record: GoalRecord, meter: str, resumed: Resumed | None) -> None:
    if resumed is None or resumed.by == "guard" or (resume := f"{meter}:{resumed.revision}") == record.renewed:
        return
    record.renewed = resume
    code = _reached(case, record, resumed) if resumed.code == "out-of-contact" else resumed.code
    match code:
        case "round-budget":
            record.round_base = resumed.round
        case "unattended-budget":
            record.person_round = resumed.round
        case "no-progress":
            record.barren = 0
        case "repeating":
            record.repeated = 0
    if resumed.by == "model":
        return
    record.blocked_round = None
    if code == "token-budget":
        record.base = Amount(record.spent.tokens, record.base.picos)
    elif code == "cost-budget":
        record.base = Amount(record.base.tokens, record.spent.picos)


def _reached(case: RuleContext, record: GoalRecord, resumed: Resumed) -> str | None:
    """Out of contact the connector pauses at a limit, where the guard would have blocked with this code."""
    rounds = case.limits.max_goal_rounds
    if rounds and resumed.round - record.round_base >= rounds:
        return "round-budget"
    verdict = spend.judge(case)
    return verdict.code if verdict else None

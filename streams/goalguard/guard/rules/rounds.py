"""`maxGoalRounds` and `maxUnattendedRounds`."""

from goalguard.guard.context import RESUME, RuleContext, Verdict, count
from goalguard.guard.state import Session


def used(session: Session) -> int:
    goal = session.report.goal
    return goal.rounds - session.goal.round_base if goal and session.goal else 0


def unattended(session: Session) -> int | None:
    """None until a person has been seen: a session that may never have had one is not guessed at."""
    goal, record = session.report.goal, session.goal
    return goal.rounds - record.person_round if goal and record and record.person_round is not None else None


def judge_total(case: RuleContext) -> Verdict | None:
    limit, rounds = case.limits.max_goal_rounds, used(case.session)
    if limit is None or rounds < limit:
        return None
    return case.limit_reached(
        "round-budget",
        "maxGoalRounds",
        {"rounds": rounds, "limit": limit},
        f"goalguard: this goal has run {count(rounds, 'round')}, and maxGoalRounds is {limit:,}. "
        f"The count resets when you resume: {RESUME} gives it {limit:,} more.",
    )


def judge_unattended(case: RuleContext) -> Verdict | None:
    limit, rounds = case.limits.max_unattended_rounds, unattended(case.session)
    if limit is None or rounds is None or rounds < limit:
        return None
    return case.limit_reached(
        "unattended-budget",
        "maxUnattendedRounds",
        {"rounds": rounds, "limit": limit},
        f"goalguard: {count(rounds, 'round')} ran with no word from a person, and maxUnattendedRounds is {limit:,}. "
        f"The count resets whenever you type. Check the work, then {RESUME}.",
    )


def last_round(case: RuleContext) -> int | None:
    """The last round of the current goal that these limits admit."""
    limits, record = case.limits, case.session.goal
    marks = []
    if limits.max_goal_rounds:
        marks.append(limits.max_goal_rounds + (record.round_base if record else 0))
    if limits.max_unattended_rounds and record and record.person_round is not None:
        marks.append(limits.max_unattended_rounds + record.person_round)
    return min(marks, default=None)

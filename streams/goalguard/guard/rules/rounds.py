"""`maxGoalRounds` and `maxUnattendedRounds`."""

from goalguard.formats.words import count
from goalguard.guard.context import RESUME
from goalguard.guard.limit import Limit
from goalguard.guard.state import Session


def _rounds_started(session: Session) -> int | None:
    goal = session.report.goal
    return goal.rounds if goal else None


def _rounds_since_a_person(session: Session) -> int | None:
    """None until a person has been seen: a session that may never have had one is not guessed at."""
    goal, record = session.report.goal, session.goal
    if goal is None or record is None or record.person_round is None:
        return None
    return goal.rounds - record.person_round


GOAL_ROUNDS = Limit(
    key="maxGoalRounds",
    code="round-budget",
    label="Rounds",
    unit="rounds",
    stops="rounds",
    total=_rounds_started,
    explain=lambda _, used, limit: (
        f"this goal has run {count(used, 'round')}, and maxGoalRounds is {limit:,}. "
        f"The count resets when you resume: {RESUME} gives it {limit:,} more."
    ),
    least_suggested=10,
    offline=True,
    always_shown=True,
)

UNATTENDED_ROUNDS = Limit(
    key="maxUnattendedRounds",
    code="unattended-budget",
    label="Rounds since you last typed",
    unit="rounds",
    stops="rounds",
    total=_rounds_since_a_person,
    explain=lambda _, used, limit: (
        f"{count(used, 'round')} ran with no word from a person, and maxUnattendedRounds is {limit:,}. "
        f"The count resets whenever you type. Check the work, then {RESUME}."
    ),
    least_suggested=10,
    restarts="act",
    offline=True,
)

"""What a report says that the session is doing: working on a goal, starting new work, or resting.

The limits on calls count one piece of work at a time: a goal, or all that follows a person's message. The guard and the
connector both keep those counts, so both must read a report in the same way. Both use these functions.
"""

from goalguard_schemas.codes import AUTO_RESUMED_PAUSES
from goalguard_schemas.reports import Goal, Report


def in_force(goal: Goal | None) -> bool:
    """Whether the session's work is this goal's: it is unfinished, and no person has paused it."""
    if goal is None or goal.phase == "complete":
        return False
    return goal.phase != "paused" or goal.held is not None


def new_goal(before: Report, report: Report) -> Goal | None:
    """The report's goal, unless the session had it already."""
    if report.goal and before.goal and report.goal.id == before.goal.id:
        return None
    return report.goal


def brings_message(before: Report, report: Report) -> bool:
    """Whether a person's message has begun a turn, or joined one, since the previous report."""
    return _messages(report) > (_messages(before) if report.meter == before.meter else 0)


def begins_new_work(before: Report, report: Report) -> bool:
    """Whether a person has asked for new work. Nothing that the model can do makes this true."""
    goal = new_goal(before, report)
    if goal and not goal.by_model:
        return True
    if not brings_message(before, report):
        return False
    # If reports were dropped, this one may also show the goal that the model made of the message.
    return not in_force(before.goal if goal else report.goal)


def clock_runs(report: Report) -> bool:
    """Whether the time after this report counts. It does not while the goal needs somebody to resume it."""
    goal = report.goal
    if goal is None or goal.phase == "complete" or report.busy or report.jobs:
        return True
    return goal.held in AUTO_RESUMED_PAUSES and goal.held != "out-of-contact"


def ends_overrun(before: Report, report: Report) -> bool:
    """Whether the work that was under way has ended. Only such work may overrun a limit that it has reached."""
    goal = report.goal
    stopped = goal is not None and goal.phase != "active" and in_force(goal)
    return stopped or not before.busy or not report.busy or brings_message(before, report)


def _messages(report: Report) -> int:
    # Reports of format 1 do not tell messages from a person's other acts.
    return report.acts if report.messages is None else report.messages

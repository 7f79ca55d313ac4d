"""A stretch is the work that the limits on calls count together: a goal's, or all that follows a person's message.

The guard and the connector both keep these counts, so both must read a report in the same way. These are the questions
that they ask of it.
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
    """Whether a person's message has begun a turn, or joined one, since the report before."""
    return _messages(report) > (_messages(before) if report.meter == before.meter else 0)


def begins(before: Report, report: Report) -> bool:
    """Whether a person has asked for new work. Nothing that the model can do makes this true."""
    goal = new_goal(before, report)
    if goal and not goal.by_model:
        return True
    if not brings_message(before, report):
        return False
    # If reports were dropped, this one may also show the goal that the model made of the message.
    return not in_force(before.goal if goal else report.goal)


def clock_runs(report: Report) -> bool:
    """Whether the time after this report counts. It does not while a goal stands still until somebody resumes it."""
    goal = report.goal
    if goal is None or goal.phase == "complete" or report.busy or report.jobs:
        return True
    return goal.held in AUTO_RESUMED_PAUSES and goal.held != "out-of-contact"


def ends_overrun(before: Report, report: Report) -> bool:
    """Only work that is under way when it reaches a limit may overrun it. This tells that such work is over."""
    goal = report.goal
    stopped = goal is not None and goal.phase != "active" and in_force(goal)
    return stopped or not before.busy or not report.busy or brings_message(before, report)


def _messages(report: Report) -> int:
    # Reports of format 1 do not tell messages from a person's other acts.
    return report.acts if report.messages is None else report.messages

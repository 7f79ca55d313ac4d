"""`requireQuiescence`: a goal completes only once every subagent run has ended and the model has read it."""

from goalguard.formats.words import count
from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.state import BackgroundWork
from goalguard_schemas.decisions import Figures
from goalguard_schemas.reports import Report, Run

MAX_RUNS = 256  # the connector keeps any more, and reports them as these are acknowledged
MAX_LISTED = 20

_STATES = {"running": "still running", "settled": "finished, not yet read", "lost": "lost in a restart"}


def update(background: BackgroundWork, report: Report) -> None:
    for run in report.runs:
        if run.state == "acknowledged":
            background.runs.pop(run.id, None)
        elif run.id in background.runs or len(background.runs) < MAX_RUNS:
            background.runs[run.id] = run


def lose_running(background: BackgroundWork, but: tuple[Run, ...]) -> None:
    """Children end with their process, so a run that the current meter does not list will never report."""
    listed = {run.id for run in but}
    for run in list(background.runs.values()):
        if run.state == "running" and run.id not in listed:
            background.runs[run.id] = Run(id=run.id, child=run.child, state="lost")


def at_gate(ctx: RuleContext) -> Verdict | None:
    runs = list(ctx.session.background.runs.values())
    if not runs or not ctx.limits.require_quiescence:
        return None
    lines = [f"- run_id {run.id}: {_STATES[run.state]}" for run in runs[:MAX_LISTED]]
    if len(runs) > MAX_LISTED:
        lines.append(f"- and {len(runs) - MAX_LISTED} more")
    message = "\n".join(
        [
            f"GOAL_QUIESCENCE_PENDING: read {count(len(runs), 'subagent run')} before you complete the goal.",
            *lines,
            "Call goal_quiescence_ack with the run_id of each run that has ended, and act on what it returns. "
            "For one still running, end your turn: you will be told when it settles. Then complete the goal again.",
        ]
    )
    return Verdict("deny", "GOAL_QUIESCENCE_PENDING", "requireQuiescence", _figures(runs), message, ctx.limits.dry_run)


def bypass(ctx: RuleContext) -> Verdict | None:
    """For a goal that has just completed: a record that it did so although the gate would have denied it."""
    denial = at_gate(ctx)
    if denial is None or denial.dry:
        return None
    return Verdict("allow", "completion-bypassed", denial.rule, denial.figures)


def _figures(runs: list[Run]) -> Figures:
    return {state: sum(run.state == state for run in runs) for state in _STATES}

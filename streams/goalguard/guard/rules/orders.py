"""An operator's pause, resume or block of one goal. It is done only once a report shows it."""

from collections.abc import Callable

from goalguard.guard.context import RESUME, RuleContext, Verdict
from goalguard.guard.rules import budgets
from goalguard.guard.state import OrderRecord, Session
from goalguard_schemas.decisions import Figures
from goalguard_schemas.events import Order
from goalguard_schemas.reports import Goal


def take(session: Session, order: Order) -> None:
    if session.order and session.order.id == order.id:
        return
    goal = session.report.goal
    target = (goal.id, goal.revision) if goal else (None, 0)
    session.order = OrderRecord(order.id, order.action, order.who, order.reason, *target)
    session.last_decisions.pop(order.action, None)
    if goal and order.action == "resume" and order.revision not in (None, goal.revision):
        session.order.status, session.order.cause = "refused", "goal-changed"


def update(ctx: RuleContext, next_round: Callable[[], Verdict]) -> None:
    """`next_round` gives the verdict that the goal's next round would get."""
    order, report = ctx.session.order, ctx.session.report
    if order is None or order.status != "pending":
        return
    goal, outcome = report.goal, report.outcome
    if goal is None or goal.id != order.goal:
        order.cause = "no-goal" if order.goal is None else "goal-changed"
    elif _shown(ctx.session, order, goal):
        # A goal that is blocked again at once has not been resumed in any sense that the operator meant.
        verdict = next_round() if order.action == "resume" and goal.phase != "complete" else None
        if verdict and verdict.action == "block":
            order.cause = "limit-reached" if verdict.limit else verdict.code
        elif verdict is not budgets.UNDECIDED or not report.busy:
            order.status = "done"
    elif outcome and outcome.error and outcome.decision == order.decision and goal.revision == order.revision:
        order.cause = outcome.error
    else:
        order.cause = _obstacle(ctx, order, goal)
    if order.cause:
        order.status = "refused"


def between_gates(ctx: RuleContext) -> Verdict | None:
    order, goal = ctx.session.order, ctx.session.report.goal
    if order is None or order.status != "pending" or (goal and _shown(ctx.session, order, goal)):
        return None
    done = {"pause": "paused", "resume": "resumed", "block": "blocked"}[order.action]
    message = f"goalguard: an operator {done} this goal."
    if order.action != "resume":
        message += f" It stays so until someone resumes it. Check with them, then {RESUME}."
    figures: Figures = {"order": order.id, "who": order.who}
    detail = f"{order.who} {done} it: {order.reason.rstrip('.')}."
    return Verdict(order.action, f"operator-{order.action}", "order", figures, message, detail=detail)


def at_gate(ctx: RuleContext) -> Verdict | None:
    """At a round gate, so that no round slips in ahead of a stop that is on its way."""
    verdict = between_gates(ctx)
    return verdict if verdict and verdict.action != "resume" else None


def at_call_gate(ctx: RuleContext) -> Verdict | None:
    """An operator's block also ends the running turn and its children, until a person is there."""
    goal, record = ctx.session.report.goal, ctx.session.goal
    if goal is None or record is None or goal.code != "operator-block" or record.attended:
        return None
    return Verdict("block", "operator-block", "order", message=f"goalguard: an operator blocked this goal. {RESUME}")


def _shown(session: Session, order: OrderRecord, goal: Goal) -> bool:
    if order.action == "resume":
        return goal.resumed is not None and goal.resumed.by == "operator" and goal.resumed.revision > order.revision
    return f"operator-{order.action}" in (goal.code, paused_by_guard(session))


def _obstacle(ctx: RuleContext, order: OrderRecord, goal: Goal) -> str | None:
    if goal.phase == "complete":
        return "goal-complete"
    if ctx.session.report.ended:
        return "session-ended"
    if goal.phase == "paused" and not paused_by_guard(ctx.session):
        return "paused-by-person"
    if order.action != "resume":
        # A block that a release, a grant or a new policy would lift may be replaced with a stop that none will.
        return "already-blocked" if goal.phase == "blocked" and goal.held in (None, "operator-block") else None
    if goal.revision != order.revision:
        return "goal-changed"
    if goal.phase == "active":
        return "not-stopped"
    return "halted" if ctx.terms.halt else None


def paused_by_guard(session: Session) -> str | None:
    """The code of goalguard's own pause, even one from before a restart."""
    goal, record = session.report.goal, session.goal
    if goal is None or record is None or goal.phase != "paused":
        return None
    return goal.held or (record.pause_before_restart.code if record.pause_before_restart else None)

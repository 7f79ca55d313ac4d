"""An operator's standing stop."""

from goalguard.guard.context import RuleContext, Verdict


def judge(case: RuleContext) -> Verdict | None:
    halt = case.terms.halt
    if halt is None:
        return None
    scope = ", ".join(f"{name}={value}" for name, value in halt.labels.items()) or "every instance"
    return Verdict(
        "block",
        "halted",
        "halt",
        {"halt": halt.id, "who": halt.who},
        f"goalguard: {halt.who} has halted {scope}: {halt.reason.rstrip('.')}. A halt lasts until an operator runs "
        f"`goalguard release {halt.id}`, and the goal then goes on by itself.",
    )


def push(case: RuleContext) -> Verdict | None:
    if case.terms.halt:
        return judge(case) if case.stoppable else None
    goal = case.session.report.goal
    return Verdict("resume", "halt-lifted", "halt") if goal and goal.held == "halted" else None

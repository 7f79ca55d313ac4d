"""An operator's standing stop."""

from goalguard.guard.context import RuleContext, Verdict


def at_gate(ctx: RuleContext) -> Verdict | None:
    halt = ctx.terms.halt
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


def between_gates(ctx: RuleContext) -> Verdict | None:
    if ctx.terms.halt:
        return at_gate(ctx) if ctx.stoppable else None
    goal = ctx.session.report.goal
    return Verdict("resume", "halt-lifted", "halt") if goal and goal.held == "halted" else None

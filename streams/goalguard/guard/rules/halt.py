"""A halt: an operator's stop of every instance with given labels, until it is released."""

from goalguard.formats.words import show_labels
from goalguard.guard.context import RuleContext, Verdict
from goalguard_schemas.control import Halt


def at_gate(ctx: RuleContext) -> Verdict | None:
    return verdict_of(ctx.terms.halt)


def verdict_of(halt: Halt | None) -> Verdict | None:
    if halt is None:
        return None
    scope = show_labels(halt.labels) or "every instance"
    return Verdict(
        "block",
        "halted",
        "halt",
        {"halt": halt.id, "who": halt.who},
        "goalguard: an operator has halted this host. A goal goes on by itself when they lift the halt.",
        detail=f"{halt.who} halted {scope}: {halt.reason.rstrip('.')}.",
    )


def between_gates(ctx: RuleContext) -> Verdict | None:
    if ctx.terms.halt:
        return at_gate(ctx) if ctx.stoppable else None
    goal = ctx.session.report.goal
    return Verdict("resume", "halt-lifted", "halt") if goal and goal.held == "halted" else None

"""One module for each rule, and their order. The first that applies decides."""

from collections.abc import Callable

from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.rules import budgets, deferral, halt, orders, progress, quiescence, recovery, rounds, spend
from goalguard_schemas.reports import GateKind

Rule = Callable[[RuleContext], Verdict | None]

AT_GATE: dict[GateKind, tuple[Rule, ...]] = {
    "round": (
        orders.judge,
        halt.judge,
        rounds.judge_total,
        rounds.judge_unattended,
        spend.judge,
        budgets.judge_dry,
        budgets.judge,
        deferral.judge,
        progress.judge,
        progress.warning,
    ),
    "call": (halt.judge, orders.judge_call, spend.judge_call, budgets.judge_dry, budgets.judge),
    "completion": (quiescence.judge,),
}

# What the guard wants between gates.
PUSHED: tuple[Rule, ...] = (orders.push, halt.push, recovery.push, budgets.push, deferral.push)

"""One module for each rule, and their order. The first rule that has a verdict decides.

A rule module has up to three functions. `update` folds a report into the session's record. `at_gate` judges a gate
at which the connector waits. `between_gates` says what the guard wants without being asked. Only `update` writes.
A `Limit` is a rule by itself.
"""

from collections.abc import Callable

from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.limit import Limit
from goalguard.guard.rules import (
    budgets,
    elapsed,
    failures,
    halt,
    orders,
    overrun,
    polling,
    progress,
    quiescence,
    recovery,
    rounds,
    spend,
    steps,
    waiting,
    withdrawal,
)
from goalguard_schemas.reports import GateKind

Rule = Callable[[RuleContext], Verdict | None]

BEFORE_ROUND: tuple[Rule, ...] = (
    orders.at_gate,
    halt.at_gate,
    rounds.GOAL_ROUNDS,
    rounds.UNATTENDED_ROUNDS,
    spend.TOKENS,
    spend.COST,
    elapsed.TIME,
    budgets.dry_run_at_gate,
    budgets.at_gate,
    waiting.at_gate,
    polling.at_gate,
    progress.BARREN_ROUNDS,
    progress.REPEATED_ROUNDS,
    progress.warning,
)

# The limit on steps is at no gate, since the connector judges each step by itself.
LIMITS = (*(rule for rule in BEFORE_ROUND if isinstance(rule, Limit)), steps.REPEATED_STEPS)
OVERRUN = overrun.Overrun([limit for limit in LIMITS if limit.stops == "calls"])
# These stop rounds, not calls, so a model that starts a job at each job notice would otherwise run on.
ROUND_BLOCKS = frozenset(limit.code for limit in LIMITS if limit.stops == "rounds")
WITHDRAWAL = withdrawal.of(LIMITS)

BEFORE_CALL: tuple[Rule, ...] = (
    halt.at_gate,
    orders.at_call_gate,
    OVERRUN.at_gate,
    budgets.dry_run_at_gate,
    budgets.at_gate,
)

AT_GATE: dict[GateKind, tuple[Rule, ...]] = {
    "round": BEFORE_ROUND,
    "call": BEFORE_CALL,
    "answer": (budgets.at_answer_gate,),
    "completion": (quiescence.at_gate,),
}

BETWEEN_GATES: tuple[Rule, ...] = (
    orders.between_gates,
    halt.between_gates,
    recovery.between_gates,
    WITHDRAWAL,
    budgets.between_gates,
    waiting.between_gates,
    failures.between_gates,
)

"""Shared budgets: every one that matches must have room for the next call."""

from goalguard.guard import shares
from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.state import Share
from goalguard.ledger.balance import describe, pool_name
from goalguard.ledger.windows import local_time
from goalguard_schemas.amounts import to_usd
from goalguard_schemas.decisions import Figures, Wait

UNDECIDED = Verdict("pause", "ledger-pending")  # never sent: the gate stays open until the ledger answers


def at_gate(ctx: RuleContext) -> Verdict | None:
    if not ctx.pools:
        return None
    pools = {pool: budget for pool, budget in ctx.pools.items() if not budget.dry_run}
    refusals = [(pool, share) for pool in pools if (share := shares.refusal(ctx, pool))]
    if refusals:
        return _refuse(ctx, *max(refusals, key=lambda refusal: refusal[1].room == "spent"))
    report = ctx.session.report
    need = (report.in_flight + 1) * max(report.last_call, 1)
    return UNDECIDED if any(shares.tokens_left(ctx, *pair) < need for pair in pools.items()) else None


def dry_run_at_gate(ctx: RuleContext) -> Verdict | None:
    for pool, budget in ctx.pools.items():
        if budget.dry_run and (share := shares.refusal(ctx, pool)) and share.room == "spent":
            return _refuse(ctx, pool, share)
    return None


def between_gates(ctx: RuleContext) -> Verdict | None:
    goal = ctx.session.report.goal
    if goal is None or goal.held not in ("budget-wait", "shared-budget") or ctx.terms.halt:
        return None
    verdict = at_gate(ctx)
    if verdict is None:
        return Verdict("resume", "room-available", "budgets")
    return verdict if verdict.action == "block" and goal.held == "budget-wait" else None


def wait(ctx: RuleContext) -> Wait | None:
    since = [share.refused_at for pool in ctx.pools if (share := shares.refusal(ctx, pool))]
    return Wait(jobs=(), children=(), since=min(since), until=None) if since else None


def _refuse(ctx: RuleContext, pool: str, share: Share) -> Verdict:
    budget = ctx.pools[pool]
    figures: Figures = {"pool": pool, "nextCall": ctx.session.tokens.call_size, "resetsAt": share.resets_at or 0}
    if budget.max_tokens:
        figures |= {"tokens": share.spent.tokens, "maxTokens": share.limit.tokens}
    if budget.max_usd:
        figures |= {"usd": to_usd(share.spent.picos), "maxUsd": to_usd(share.limit.picos)}
    detail = f"{pool_name(pool)} has spent {describe(budget, share.spent, share.limit)}."
    if share.room == "held":
        message = "goalguard: other sessions hold the rest of a shared budget. Work goes on if they return some."
        return Verdict("pause", "budget-wait", "budgets", figures, message, detail=detail)
    message = (
        "goalguard: a shared budget cannot fit the next model call. It resets at "
        f"{local_time(share.resets_at or 0, budget.time_zone)}. A goal goes on by itself then, "
        "or sooner if an operator adds to it."
    )
    return Verdict("block", "shared-budget", "budgets", figures, message, dry=budget.dry_run, detail=detail)

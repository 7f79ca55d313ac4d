"""Shared budgets: every one that matches must have room for the next call."""

from dataclasses import replace

from goalguard.guard import shares
from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.state import Session, Share
from goalguard.ledger.balance import describe, in_units, pool_name
from goalguard.ledger.state import Room
from goalguard.ledger.windows import local_time
from goalguard_schemas.amounts import to_usd
from goalguard_schemas.decisions import Figures, Wait

UNDECIDED = Verdict("pause", "ledger-pending")  # never sent: the gate stays open until the ledger answers
ANSWERS_UNTIL_PERCENT = 102
LEDGER_WAIT_MS = 10_000  # longer than a worker's replacement takes, and shorter than a connector's patience


def at_gate(ctx: RuleContext) -> Verdict | None:
    if not ctx.pools:
        return None
    refusals = [(pool, share) for pool in ctx.enforced_pools if (share := shares.refusal(ctx, pool))]
    if refusals:
        return _refuse(ctx, *max(refusals, key=lambda refusal: refusal[1].room == "spent"))
    pool = _unanswered_pool(ctx)
    if pool is None:
        return None
    ends = deadline(ctx.session)
    if ends is None or ctx.session.now < ends:
        return UNDECIDED
    message = "goalguard: the ledger of a shared budget has not answered. Work goes on by itself when it does."
    detail = (
        f"{pool_name(pool)} has not answered for {LEDGER_WAIT_MS // 1000} s. `goalguard doctor` looks for the cause."
    )
    return Verdict("pause", "budget-wait", "budgets", {"pool": pool, "ledger": "silent"}, message, detail=detail)


def at_answer_gate(ctx: RuleContext) -> Verdict | None:
    """Whatever refused the call, an answer with no tools costs money too. So the pools are asked anew for each one."""
    pools = {pool: ctx.session.shares[pool] for pool in ctx.enforced_pools}
    if any(share.lease.claim < max(share.figures_claim, 1) for share in pools.values()):
        return UNDECIDED
    for pool, share in pools.items():
        units = in_units(ctx.pools[pool], share.spent, share.limit)
        if any(spent * 100 >= limit * ANSWERS_UNTIL_PERCENT for spent, limit in units):
            message = (
                f"goalguard: a shared budget is passed by {ANSWERS_UNTIL_PERCENT - 100}% or more, so messages get no "
                f"answer until it resets at {local_time(share.resets_at or 0, ctx.pools[pool].time_zone)}."
            )
            return replace(_refuse(ctx, pool, share, "spent"), action="deny", message=message, spares_goal=True)
    return None


def spent(ctx: RuleContext) -> Verdict | None:
    """The block that a call would meet. An idle session asks no pool for room, but is told this too."""
    for pool in ctx.enforced_pools:
        if not shares.fits_a_call(ctx, pool):
            return _refuse(ctx, pool, ctx.session.shares[pool], "spent")
    return None


def update(ctx: RuleContext) -> None:
    """At the end of a step, notes whether the session is kept waiting by a ledger that has not answered."""
    session = ctx.session
    goal = session.report.goal
    paused = goal is not None and goal.held == "budget-wait"
    if not (session.gates or paused) or _unanswered_pool(ctx) is None:
        session.ledger_asked_at = None
    elif session.ledger_asked_at is None:
        session.ledger_asked_at = session.now


def deadline(session: Session) -> int | None:
    """When a gate that waits for the ledger becomes a wait that people can see."""
    return None if session.ledger_asked_at is None else session.ledger_asked_at + LEDGER_WAIT_MS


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
    if ctx.session.ledger_asked_at is not None and ctx.session.now >= ctx.session.ledger_asked_at + LEDGER_WAIT_MS:
        since.append(ctx.session.ledger_asked_at)
    return Wait(jobs=(), children=(), since=min(since), until=None) if since else None


def _unanswered_pool(ctx: RuleContext) -> str | None:
    """A pool that has not given room for the next call, while none has refused it."""
    pools = ctx.enforced_pools
    if any(shares.refusal(ctx, pool) for pool in pools):
        return None
    report = ctx.session.report
    need = (report.in_flight + 1) * max(report.last_call, 1)
    return next((pool for pool, budget in pools.items() if shares.tokens_left(ctx, pool, budget) < need), None)


def _refuse(ctx: RuleContext, pool: str, share: Share, room: Room | None = None) -> Verdict:
    budget = ctx.pools[pool]
    figures: Figures = {"pool": pool, "nextCall": ctx.session.tokens.call_size, "resetsAt": share.resets_at or 0}
    if budget.max_tokens:
        figures |= {"tokens": share.spent.tokens, "maxTokens": share.limit.tokens}
    if budget.max_usd:
        figures |= {"usd": to_usd(share.spent.picos), "maxUsd": to_usd(share.limit.picos)}
    detail = f"{pool_name(pool)} has spent {describe(budget, share.spent, share.limit)}."
    if (room or share.room) == "held":
        message = "goalguard: other sessions hold the rest of a shared budget. Work goes on if they return some."
        return Verdict("pause", "budget-wait", "budgets", figures, message, detail=detail)
    message = (
        "goalguard: a shared budget cannot fit the next model call. It resets at "
        f"{local_time(share.resets_at or 0, budget.time_zone)}. A goal goes on by itself then, "
        "or sooner if an operator adds to it."
    )
    return Verdict("block", "shared-budget", "budgets", figures, message, dry=budget.dry_run, detail=detail)

"""A session as people are shown it."""

from collections.abc import Iterator

from goalguard.control import History
from goalguard.guard.context import AUTO_RESUMED_PAUSES, RuleContext
from goalguard.guard.rules import budgets, deferral, orders, rounds, spend
from goalguard.guard.state import Session
from goalguard.ledger.balance import pool_name
from goalguard_schemas.amounts import to_picos, to_usd
from goalguard_schemas.decisions import Gauge, SessionState, Standing


def standing(session: Session, history: History) -> Standing:
    return describe(RuleContext(session, history))


def describe(case: RuleContext) -> Standing:
    state, code = _state(case)
    record = case.session.goal
    runs = tuple(record.runs.values()) if record else ()
    wait = budgets.wait(case) if code == "budget-wait" else deferral.wait(case)
    return Standing(state=state, code=code, wait=wait, gauges=tuple(_gauges(case)), runs=runs)


def _state(case: RuleContext) -> tuple[SessionState, str | None]:
    session = case.session
    report, goal, record = session.report, session.report.goal, session.goal
    halted = "halted" if case.terms.halt else None
    if goal and record:
        if goal.phase == "complete":
            return "complete", "completion-bypassed" if record.bypassed else None
        if goal.phase == "blocked":
            return "blocked", goal.code
        if goal.phase == "paused" and not report.ended:
            code = orders.paused_by_guard(session)
            return "waiting" if code in AUTO_RESUMED_PAUSES else "paused", code
    if report.ended:
        return "ended", None
    if record and record.waiting_since is not None:
        return "waiting", "subagents-pending"
    if "call" in session.gates and budgets.wait(case):
        return "waiting", "budget-wait"
    return "running" if report.busy else "idle", halted


def _gauges(case: RuleContext) -> Iterator[Gauge]:
    session, limits = case.session, case.limits
    if record := session.goal:
        spent = spend.used(session)
        max_usd = to_usd(to_picos(limits.max_usd)) if limits.max_usd else None
        yield Gauge(name="maxGoalRounds", unit="rounds", used=rounds.used(session), limit=limits.max_goal_rounds)
        yield Gauge(name="maxTokens", unit="tokens", used=spent.tokens, limit=limits.max_tokens)
        yield Gauge(name="maxUsd", unit="usd", used=to_usd(spent.picos), limit=max_usd)
        for name, used, limit in (
            ("maxUnattendedRounds", rounds.unattended(session), limits.max_unattended_rounds),
            ("maxBarrenRounds", record.barren, limits.max_barren_rounds),
            ("maxRepeatedRounds", record.repeated, limits.max_repeated_rounds),
        ):
            if limit and used is not None:
                yield Gauge(name=name, unit="rounds", used=used, limit=limit)
    for pool, budget in case.pools.items():
        share = session.shares.get(pool)
        if share is None or share.resets_at is None or share.resets_at <= session.now:
            continue
        name, resets_at = pool_name(pool), share.resets_at
        if budget.max_tokens:
            yield Gauge(
                name=name, unit="tokens", used=share.spent.tokens, limit=share.limit.tokens, resets_at=resets_at
            )
        if budget.max_usd:
            used_usd, limit_usd = to_usd(share.spent.picos), to_usd(share.limit.picos)
            yield Gauge(name=name, unit="usd", used=used_usd, limit=limit_usd, resets_at=resets_at)

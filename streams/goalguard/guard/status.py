"""A session's status as people are shown it: its state, what it waits for, and a gauge for each limit."""

from collections.abc import Iterator

from goalguard.control import History
from goalguard.guard.context import RuleContext
from goalguard.guard.rules import LIMITS, budgets, failures, orders, waiting
from goalguard.guard.state import Session
from goalguard.ledger.balance import pool_name
from goalguard_schemas.amounts import to_usd
from goalguard_schemas.codes import AUTO_RESUMED_PAUSES
from goalguard_schemas.decisions import Gauge, SessionState, SessionStatus

_IN_GAUGE_ORDER = sorted(LIMITS, key=lambda limit: not limit.always_shown)


def status_of(session: Session, history: History) -> SessionStatus:
    return describe(RuleContext(session, history))


def describe(ctx: RuleContext) -> SessionStatus:
    state, code = _state(ctx)
    runs = tuple(ctx.session.background.runs.values())
    wait = budgets.wait(ctx) if code == "budget-wait" else waiting.wait(ctx)
    return SessionStatus(state=state, code=code, wait=wait, gauges=tuple(_gauges(ctx)), runs=runs)


def _state(ctx: RuleContext) -> tuple[SessionState, str | None]:
    session = ctx.session
    report, goal, background = session.report, session.report.goal, session.background
    halted = "halted" if ctx.terms.halt else None
    if session.stop:
        return "ended" if report.ended else "blocked", session.stop
    if goal:
        if goal.phase == "complete":
            return "complete", "completion-bypassed" if background.bypassed else None
        if goal.phase == "blocked":
            return "ended" if report.ended else "blocked", goal.code
        if goal.phase == "paused" and not report.ended:
            code = orders.paused_by_guard(session)
            return "waiting" if code in AUTO_RESUMED_PAUSES else "paused", code
    if report.ended:
        return "ended", None
    failure = failures.stranded_by(session)
    if failure:
        return "failed", failures.code_of(failure)
    if background.waiting_since is not None:
        return "waiting", "subagents-pending"
    if "call" in session.gates and budgets.wait(ctx):
        return "waiting", "budget-wait"
    return "running" if report.busy else "idle", halted


def _gauges(ctx: RuleContext) -> Iterator[Gauge]:
    session = ctx.session
    for limit in _IN_GAUGE_ORDER:
        gauge = limit.gauge(ctx)
        if gauge:
            yield gauge
    for pool, budget in ctx.pools.items():
        share = session.shares.get(pool)
        if share is None or share.resets_at is None or share.resets_at <= session.now:
            continue
        name, resets_at, spent = pool_name(pool), share.resets_at, share.spent + share.unseen
        if budget.max_tokens:
            yield Gauge(name=name, unit="tokens", used=spent.tokens, limit=share.limit.tokens, resets_at=resets_at)
        if budget.max_usd:
            used_usd, limit_usd = to_usd(spent.picos), to_usd(share.limit.picos)
            yield Gauge(name=name, unit="usd", used=used_usd, limit=limit_usd, resets_at=resets_at)

"""Keeps each limit's base: the reading from which it counts."""

from goalguard.guard.context import RuleContext
from goalguard.guard.limit import Limit
from goalguard.guard.rules import LIMITS
from goalguard.guard.state import Session
from goalguard_schemas.reports import Report, Resumed


def renew(ctx: RuleContext, report: Report) -> None:
    """A resume renews the limit that stopped the goal, and no other. The model cannot renew a limit on calls."""
    session = ctx.session
    goal, record = session.report.goal, session.goal
    resumed = report.goal.resumed if report.goal else None
    if goal is None or record is None or resumed is None or resumed.by == "guard":
        return
    resume = f"{report.meter}:{resumed.revision}"
    if resume == record.last_resume:
        return
    record.last_resume = resume
    if resumed.by != "model":
        record.blocked_round = None
    rounds_since = goal.rounds - resumed.round  # more than 0 only if reports were dropped
    limit = _ended_by(ctx, resumed, rounds_since)
    if limit is None or (resumed.by == "model" and limit.stops == "calls"):
        return
    session.bases[limit.key] = _reading_at_resume(limit, session, rounds_since)


def follow_resets(session: Session) -> None:
    """A reading such as "rounds in a row" can fall back to zero by itself, and its base must fall with it."""
    for limit in LIMITS:
        if limit.key in session.bases:
            session.bases[limit.key] = min(session.bases[limit.key], limit.reading(session) or 0)


def _ended_by(ctx: RuleContext, resumed: Resumed, rounds_since: int) -> Limit | None:
    if resumed.code != "out-of-contact":
        return next((limit for limit in LIMITS if limit.code == resumed.code), None)
    # Out of contact the connector pauses at a limit, where the guard would have blocked.
    for limit in LIMITS:
        allowed = limit.allowed(ctx.limits)
        used = _reading_at_resume(limit, ctx.session, rounds_since) - ctx.session.bases.get(limit.key, 0)
        if limit.offline and allowed is not None and used >= allowed:
            return limit
    return None


def _reading_at_resume(limit: Limit, session: Session, rounds_since: int) -> int:
    reading = limit.reading(session) or 0
    if limit.offline and limit.unit == "rounds":
        return max(reading - rounds_since, 0)
    return reading

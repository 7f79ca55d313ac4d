"""Keeps each limit's base: the reading from which it counts.

A limit's count is its reading less its base, so starting a count afresh is moving the base up to the reading. That
happens when a resume renews the limit, when a goal is replaced, and when a person begins a new stretch of work
(`stretch`). The connector does the same to its own counts, in `goalguard.client.offline`.
"""

from dataclasses import dataclass, replace

from goalguard.guard import stretch
from goalguard.guard.context import RuleContext
from goalguard.guard.limit import Limit
from goalguard.guard.rules import LIMITS
from goalguard.guard.state import SESSION_MS, Session
from goalguard_schemas.amounts import Amount
from goalguard_schemas.reports import Report, Resumed

_OF_STRETCH = tuple(limit for limit in LIMITS if limit.restarts == "message")
_OF_GOAL = tuple(limit for limit in LIMITS if limit.restarts != "message")


@dataclass(slots=True)
class Rise:
    """What one report added to the session's readings."""

    charged: Amount
    ms: int = 0

    def of(self, limit: Limit) -> int:
        return {"tokens": self.charged.tokens, "usd": self.charged.picos, "ms": self.ms}.get(limit.unit, 0)


def update(ctx: RuleContext, before: Report | None, charged: Amount) -> None:
    """`session.report` has just replaced `before`, which is None for the first report of a record."""
    session = ctx.session
    report, rise = session.report, Rise(charged)
    last = before or replace(report, goal=None, messages=0)
    if report.meter == last.meter and stretch.clock_runs(last):
        rise.ms = max(report.clock - last.clock, 0)
        session.elapsed_ms += rise.ms

    new_goal = stretch.new_goal(last, report)
    if new_goal or (last.goal and not report.goal):
        session.paused_goal_bases = None
        for limit in _OF_GOAL:
            session.bases.pop(limit.key, None)
    if stretch.begins(last, report):
        _begin_stretch(session, rise, new_goal=new_goal is not None)
    elif session.paused_goal_bases is not None and stretch.in_force(report.goal):
        session.bases.update(session.paused_goal_bases)
        session.paused_goal_bases = None
    _renew(ctx, report, rise)

    if before is None and session.epoch - report.created_at > SESSION_MS:
        _take_hosts_counts(session)


def update_late(ctx: RuleContext, report: Report, at: int, charged: Amount) -> None:
    """For an earlier meter's report, made at `at`. What it spent before this stretch began is not this stretch's."""
    session = ctx.session
    goal = session.report.goal
    same_goal = goal is not None and report.goal is not None and goal.id == report.goal.id
    if at < session.stretch_began_at and not (same_goal and stretch.in_force(goal)):
        for limit in _OF_STRETCH:
            session.bases[limit.key] = session.bases.get(limit.key, 0) + Rise(charged).of(limit)
    if same_goal and goal and goal.resumed is None:
        _renew(ctx, report, Rise(charged))


def follow_resets(session: Session) -> None:
    """A reading such as "rounds in a row" can fall back to zero by itself, and its base must fall with it."""
    for limit in _OF_GOAL:
        if limit.key in session.bases:
            session.bases[limit.key] = min(session.bases[limit.key], limit.reading(session) or 0)


def _begin_stretch(session: Session, rise: Rise, *, new_goal: bool) -> None:
    report = session.report
    if report.goal and report.goal.phase == "paused" and not new_goal and session.paused_goal_bases is None:
        # Otherwise a pause, a message and a resume would renew the goal's limits.
        session.paused_goal_bases = {limit.key: session.bases.get(limit.key, 0) for limit in _OF_STRETCH}
    session.stretch_began_at, session.stop = session.at, None
    goals_part = Rise(session.goal.spent) if new_goal and session.goal else Rise(Amount())
    for limit in _OF_STRETCH:
        session.bases[limit.key] = _reading_at_restart(limit, session, report, rise, goals_part.of(limit))


def _renew(ctx: RuleContext, report: Report, rise: Rise) -> None:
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

    def reading_at_resume(limit: Limit) -> int:
        if limit.offline and limit.unit == "rounds":
            rounds_since = goal.rounds - resumed.round  # more than 0 only if reports were dropped
            return max((limit.reading(session) or 0) - rounds_since, 0)
        return _reading_at_restart(limit, session, report, rise)

    limit = _ended_by(ctx, resumed, {limit.key: reading_at_resume(limit) for limit in LIMITS})
    if limit and not (resumed.by == "model" and limit.stops == "calls"):
        session.bases[limit.key] = reading_at_resume(limit)


def _ended_by(ctx: RuleContext, resumed: Resumed, readings: dict[str, int]) -> Limit | None:
    """The limit whose stop the resume ended, given each limit's reading at the time."""
    if resumed.code != "out-of-contact":
        return next((limit for limit in LIMITS if limit.code == resumed.code), None)
    # Out of contact the connector pauses at a limit, where the guard would have blocked.
    for limit in LIMITS:
        allowed = limit.allowed(ctx.limits)
        if limit.offline and allowed and readings[limit.key] - ctx.session.bases.get(limit.key, 0) >= allowed:
            return limit
    return None


def _reading_at_restart(limit: Limit, session: Session, report: Report, rise: Rise, guess: int = 0) -> int:
    """The reading when the count began afresh. That is the present one, unless reports were dropped since.

    Then part of this report's rise came after the restart. The host's own count says how much, or else `guess` does.
    """
    since = limit.hosts_count(report)
    return (limit.reading(session) or 0) - (guess if since is None else min(since, rise.of(limit)))


def _take_hosts_counts(session: Session) -> None:
    """The session is old enough to have had a record that expired, and only its host still knows what that held."""
    for limit in LIMITS:
        count, reading = limit.hosts_count(session.report), limit.reading(session)
        if count is not None and reading is not None:
            session.bases[limit.key] = reading - count

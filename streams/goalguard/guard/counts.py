"""Keeps each limit's base: the reading from which it counts.

A limit's count is its reading less its base, so starting a count afresh is moving the base up to the reading. That
happens when a resume renews the limit, when a goal is replaced, and when a person begins a new stretch of work
(`stretch`). The connector does the same to its own counts, in `goalguard.client.offline`.
"""

from dataclasses import replace

from goalguard.guard import stretch
from goalguard.guard.context import RuleContext
from goalguard.guard.limit import Limit
from goalguard.guard.rules import LIMITS
from goalguard.guard.state import SESSION_MS, Session
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.reports import Report, Resumed

_OF_STRETCH = tuple(limit for limit in LIMITS if limit.restarts == "message")
_OF_GOAL = tuple(limit for limit in LIMITS if limit.restarts != "message")


def update(ctx: RuleContext, before: Report | None, charged: Amount) -> None:
    """`session.report` has just replaced `before`, which is None for the first report of a record."""
    session = ctx.session
    report = session.report
    last = before or replace(report, goal=None, messages=0)
    if report.meter == last.meter and stretch.clock_runs(last):
        session.elapsed_ms += max(report.clock - last.clock - (report.slept - last.slept), 0)

    new_goal = stretch.new_goal(last, report)
    if new_goal or (last.goal and not report.goal):
        session.paused_goal_bases = None
        for limit in _OF_GOAL:
            session.bases.pop(limit.key, None)
    if stretch.begins(last, report):
        _begin_stretch(session, new_goal=new_goal is not None)
    elif session.paused_goal_bases is not None and stretch.in_force(report.goal):
        session.bases.update(session.paused_goal_bases)
        session.paused_goal_bases = None
    _renew(ctx, report)

    same_meter = report.meter == last.meter and before is not None
    dropped = report.seq > (last.seq if same_meter else 0) + 1
    if dropped and report.acts > (last.acts if same_meter else 0):
        # A person acted in reports that were dropped. Only the host knows whether that began a count afresh.
        for limit in _OF_STRETCH:
            if limit.hosts_count(report) is not None:
                session.bases[limit.key] = _reading_at_restart(limit, session, report)
    if dropped or not same_meter:
        _take_hosts_counts(session, only_higher=before is not None)


def update_late(ctx: RuleContext, report: Report, at: int, charged: Amount) -> None:
    """For an earlier meter's report, made at `at`. What it spent before this stretch began is not this stretch's."""
    session = ctx.session
    goal = session.report.goal
    same_goal = goal is not None and report.goal is not None and goal.id == report.goal.id
    of_earlier_stretch = at < session.stretch_began_at and not (same_goal and stretch.in_force(goal))
    for limit in _OF_STRETCH:
        base, part = session.bases.get(limit.key, 0), _part(charged, limit)
        if of_earlier_stretch:
            session.bases[limit.key] = base + part
        elif base < 0:
            # The count was taken from the host, whose later process knew of this spend already.
            session.bases[limit.key] = min(base + part, 0)
    if same_goal and goal and goal.resumed is None:
        _renew(ctx, report)


def follow_resets(session: Session) -> None:
    """A reading such as "rounds in a row" can fall back to zero by itself, and its base must fall with it."""
    for limit in _OF_GOAL:
        if limit.key in session.bases:
            session.bases[limit.key] = min(session.bases[limit.key], limit.reading(session) or 0)


def _begin_stretch(session: Session, *, new_goal: bool) -> None:
    report = session.report
    if report.goal and report.goal.phase == "paused" and not new_goal and session.paused_goal_bases is None:
        # Otherwise a pause, a message and a resume would renew the goal's limits.
        session.paused_goal_bases = {limit.key: session.bases.get(limit.key, 0) for limit in _OF_STRETCH}
    session.stretch_began_at, session.stop = session.at, None
    goals_part = session.goal.spent if new_goal and session.goal else NOTHING
    for limit in _OF_STRETCH:
        session.bases[limit.key] = _reading_at_restart(limit, session, report, _part(goals_part, limit))


def _renew(ctx: RuleContext, report: Report) -> None:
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
        return _reading_at_restart(limit, session, report)

    limit = _ended_by(ctx, resumed, {limit.key: reading_at_resume(limit) for limit in LIMITS})
    if limit and not (resumed.by == "model" and limit.stops == "calls"):
        session.bases[limit.key] = reading_at_resume(limit)
        record.renewed_limits = tuple(sorted({*record.renewed_limits, limit.key}))


def _ended_by(ctx: RuleContext, resumed: Resumed, readings: dict[str, int]) -> Limit | None:
    """The limit whose stop the resume ended, given each limit's reading at the time."""
    if resumed.code != "out-of-contact":
        return next((limit for limit in LIMITS if limit.code == resumed.code), None)
    # Out of contact the connector pauses at a limit, where the guard would have blocked.
    for limit in LIMITS:
        allowed = limit.allowed_in(ctx)
        if limit.offline and allowed and readings[limit.key] - ctx.session.bases.get(limit.key, 0) >= allowed:
            return limit
    return None


def _reading_at_restart(limit: Limit, session: Session, report: Report, guess: int = 0) -> int:
    """The reading when the count began afresh. That is the present one, unless reports were dropped since.

    Then some of the count came after the restart. The host's own count says how much, or else `guess` does.
    """
    since = limit.hosts_count(report)
    return (limit.reading(session) or 0) - (guess if since is None else min(since, limit.used(session) or 0))


def _take_hosts_counts(session: Session, *, only_higher: bool) -> None:
    """Takes the counts that cannot be worked out from the reports at hand, so that only the host knows them.

    Time is one, as reports carry no total of it. So is every count of a session that is old enough to have had a record
    that expired. One look is not enough, as this record may have begun with an old report out of the host's outbox.
    """
    may_have_expired = session.epoch - session.report.created_at > SESSION_MS
    for limit in LIMITS:
        count, reading = limit.hosts_count(session.report), limit.reading(session)
        if count is None or reading is None or not (may_have_expired or limit.unit == "ms"):
            continue
        if not only_higher or count > (limit.used(session) or 0):
            session.bases[limit.key] = reading - count


def _part(spent: Amount, limit: Limit) -> int:
    """What that spend adds to the limit's reading. That is known only if the reading is all tokens or all dollars."""
    if not limit.offline:
        return 0
    return {"tokens": spent.tokens, "usd": spent.picos}.get(limit.unit, 0)

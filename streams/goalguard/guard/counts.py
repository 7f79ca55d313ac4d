"""Restarts each limit's count at the right moments.

Theory of operation
===================

A limit is compared with a count, such as "dollars since the goal began or was last resumed". But a report carries only
totals, which never restart, and any report may be lost. So no count is stored. Each limit has a base instead:

    count = total - base        `Limit.total` reads the total, and `Session.bases` holds the base

To restart a count is to move its base up to the total. This module is the only one that moves a base:

    a new goal                    limits on rounds start from zero
    a person asks for new work    limits on calls (tokens, dollars and time) start from zero
    a resume                      the limit that stopped the goal starts from zero, and no other

These always hold:

* The model cannot restart a limit on calls, whether it resumes its goal or creates another.
* A resume restarts a limit once, however many reports mention it.
* While a person has paused a goal, their messages are counted apart. The goal gets its own bases back when it resumes,
  so pausing, typing and resuming restarts nothing.
* The connector keeps the same counts (`goalguard.client.offline`). The guard takes its figures only for what the
  reports at hand cannot show: see `_total_at_restart` and `_take_connector_counts`.

For example, with `maxUsd: 5`:

                                    total   base   count
    a person sets a goal              $2     $2     $0
    the goal works, and is blocked    $7     $2     $5
    the model resumes it              $7     $2     $5    blocked again
    the person resumes it             $7     $7     $0
    the goal works                    $8     $7     $1
"""

from dataclasses import replace

from goalguard.guard import activity
from goalguard.guard.context import RuleContext
from goalguard.guard.limit import Limit
from goalguard.guard.rules import LIMITS
from goalguard.guard.state import SESSION_MS, Session
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.reports import Report, Resumed

# The limits that restart when a person asks for new work, and those that restart with each goal.
_PER_MESSAGE = tuple(limit for limit in LIMITS if limit.restarts == "message")
_PER_GOAL = tuple(limit for limit in LIMITS if limit.restarts != "message")


def update(ctx: RuleContext, before: Report | None) -> None:
    """Moves the bases for `session.report`. `before` is the previous report, or None if this is the first."""
    session = ctx.session
    report = session.report
    last = before or replace(report, goal=None, messages=0)
    same_meter = before is not None and report.meter == last.meter
    if same_meter and activity.clock_runs(last):
        session.elapsed_ms += max(report.clock - last.clock - (report.slept - last.slept), 0)

    new_goal = activity.new_goal(last, report)
    if new_goal or (last.goal and not report.goal):
        session.paused_goal_bases = None
        for limit in _PER_GOAL:
            session.bases.pop(limit.key, None)
    if activity.begins_new_work(last, report):
        _begin_new_work(session, new_goal=new_goal is not None)
    elif session.paused_goal_bases is not None and activity.in_force(report.goal):
        # The paused goal has been resumed, so its own counts apply again.
        session.bases.update(session.paused_goal_bases)
        session.paused_goal_bases = None
    _renew(ctx, report)

    # A new meter numbers its reports, and counts a person's acts, from zero.
    last_seq, last_acts = (last.seq, last.acts) if same_meter else (0, 0)
    dropped = report.seq > last_seq + 1
    if dropped and report.acts > last_acts:
        # A person acted in reports that were dropped. Only the connector knows whether that restarted a count.
        for limit in _PER_MESSAGE:
            if limit.connector_count(report) is not None:
                session.bases[limit.key] = _total_at_restart(limit, session, report)
    if dropped or not same_meter:
        _take_connector_counts(session, only_higher=before is not None)


def update_late(ctx: RuleContext, report: Report, at: int, charged: Amount) -> None:
    """Handles a report that was made at `at`, before the harness restarted, and has only now arrived.

    Its spend has just been added to the totals. If that was spent on earlier work, the bases rise by the same amount,
    so that the present counts stay as they are.
    """
    session = ctx.session
    goal = session.report.goal
    same_goal = goal is not None and report.goal is not None and goal.id == report.goal.id
    is_earlier_work = at < session.work_began_at and not (same_goal and activity.in_force(goal))
    for limit in _PER_MESSAGE:
        base, part = session.bases.get(limit.key, 0), _part(charged, limit)
        if is_earlier_work:
            session.bases[limit.key] = base + part
        elif base < 0:
            # A base is negative only if the count came from the connector, which had counted this spend already.
            session.bases[limit.key] = min(base + part, 0)
    if same_goal and goal and goal.resumed is None:
        _renew(ctx, report)


def follow_resets(session: Session) -> None:
    """A total such as "rounds in a row" can fall back to zero. Its base falls with it, so no count is negative."""
    for limit in _PER_GOAL:
        if limit.key in session.bases:
            session.bases[limit.key] = min(session.bases[limit.key], limit.total(session) or 0)


def _begin_new_work(session: Session, *, new_goal: bool) -> None:
    """Restarts the limits on calls, because a person has sent a message or set a goal."""
    report = session.report
    if report.goal and report.goal.phase == "paused" and not new_goal and session.paused_goal_bases is None:
        # Save the paused goal's bases. Otherwise a pause, a message and a resume would restart its limits.
        session.paused_goal_bases = {limit.key: session.bases.get(limit.key, 0) for limit in _PER_MESSAGE}
    session.work_began_at, session.stop = session.at, None
    # If reports were dropped, a new goal may have spent something already, and that must stay in its count.
    goals_part = session.goal.spent if new_goal and session.goal else NOTHING
    for limit in _PER_MESSAGE:
        session.bases[limit.key] = _total_at_restart(limit, session, report, _part(goals_part, limit))


def _renew(ctx: RuleContext, report: Report) -> None:
    """If the report shows a new resume, restarts the limit that had stopped the goal."""
    session = ctx.session
    goal, record = session.report.goal, session.goal
    resumed = report.goal.resumed if report.goal else None
    if goal is None or record is None or resumed is None or resumed.by == "guard":
        return
    resume = f"{report.meter}:{resumed.revision}"
    if resume == record.last_resume:
        return
    record.last_resume = resume

    def total_at_resume(limit: Limit) -> int:
        if limit.offline and limit.unit == "rounds":
            rounds_since = goal.rounds - resumed.round  # more than 0 only if reports were dropped
            return max((limit.total(session) or 0) - rounds_since, 0)
        return _total_at_restart(limit, session, report)

    limit = _ended_by(ctx, resumed, {limit.key: total_at_resume(limit) for limit in LIMITS})
    if limit and not (resumed.by == "model" and limit.stops == "calls"):
        session.bases[limit.key] = total_at_resume(limit)
        record.renewed_limits = tuple(sorted({*record.renewed_limits, limit.key}))


def _ended_by(ctx: RuleContext, resumed: Resumed, totals: dict[str, int]) -> Limit | None:
    """The limit whose stop the resume ended, given each limit's total at the time of the resume."""
    if resumed.code != "out-of-contact":
        return next((limit for limit in LIMITS if limit.code == resumed.code), None)
    # Offline, the connector stops at any limit with this one code. So look for the limit that was spent.
    for limit in LIMITS:
        allowed = limit.allowed_in(ctx)
        if limit.offline and allowed and totals[limit.key] - ctx.session.bases.get(limit.key, 0) >= allowed:
            return limit
    return None


def _total_at_restart(limit: Limit, session: Session, report: Report, guess: int = 0) -> int:
    """The limit's total at the moment that its count restarted, which becomes its base.

    That is the present total, unless reports were dropped and some of it was used after the restart. The connector's
    own count says how much. If it sent none, `guess` is taken.
    """
    total, since_restart = limit.total(session) or 0, limit.connector_count(report)
    if since_restart is None:
        return total - guess
    return total - min(since_restart, limit.used(session) or 0)


def _take_connector_counts(session: Session, *, only_higher: bool) -> None:
    """After a gap in the reports, adopts the connector's counts where the guard cannot work out its own.

    That is always so for time, since reports carry no total of it. It is so for every limit if the session is old
    enough for an earlier record of it to have expired. The first report of a record may be an old one from the outbox,
    so later reports are looked at too, with `only_higher`: they may raise a count, but never lower it.
    """
    may_have_expired = session.epoch - session.report.created_at > SESSION_MS
    for limit in LIMITS:
        count, total = limit.connector_count(session.report), limit.total(session)
        if count is None or total is None or not (may_have_expired or limit.unit == "ms"):
            continue
        if not only_higher or count > (limit.used(session) or 0):
            session.bases[limit.key] = total - count


def _part(spent: Amount, limit: Limit) -> int:
    """What that spend adds to the limit's total. It is zero unless the limit counts all tokens or all dollars."""
    if not limit.offline:
        return 0
    return {"tokens": spent.tokens, "usd": spent.picos}.get(limit.unit, 0)

"""A session's idea of the present, which has to outlast a clock that was wrong for a while.

Events only ever move it forward, as some come late. The exception is a tick that is far behind it: the worker sends
one as soon as it finds a session ahead of the present, and that sets the session's times back.
"""

from goalguard.guard.state import SESSION_MS, Session
from goalguard.ledger.pool_clock import SETTLE_MS
from goalguard.ledger.windows import HOUR
from goalguard_schemas.events import CLOCK_STEP_MS, Event, Lease, Reported, Tick


def follow(session: Session, event: Event) -> None:
    if isinstance(event, Tick) and event.received < session.now - CLOCK_STEP_MS:
        _set_back(session, event.received)
    elif isinstance(event, Lease) and event.received >= event.expires:
        return  # a pool's clock is moved by other sessions, and must not end this one's leases
    else:
        session.now = max(session.now, event.received)
    if isinstance(event, Reported):
        session.last_report_at = max(session.last_report_at, event.received)


def plausible(session: Session, event: Reported) -> Reported:
    """The event, with a time at which it can have happened: after its meter's report before, and before it arrived.

    A host works that time out from its own clock, which may have been set while the report waited.
    """
    meter = session.tokens.meters.get(event.report.meter)
    at = min(max(event.at, meter.at if meter else 0), event.received)
    return event if at == event.at else event.model_copy(update={"at": at})


def has_expired(session: Session, tick: Tick) -> bool:
    """A tick that comes far later than it was due may be from a wrong clock, so the session outlives that one."""
    return tick.received >= session.last_report_at + SESSION_MS and tick.received < session.wake + HOUR


def expiry(session: Session) -> int:
    due = session.last_report_at + SESSION_MS
    return due if due > session.now else session.now + SETTLE_MS


def _set_back(session: Session, now: int) -> None:
    session.now = now
    session.at, session.last_report_at = min(session.at, now), min(session.last_report_at, now)
    session.tokens.evicted_until = min(session.tokens.evicted_until, now)
    for meter in session.tokens.meters.values():
        meter.at = min(meter.at, now)
    for share in session.shares.values():
        share.refused_at, share.refreshed = min(share.refused_at, now), min(share.refreshed, now)
        share.owed_at = min(share.owed_at, now)
    if session.residency.waiting_since is not None:
        session.residency.waiting_since = min(session.residency.waiting_since, now)
    if session.ledger_asked_at is not None:
        session.ledger_asked_at = min(session.ledger_asked_at, now)

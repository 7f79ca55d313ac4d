"""Keeps a session's present time, `Session.now`, right even if some machine's clock was wrong for a while.

Theory of operation
===================

The step has no clock. It learns the time from its events, and uses it to end leases and waits, and to forget a session
that has been silent for a week. Events can arrive late, so the time is the highest seen so far. But then one event that
was stamped a year ahead would leave the session there for a year: every lease would look expired, and no wait would
end. So there is one way back. A worker that finds a session ahead of its own clock sends it a tick at once, and a tick
that is far behind the session sets it back.

These always hold:

* Only a tick moves the time back. When it does, it also moves back the times that waits are measured from.
* A lease that had expired when it was written does not move the time. It bears the pool's time, which any other
  session may have pushed ahead.
* A report is taken to have been made after its meter's previous report, and before it arrived.
* A clock that jumps ahead does not make the guard forget a session. If the tick that would expire it comes over an
  hour late, the session is kept for some hours more, so the clock can be put right.

For example, a gateway's clock is a day ahead for one report:

    report   stamped Mon 10:00     now = Mon 10:00
    report   stamped Tue 10:01     now = Tue 10:01    the worker sees that this is ahead, and sends a tick
    report   stamped Mon 10:01     now = Tue 10:01    it might only be late
    tick     stamped Mon 10:01     now = Mon 10:01    set back
"""

from goalguard.guard.state import SESSION_MS, Session
from goalguard.ledger.pool_clock import SETTLE_MS
from goalguard.ledger.windows import HOUR
from goalguard_schemas.events import CLOCK_STEP_MS, Event, Lease, Reported, Tick


def follow(session: Session, event: Event) -> None:
    """Moves the session's time to that of the event, where the rules above allow it."""
    if isinstance(event, Lease) and event.received >= event.expires:
        return  # a pool's clock is moved by other sessions, and must not end this one's leases
    if isinstance(event, Tick) and event.received < session.now - CLOCK_STEP_MS:
        _set_back(session, event.received)
    session.now = max(session.now, event.received)
    if isinstance(event, Reported):
        session.last_report_at = max(session.last_report_at, event.received)


def plausible(session: Session, event: Reported) -> Reported:
    """Returns the event with `at` moved, if need be, to between its meter's previous report and its own arrival.

    `at` comes from the host's clock, which may have been changed while the report waited in the outbox.
    """
    meter = session.tokens.meters.get(event.report.meter)
    at = min(max(event.at, meter.at if meter else 0), event.received)
    return event if at == event.at else event.model_copy(update={"at": at})


def has_expired(session: Session, tick: Tick) -> bool:
    """Whether to forget the session. A tick that is over an hour late may come from a wrong clock, and never does."""
    return tick.received >= session.last_report_at + SESSION_MS and tick.received < session.wake + HOUR


def expiry(session: Session) -> int:
    """When to ask for the tick that expires the session. If that time has passed, it is some hours from now."""
    due = session.last_report_at + SESSION_MS
    return due if due > session.now else session.now + SETTLE_MS


def _set_back(session: Session, now: int) -> None:
    """Moves every time that says when something happened, and is later than `now`, back to `now`."""
    session.now = now
    session.at, session.last_report_at = min(session.at, now), min(session.last_report_at, now)
    session.tokens.evicted_until = min(session.tokens.evicted_until, now)
    for meter in session.tokens.meters.values():
        meter.at = min(meter.at, now)
    for share in session.shares.values():
        share.refused_at, share.refreshed = min(share.refused_at, now), min(share.refreshed, now)
        share.owed_at = min(share.owed_at, now)
    if session.background.waiting_since is not None:
        session.background.waiting_since = min(session.background.waiting_since, now)
    if session.ledger_asked_at is not None:
        session.ledger_asked_at = min(session.ledger_asked_at, now)

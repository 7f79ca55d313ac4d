"""How long a connector may go without an answer before it sends a heartbeat.

A heartbeat costs a report, an answer and a row of the table, and most would repeat what both sides know. So each
answer says when the guard next needs to hear of the session. That the guard is still there, the gateway's pulses show.
"""

from goalguard.guard.context import RuleContext
from goalguard.guard.rules import waiting
from goalguard_schemas.decisions import Decision
from goalguard_schemas.wire import CONTACT_MS, QUIET_BUSY_MS, QUIET_MS, RECHECK_MS


def quiet_ms(ctx: RuleContext, decision: Decision | None) -> int:
    session = ctx.session
    quiet = QUIET_BUSY_MS if session.report.busy else QUIET_MS
    if decision is not None and decision.action != "allow":
        quiet = RECHECK_MS  # so that it is said again if the connector fails to apply it
    for share in session.shares.values():
        if share.want:
            quiet = min(quiet, share.want.expires - CONTACT_MS - session.now)  # only a report renews a lease
    deadline = waiting.deadline(ctx)
    if deadline is not None:
        quiet = min(quiet, deadline - session.now)  # a check-in is sent only to a session that was just heard
    return max(quiet, 0)

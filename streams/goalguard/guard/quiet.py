"""How long a connector may go without an answer before it sends a heartbeat.

A heartbeat costs a report, an answer and a row of the table, and most would repeat what both sides know. So each
answer says when the guard next needs to hear of the session. The gateway's pulses show that the guard is still there.
"""

from goalguard.guard.context import RuleContext
from goalguard.guard.rules import BETWEEN_GATES, waiting
from goalguard_schemas.wire import CONTACT_MS, QUIET_BUSY_MS, QUIET_MS, RECHECK_MS


def quiet_ms(ctx: RuleContext) -> int:
    session = ctx.session
    quiet = QUIET_BUSY_MS if session.report.busy else QUIET_MS
    if _awaits_a_change(ctx):
        quiet = RECHECK_MS  # so that the decision is sent again if it was lost, or could not be applied
    for share in session.shares.values():
        if share.want:
            quiet = min(quiet, share.want.expires - CONTACT_MS - session.now)  # only a report renews a lease
    deadline = waiting.deadline(ctx)
    if deadline is not None:
        quiet = min(quiet, deadline - session.now)  # a check-in is sent only to a session that was just heard
    return max(quiet, 0)


def _awaits_a_change(ctx: RuleContext) -> bool:
    """Whether the guard wants a pause, resume or block that no report has shown yet."""
    for rule in BETWEEN_GATES:
        verdict = rule(ctx)
        if verdict:
            return not verdict.dry
    return False

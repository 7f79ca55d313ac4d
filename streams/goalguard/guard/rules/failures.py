"""`retryAfterMs`: a turn that ends in an error, after which the harness would leave the goal idle for good.

An error that may pass becomes a wait, and then another round. Any other leaves the goal as it is, shows it as failed,
and alerts an operator.
"""

from goalguard.formats.words import count, span
from goalguard.guard.context import RESUME, RuleContext, Verdict
from goalguard.guard.state import Session
from goalguard_schemas.reports import Failure, Report

# What the harness itself retries for a few seconds, and the two ways in which a stream breaks after it has begun.
# A spent quota has its own code, though its status may be 429.
PASSING_CODES = frozenset(
    {"EMPTY_RESPONSE", "RATE_LIMIT", "SERVER", "TIMEOUT", "TRANSPORT", "STREAM_CLOSED", "MALFORMED_RESPONSE"}
)
ALERT_AT_FAILURES = 5  # with the starter policy, the provider has by then been down for about ten minutes
MAX_DOUBLINGS = 12


def stranded_by(session: Session) -> Failure | None:
    """The failure that has left the goal active, but with nothing to drive it."""
    goal = session.report.goal
    if goal is None or goal.phase != "active" or goal.armed:
        return None
    return session.report.failure


def code_of(failure: Failure) -> str:
    """The harness's code, spelled as ours are."""
    return failure.code.lower().replace("_", "-")


def is_retried(ctx: RuleContext, failure: Failure) -> bool:
    passing = failure.code in PASSING_CODES or (failure.status or 0) >= 500
    return passing and ctx.limits.retry_after_ms is not None and not ctx.limits.dry_run


def wait_ms(ctx: RuleContext) -> int:
    """How long to wait before the next try. It doubles with each failure in a row, up to `maxDeferMs`."""
    failure, first = ctx.session.report.failure, ctx.limits.retry_after_ms
    if failure is None or first is None:
        return 0
    wait = first << min(max(failure.count - 1, 0), MAX_DOUBLINGS)
    return min(wait, ctx.limits.max_defer_ms or wait)


def between_gates(ctx: RuleContext) -> Verdict | None:
    """Begins the wait. `waiting` ends it, and that resume is what sets the goal going again."""
    failure = stranded_by(ctx.session)
    if failure is None or not is_retried(ctx, failure):
        return None
    wait = wait_ms(ctx)
    message = (
        f"goalguard: the model's provider failed ({_named(failure)}). The goal tries again in {span(wait)}. "
        "To go on now: /guard continue"
    )
    return Verdict("pause", "provider-error", "retryAfterMs", {"waitMs": wait, "failures": failure.count}, message)


def update(ctx: RuleContext, before: Report) -> None:
    """Alerts to a failure that has just come, unless a retry may well put it right."""
    session = ctx.session
    failure, goal = stranded_by(session), session.report.goal
    if failure is None or goal is None or failure == before.failure:
        return
    if not is_retried(ctx, failure):
        what, advice = "Goal failed", f"Nothing will retry it. Put the cause right, then {RESUME}."
    elif failure.count == ALERT_AT_FAILURES:
        what, advice = "Goal keeps failing", f"That is {count(failure.count, 'turn')} in a row. Retries go on."
    else:
        return
    ctx.alert("failed", goal.id, code_of(failure), what, f"A turn ended in an error ({_named(failure)}). {advice}")


def _named(failure: Failure) -> str:
    if failure.status is None:
        return failure.code
    return f"{failure.code}, HTTP {failure.status}"

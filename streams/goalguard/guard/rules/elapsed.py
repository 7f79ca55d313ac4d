"""`maxGoalMs`: how long a goal may go on, or the work that follows a person's message.

Time counts while the goal works or waits for its own work. It does not while the goal is paused or blocked until
somebody resumes it, nor while the harness is closed (`activity.clock_runs`), nor while its host sleeps.
"""

from goalguard.formats.times import show_span
from goalguard.guard.limit import Limit, explain_stop
from goalguard.ledger.windows import MINUTE

TIME = Limit(
    key="maxGoalMs",
    code="time-budget",
    label="Time",
    unit="ms",
    stops="calls",
    total=lambda session: session.elapsed_ms,
    explain=lambda session, used, limit: explain_stop(
        session, f"gone on for {show_span(used)}", "maxGoalMs", show_span(limit)
    ),
    least_suggested=30 * MINUTE,
    restarts="message",
    offline=True,
)

"""Spaces out rounds that wait on purpose and see the same thing again. This is part of `maxRepeatedRounds`.

Such a round is no loop, since what it waits for may yet come. It is only asked less often. The limits on time and on
unattended rounds end a wait that never does.
"""

from goalguard.formats.words import span
from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.state import RoundWindow
from goalguard_schemas.reports import Round

FIRST_GAP_MS = 5_000
LONGEST_GAP_MS = 5 * 60_000
LEAST_WAIT_MS = 1_000  # a shorter wait would save less than its rows in the chat cost


def note_poll(window: RoundWindow, ended: Round) -> None:
    """The gap between polls doubles with each. The time that the round spent in its calls counts toward it."""
    window.poll_gap_ms = min(max(window.poll_gap_ms * 2, FIRST_GAP_MS), LONGEST_GAP_MS)
    window.poll_wait_ms = max(window.poll_gap_ms - ended.tool_ms, 0)


def at_gate(ctx: RuleContext) -> Verdict | None:
    wait_ms = ctx.session.rounds.poll_wait_ms
    if ctx.limits.max_repeated_rounds is None or wait_ms < LEAST_WAIT_MS:
        return None
    message = (
        f"goalguard: the agent is polling, and nothing has changed. It checks again in {span(wait_ms)}. "
        "To go on now: /guard continue"
    )
    return Verdict("pause", "polling", "maxRepeatedRounds", {"waitMs": wait_ms}, message, dry=ctx.limits.dry_run)

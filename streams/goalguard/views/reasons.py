"""Why a session is stopped now, for every screen.

The decision that stopped a goal describes that moment. The halt may since have been released or the limit raised, and
a person may have taken the stop over, so its words are used only for as long as they are true.
"""

from collections.abc import Sequence
from decimal import Decimal

from goalguard.control import Control
from goalguard.formats.words import show_reach
from goalguard.guard.rules import LIMITS
from goalguard.views.pools import PoolRow
from goalguard.views.sessions import SessionRow
from goalguard_schemas.decisions import Decision

HALT_RELEASED = "halt-released"


def drop_released_halt(row: SessionRow, control: Control) -> SessionRow:
    """A row is as its session last reported, and one that is offline or taken over never reports the release."""
    if row.code == "halted" and not control.terms(row.instance, row.labels).halt:
        row.code = HALT_RELEASED if row.state in ("blocked", "ended") else None
    return row


def reason(row: SessionRow, decisions: Sequence[Decision], pools: Sequence[PoolRow], control: Control) -> str | None:
    """`decisions` are the session's, oldest first."""
    if row.state == "ended":
        return f"The session has ended. Its goal was last stopped with {row.code}." if row.code else None
    last = next((each for each in reversed(decisions) if each.code == row.code and not each.dry_run), None)
    cause, has_ended = _cause(row, last, pools, control)
    if cause is None:
        if last is None or not last.message:
            return None
        said = last.message.removeprefix("goalguard: ")
        return f"{said[0].upper()}{said[1:]} {last.detail}".strip()
    if row.goal is None or row.goal.phase != "blocked":
        return cause
    if row.goal.held is None:
        return f"{cause} The goal stays stopped until it is resumed: a person took it over, or its harness restarted."
    if has_ended:
        return f"{cause} The goal goes on when its harness next reports, unless something else stops it."
    return f"{cause} The goal goes on by itself once that no longer binds."


def _cause(
    row: SessionRow, last: Decision | None, pools: Sequence[PoolRow], control: Control
) -> tuple[str | None, bool]:
    """What has become of the cause of the stop, and whether it has ended. None if the decision is still true."""
    if row.code == HALT_RELEASED:
        return "The halt that stopped it has been released.", True
    if row.code == "halted" and (halt := control.terms(row.instance, row.labels).halt):
        return f"{halt.who} halted {show_reach(halt.labels)}: {halt.reason.rstrip('.')}.", False
    if row.code == "shared-budget" and last:
        pool = next((each for each in pools if each.key == last.figures.get("pool")), None)
        if pool and pool.state == "ok" and not pool.waiting:
            return "The shared budget that stopped it has room again.", True
        if row.goal and row.goal.held is None:
            return "A shared budget had no room for its next call.", False
    limit = next((each for each in LIMITS if each.code == row.code), None)
    if limit and last and last.policy != control.policy_version:
        gauge = next((each for each in row.limits if each.name == limit.key), None)
        allowed = limit.allowed(control.terms(row.instance, row.labels).limits)
        if gauge is None or gauge.limit is None:
            if allowed is None:
                return f"{limit.key}, which stopped it, has been removed.", True
        elif Decimal(gauge.limit) > Decimal(last.figures.get("limit", gauge.limit)):
            enough = Decimal(gauge.used) < Decimal(gauge.limit)
            return f"{limit.key}, which stopped it, has been raised{'' if enough else ', but too little'}.", enough
    return None, False

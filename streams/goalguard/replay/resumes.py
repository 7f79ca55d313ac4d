"""Who let a stopped goal go on, and why. Without that, a goal that works on after its block looks like a failure."""

from goalguard.control import History
from goalguard.formats.words import show_amount
from goalguard.guard.state import Session
from goalguard.ledger.balance import pool_name
from goalguard.replay.story import Block
from goalguard_schemas import control
from goalguard_schemas.reports import Resumed


def explain(resumed: Resumed, block: Block | None, session: Session, history: History) -> str:
    """Returns a sentence. `block` is the one that the resume ended, if the record holds it."""
    if resumed.by == "person":
        return "A person at the harness resumed it."
    if resumed.by == "model":
        return "The model resumed it."
    if resumed.by == "operator" and session.order:
        return _with_reason(f"{session.order.who} resumed it", session.order.reason)
    if resumed.by == "operator":
        return "An operator resumed it."
    # The guard resumes a goal when what blocked it is gone. The latest entry that could have done that is the cause.
    for version, entry in reversed(history.entries.values()):
        if block is None or version <= block.control:
            break
        if version <= session.control and (deed := _deed(entry, block)):
            return _with_reason(f"It went on because {entry.who} {deed}", entry.reason)
    if resumed.code == "shared-budget":
        return "It went on by itself, once the budget had room again."
    return "It went on by itself, once what blocked it was gone."


def _deed(entry: control.Entry, block: Block) -> str | None:
    """Returns what the entry did, if it is one that can lift that block."""
    figures = block.decision.figures
    match entry:
        case control.Grant() if entry.pool == figures.get("pool"):
            return f"granted {show_amount(entry.amount)} to {pool_name(entry.pool)}"
        case control.Correction() if entry.pool == figures.get("pool"):
            return f"corrected the spend of {pool_name(entry.pool)} by {show_amount(entry.amount)}"
        case control.Release() if "halt" in figures:
            return "released the halt"
        case control.PolicyApplied() if "halt" not in figures:
            return "rolled the policy back" if entry.restores else "applied a new policy"
    return None


def _with_reason(deed: str, reason: str) -> str:
    reason = reason.strip().rstrip(".")
    return f"{deed}: {reason}." if reason else f"{deed}."

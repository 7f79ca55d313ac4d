"""What was done about the sessions under review: alerts, operators' actions, and who resumed a stopped goal."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from goalguard.control import Control, History, matches, scope_of
from goalguard.formats.words import count, show_amount, show_labels
from goalguard.guard.state import Session
from goalguard.ledger.balance import pool_name
from goalguard.replay.source import Source
from goalguard.replay.story import Block
from goalguard_schemas import control
from goalguard_schemas.reports import Resumed

Sessions = Mapping[str, Mapping[str, str]]  # their labels, by their keys


@dataclass
class Action:
    at: int
    kind: Literal["spike", "stop", "other"]
    text: str
    sessions: set[str]  # those under review that it concerns
    name: str = ""  # what a sentence calls a stop, such as "the halt"
    until: int | None = None  # when a halt was released


def between(start: int, end: int, source: Source, sessions: Sessions) -> list[Action]:
    """Returns the alerts and operators' actions of that time that concern any of the sessions, oldest first."""
    actions = [*_of_operators(start, end, source.history, sessions), *_of_alerts(start, end, source, sessions)]
    return sorted((action for action in actions if action.sessions), key=lambda action: action.at)


def _of_operators(start: int, end: int, history: History, sessions: Sessions) -> Iterator[Action]:
    entries = [(version, entry) for version, entry in history.entries.values() if start <= entry.at <= end]
    for version, entry in entries:
        text = _with_reason(f"{entry.who} {_describe(entry)}", entry.reason)
        match entry:
            case control.Halt():
                release = history.undone.get((control.Release, entry.id))
                yield Action(
                    entry.at,
                    "stop",
                    text,
                    _having(entry.labels, sessions),
                    "the halt",
                    release.at if release and release.at <= end else None,
                )
            case control.Release():
                for halt in history.at(version - 1).halts:  # a second release finds none, and changed nothing
                    if halt.id == entry.halt:
                        yield Action(entry.at, "other", text, _having(halt.labels, sessions))
            case control.Grant() | control.Correction() | control.Requested():
                yield Action(entry.at, "other", text, _drawing_on(entry.pool, history.at(version), sessions))
            case control.PolicyApplied() if entry.who and entry.id != control.STARTER:
                yield Action(entry.at, "other", text, set(sessions))
    # An order to many goals is an entry for each of them, all with one author and reason.
    orders = (entry for _, entry in entries if isinstance(entry, control.OrderGiven) and entry.session in sessions)
    for (who, verb, reason), group in groupby(orders, lambda order: (order.who, order.action, order.reason)):
        parts = list(group)
        keys = {order.session for order in parts}
        text = _with_reason(f"{who} ordered {count(len(keys), 'goal')} to {verb}", reason)
        yield Action(parts[0].at, "other" if verb == "resume" else "stop", text, keys, "the order")


def _of_alerts(start: int, end: int, source: Source, sessions: Sessions) -> Iterator[Action]:
    history = source.history
    policies = [(e.at, version) for version, e in history.entries.values() if isinstance(e, control.PolicyApplied)]
    for alert in source.alerts:
        if not start <= alert.at <= end:
            continue
        if alert.pool is None:
            yield Action(alert.at, "spike", f"Alert fired. {alert.title}.", _having(alert.labels, sessions))
            continue
        then = history.at(max((version for at, version in policies if at <= alert.at), default=0))
        budget = then.budget(alert.pool.partition("/")[0])
        stops = alert.kind == "budget-100" and budget is not None and not budget.dry_run
        text = f"Alert fired. {alert.title}{', in a dry run' if budget and budget.dry_run else ''}."
        drawing = _drawing_on(alert.pool, then, sessions)
        yield Action(alert.at, "stop" if stops else "other", text, drawing, "the budget's end")


def _having(labels: Mapping[str, str], sessions: Sessions) -> set[str]:
    return {key for key, own in sessions.items() if matches(labels, key.partition("/")[0], own)}


def _drawing_on(pool: str, then: Control, sessions: Sessions) -> set[str]:
    name, _, scope = pool.partition("/")
    budget = then.budget(name)
    if budget is None:
        return set()
    return {key for key in _having(budget.match, sessions) if scope_of(budget, key, sessions[key]) == scope}


def explain_resume(resumed: Resumed, block: Block | None, session: Session, history: History) -> str:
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
        if version <= session.control and _can_lift(entry, block):
            return _with_reason(f"It went on because {entry.who} {_describe(entry)}", entry.reason)
    if resumed.code == "shared-budget":
        return "It went on by itself, once the budget had room again."
    return "It went on by itself, once what blocked it was gone."


def _can_lift(entry: control.Entry, block: Block) -> bool:
    figures = block.decision.figures
    if isinstance(entry, control.Grant | control.Correction):
        return entry.pool == figures.get("pool")
    return bool(entry.who) and isinstance(entry, control.Release if "halt" in figures else control.PolicyApplied)


def _describe(entry: control.Entry) -> str:
    """Returns the words that follow the name of who did it."""
    match entry:
        case control.Halt():
            return f"halted {show_labels(entry.labels) or 'the whole fleet'}"
        case control.Release():
            return "released the halt"
        case control.Grant():
            return f"granted {show_amount(entry.amount)} to {pool_name(entry.pool)}"
        case control.Correction():
            return f"corrected the spend of {pool_name(entry.pool)} by {show_amount(entry.amount)}"
        case control.Requested():
            return f"asked for {show_amount(entry.amount)} more of {pool_name(entry.pool)}"
        case control.PolicyApplied():
            return "rolled the policy back" if entry.restores else "applied a new policy"
    return ""


def _with_reason(deed: str, reason: str) -> str:
    reason = reason.strip().rstrip(".")
    return f"{deed}: “{reason}”." if reason else f"{deed}."

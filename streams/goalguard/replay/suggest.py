"""Limits that would have spared every completed goal, written into the policy in force."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from goalguard.api_client import call
from goalguard.control import History
from goalguard.errors import UserError
from goalguard.formats.quantities import show_count, show_duration
from goalguard.formats.times import show_span
from goalguard.formats.words import count
from goalguard.guard import activity
from goalguard.guard.limit import Limit
from goalguard.guard.rules import LIMITS
from goalguard.guard.state import Session
from goalguard.ledger.windows import MINUTE
from goalguard.policy import files
from goalguard.policy.editor import with_limits
from goalguard.replay.review import Review
from goalguard.replay.source import Progress, Scope, Source
from goalguard.replay.spill_dict import SpillDict
from goalguard.replay.whatif import WhatIf
from goalguard_schemas.amounts import PICOS_PER_USD, show_usd
from goalguard_schemas.control import PolicyApplied
from goalguard_schemas.policy import Policy
from goalguard_schemas.reports import Goal

HEADROOM_PERCENT = 25
MIN_GOALS = 10  # limits that are fitted to fewer would stop ordinary work
_CENT = PICOS_PER_USD // 100
_BIND_WITH_NO_GOAL = tuple(limit for limit in LIMITS if limit.stops != "rounds")

_EARLIER_NOTES = re.compile(r"\A(# (These limits|That is few|The rest is).*\n)+")

Peaks = Counter[str]  # by policy key: the highest count that the limit has seen


@dataclass
class Needs:
    """The most that any completed goal needed, and the most that any request with no goal did."""

    completed: int = 0
    peaks: Peaks = field(default_factory=Peaks)
    request_peaks: Peaks = field(default_factory=Peaks)
    estimated: bool = False

    def add(self, other: "Needs") -> None:
        self.completed += other.completed
        self.peaks |= other.peaks
        self.request_peaks |= other.request_peaks
        self.estimated |= other.estimated


class _Survey:
    """Reads the figures from the guard's own record, so they are the ones that its rules compare."""

    def __init__(self, since: int) -> None:
        self.needs = Needs()
        self._since = since
        self._open: SpillDict[tuple[str, Peaks | None]] = SpillDict()  # by session: its goal, with its peaks until done
        self._goal_work_began: SpillDict[int] = SpillDict()  # by session: when the last work with a goal began

    def watch(self, session: Session) -> None:
        goal = session.report.goal
        if goal:
            self._watch_goal(session, goal)
        self._goal_work_began.tidy(session.now)
        if activity.in_force(goal):
            self._goal_work_began[session.key] = session.work_began_at
        elif self._goal_work_began.get(session.key) == session.work_began_at:
            return  # a goal's closing words, which count on from what the goal spent
        elif session.report.busy and session.at >= self._since:
            _raise(self.needs.request_peaks, _BIND_WITH_NO_GOAL, session)
            self.needs.estimated |= session.tokens.estimated

    def _watch_goal(self, session: Session, goal: Goal) -> None:
        self._open.tidy(session.now)
        known, peaks = self._open.get(session.key) or ("", None)
        if known != goal.id:
            peaks = Peaks() if goal.phase != "complete" else None
            self._open[session.key] = goal.id, peaks
        if peaks is None:
            return
        _raise(peaks, LIMITS, session)
        if goal.phase == "complete":
            self._open[session.key] = goal.id, None
            if session.at >= self._since:
                self.needs.add(Needs(1, peaks, estimated=session.tokens.estimated))


def _raise(peaks: Peaks, limits: Iterable[Limit], session: Session) -> None:
    for limit in limits:
        used = limit.used(session) or 0
        if used > peaks[limit.key]:
            peaks[limit.key] = used


def policy_in_force(history: History) -> str:
    """The gateway's text. With no gateway, that of the last policy in the history, or else the starter."""
    try:
        found = call("GET", "/policy")
    except UserError:
        texts = [entry.text for _, entry in history.entries.values() if isinstance(entry, PolicyApplied)]
        base, name = (texts[-1], "the last recorded policy") if texts else (files.STARTER, "the starter policy")
        return f"# The rest is {name}, as no gateway gave the one in force.\n{_EARLIER_NOTES.sub('', base)}"
    if found["text"] is None:
        return f"# The rest is only what this token sees, so do not apply it whole.\n{json.dumps(found['policy'])}"
    return _EARLIER_NOTES.sub("", found["text"])


def prices_alone(text: str) -> Policy:
    """A policy that stops nothing, and charges what this one does."""
    policy = files.parse(text)
    return Policy(prices=policy.prices, fallback_price=policy.fallback_price)


def survey(scope: Scope, prices: Policy, source: Source, progress: Progress = lambda *_: None) -> Needs:
    """Replays the source with no limit set."""
    watcher = _Survey(scope.since or 0)
    WhatIf(prices, Review(source, scope, lambda *_: None), watcher.watch).run(source, progress)
    return watcher.needs


def suggest(parts: Iterable[Needs], base: str, labels: Mapping[str, str]) -> tuple[str, Policy]:
    """Returns the text of `base` with new limits for those labels, and a policy with which to try those alone.

    With too few completed goals to go by, the limits stay as they are.
    """
    needs = Needs()
    for part in parts:
        needs.add(part)
    completed = count(needs.completed, "completed goal")
    if needs.completed < MIN_GOALS:
        note = f"# These limits are unchanged: found {completed}, and a suggestion needs {MIN_GOALS}."
        return f"{note}\n{base}", files.parse(base).model_copy(update={"budgets": ()})
    rows = {limit.key: _row(limit, needs) for limit in LIMITS}
    note = f"# These limits are at least {HEADROOM_PERCENT}% above the most that any of {completed} needed."
    limits = files.parse(with_limits("", {}, rows)).limits
    return f"{note}\n{with_limits(base, labels, rows)}", prices_alone(base).model_copy(update={"limits": limits})


def _row(limit: Limit, needs: Needs) -> str:
    peak, least = needs.peaks[limit.key], limit.least_suggested
    if limit.unit == "usd":
        value = str(Decimal(_above(-(-peak // _CENT), least // _CENT)) / 100)
    elif limit.unit == "ms":
        value = show_duration(_above(-(-peak // MINUTE), least // MINUTE) * MINUTE)
    else:
        value = show_count(_above(peak, least))
    note = f"the most was {_show(limit, peak)}"
    if limit.unit == "usd" and needs.estimated:
        note += ", partly estimated"
    # Nothing shows that a request with no goal came to anything, so the limits are not raised to spare one.
    if needs.request_peaks[limit.key] > peak:
        note += f"; a request with no goal took {_show(limit, needs.request_peaks[limit.key])}"
    return f"{f'{limit.key}: {value}':<28}# {note}"


def _show(limit: Limit, used: int) -> str:
    if limit.unit == "usd":
        return show_usd(used)
    return show_span(used) if limit.unit == "ms" else f"{used:,}"


def _above(peak: int, floor: int) -> int:
    """A rule blocks on reaching its limit, so this is always past the peak. Rounded up to two digits."""
    least = max(floor, peak * (100 + HEADROOM_PERCENT) // 100 + 1)
    step: int = 10 ** max(len(str(least)) - 2, 0)
    return -(-least // step) * step

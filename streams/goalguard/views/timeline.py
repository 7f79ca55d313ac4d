"""Turns a session's stored records into a timeline. Reports give totals, so an event is the difference between two."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Literal

from pydantic import Field

from goalguard.views.orders import OrderOutcome
from goalguard.views.timeline_store import Decided, Level, Ordered, TimelineRecord, routine
from goalguard_schemas.base import Model
from goalguard_schemas.codes import AUTO_RESUMED_PAUSES
from goalguard_schemas.decisions import Decision
from goalguard_schemas.reports import Goal

MAX_NAMED = 5
MIN_FOLDED = 4  # rounds
_ACTORS = {"person": "a person", "model": "the model", "operator": "an operator", "guard": "the guard"}
Kind = Literal["session", "goal", "round", "jobs", "children", "spend", "order", "decision"]


class Entry(Model):
    at: int
    kind: Kind
    text: str
    tokens: int = 0  # spent in this round, or outside any round
    picos: int = Field(0, exclude=True)  # what those cost, which only a replay knows
    until: int | None = None  # when the last of those was reported, or the round ended
    rounds: tuple[int, int] | None = None  # the first and the last that it stands for
    calls: int | None = None  # a round's tool calls, once it has ended
    pending: int | None = None  # jobs, or children, that are left running
    decision: Decision | None = None
    cause: str | None = None
    outcome: OrderOutcome | None = None  # of an order
    routine: bool = False  # an `allow` with nothing to say


def tell(marks: Iterable[TimelineRecord], outcomes: Mapping[str, OrderOutcome] | None = None) -> list[Entry]:
    """`outcomes` says what came of each order, by its id."""
    levels: dict[tuple[str, int], Level] = {}
    decisions: dict[tuple[int, str, bool], Decided] = {}
    orders: dict[str, Ordered] = {}
    for mark in sorted(marks, key=lambda mark: mark.at):
        match mark:
            case Level():
                levels.setdefault((mark.meter, mark.seq), mark)
            case Decided():
                decisions.setdefault((mark.epoch, mark.decision.id, mark.decision.dry_run), mark)
            case Ordered():
                orders.setdefault(mark.order.id, mark)
    # The sort is stable, so within one millisecond a cause comes before its decision.
    entries = [
        *_Changes().of(levels.values()),
        *(_order(mark, (outcomes or {}).get(name)) for name, mark in orders.items()),
        *map(_decision, sorted(decisions.values(), key=lambda mark: (mark.epoch, mark.serial))),
    ]
    return sorted(entries, key=lambda entry: entry.at)


def summarise(timeline: Iterable[Entry]) -> list[Entry]:
    """Leaves out routine, and folds each run of like rounds: those that all called tools, or that all did not."""

    def likeness(entry: Entry) -> bool | None:
        return None if entry.calls is None else entry.calls > 0

    summary = []
    for like, entries in groupby((entry for entry in timeline if not entry.routine), likeness):
        run = list(entries)
        if like is None or len(run) < MIN_FOLDED:
            summary += run
        else:
            summary.append(_as_one(run))
    return summary


def _as_one(run: list[Entry]) -> Entry:
    numbers = [number for entry in run for number in entry.rounds or ()]
    return Entry(
        at=run[0].at,
        kind="round",
        text=f"rounds {numbers[0]} to {numbers[-1]}",
        tokens=sum(entry.tokens for entry in run),
        picos=sum(entry.picos for entry in run),
        until=run[-1].until,
        rounds=(numbers[0], numbers[-1]),
        calls=sum(entry.calls or 0 for entry in run),
    )


def _order(mark: Ordered, outcome: OrderOutcome | None) -> Entry:
    order = mark.order
    result = f" ({outcome.describe()})" if outcome and outcome.status != "done" else ""
    text = f"{order.who} ordered {order.action}{result}: {order.reason}"
    return Entry(at=mark.at, kind="order", text=text, outcome=outcome)


def _decision(mark: Decided) -> Entry:
    decision = mark.decision
    text = f"{'would ' if decision.dry_run else ''}{decision.action} {decision.code}"
    return Entry(at=mark.at, kind="decision", text=text, decision=decision, cause=mark.cause, routine=routine(decision))


class _Changes:
    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._rounds: dict[tuple[str, int], Entry] = {}
        self._open: Entry | None = None  # the round that spend belongs to

    def of(self, levels: Iterable[Level]) -> list[Entry]:
        meters: dict[str, list[Level]] = {}
        for level in levels:
            meters.setdefault(level.meter, []).append(level)
        for number, own in enumerate(meters.values()):
            own.sort(key=lambda level: level.seq)
            first, self._open = own[0], None
            last = first  # where earlier marks were dropped, nothing is known to have changed at the first one
            if first.seq == 1 or number:
                self._say(first, "session", "attached again" if number else "attached")
                last = Level(type="level", at=first.at, meter=first.meter, seq=0)
            for level in own:
                level.at = max(level.at, last.at)
                self._step(last, level)
                last = level
        return self._entries

    def _step(self, last: Level, level: Level) -> None:
        goal, before = level.goal, last.goal if level.goal and last.goal and level.goal.id == last.goal.id else None
        change = _goal_change(last, level)
        resumed = change and goal and goal.phase == "active"
        if change and resumed:
            self._say(level, "goal", change)
        if goal and not before:
            self._say(level, "goal", _first_seen(goal))
            self._open = None
        elif goal and before and goal.rounds > before.rounds:
            several = goal.rounds > before.rounds + 1
            text = f"rounds {before.rounds + 1} to {goal.rounds}" if several else f"round {goal.rounds}"
            self._open = self._say(level, "round", text)
            self._open.rounds = before.rounds + 1, goal.rounds
            if not several:
                self._rounds[goal.id, goal.rounds] = self._open
        self._spend(level, level.tokens - last.tokens, level.picos - last.picos)
        if goal and level.calls and (ended := self._rounds.get((goal.id, level.calls[0]))):
            ended.calls = level.calls[1]
        for text in _work("job", last.jobs, level.jobs):
            self._say(level, "jobs", text).pending = len(level.jobs)
        for text in _work("child", last.children, level.children):
            self._say(level, "children", text).pending = len(level.children)
        if change and not resumed:
            self._say(level, "goal", change)
        if level.failed and level.failed != last.failed:
            self._say(level, "session", f"decision {level.failed.decision} was not applied: {level.failed.error}")
        if level.ended and not last.ended:
            self._say(level, "session", "ended")
        if self._open and (level.at_gate or not goal or goal.phase != "active"):
            self._open.until, self._open = level.at, None

    def _spend(self, level: Level, tokens: int, picos: int) -> None:
        if tokens > 0:
            latest = self._entries[-1] if self._entries and self._entries[-1].kind == "spend" else None
            entry = self._open or latest or self._say(level, "spend", "model calls outside a round")
            entry.tokens, entry.picos, entry.until = entry.tokens + tokens, entry.picos + picos, level.at

    def _say(self, level: Level, kind: Kind, text: str) -> Entry:
        self._entries.append(entry := Entry(at=level.at, kind=kind, text=text))
        return entry


def _work(noun: str, before: tuple[str, ...], after: tuple[str, ...]) -> Iterator[str]:
    for verb, these, others in (("settled", before, after), ("started", after, before)):
        if ids := [name for name in these if name not in others]:
            more = f" and {len(ids) - MAX_NAMED} more" if len(ids) > MAX_NAMED else ""
            yield f"{noun} {verb}: {', '.join(ids[:MAX_NAMED])}{more}"


def _first_seen(goal: Goal) -> str:
    if goal.phase == "active" and not goal.rounds:
        return f"new goal {goal.id}"
    return f"found goal {goal.id}, {goal.phase} at round {goal.rounds}"


def _paused_by_guard(code: str) -> str:
    return f"goal waiting: {code}" if code in AUTO_RESUMED_PAUSES else f"goal paused by the guard: {code}"


def _goal_change(last: Level, level: Level) -> str | None:
    before, goal = last.goal, level.goal
    if before and not goal:
        return f"goal {before.id} cleared"
    if not before or not goal or goal.id != before.id:
        return None
    if goal.phase != "active" and before.held and not goal.held and goal.phase in (before.phase, "paused"):
        return "a person took the stop over, so the goal stays stopped"
    if goal.phase == before.phase:
        return None
    if goal.phase == "active":
        return f"goal resumed by {_ACTORS[goal.resumed.by]}" if goal.resumed else "goal active"
    if goal.phase == "paused":
        return _paused_by_guard(goal.held) if goal.held else "goal paused on the host"
    return f"goal {goal.phase}: {goal.code}" if goal.code else f"goal {goal.phase}"

"""What became of one goal."""

from dataclasses import dataclass, field
from typing import NamedTuple

from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.decisions import Decision

MAX_NAME = 18
MAX_POINTS = 400
MAX_MARKS = 400
MAX_DECISIONS = 40


def short_name(key: str) -> str:
    """The start of a session's key, so `--session` and `goalguard explain` take it."""
    instance, session, _ = key.split("/")
    return f"{instance}/{session[:MAX_NAME]}"


class Point(NamedTuple):
    at: int
    tokens: int
    picos: int


@dataclass(slots=True)
class Stop:
    """The goal's first block."""

    at: int
    decision: Decision
    spent: Amount


@dataclass(slots=True)
class Timeline:
    """Bounded, so a long goal is drawn more coarsely and not cut short."""

    points: list[Point] = field(default_factory=list)
    rounds: list[tuple[int, int]] = field(default_factory=list)  # when each began, and its number
    waits: list[tuple[int, int | None]] = field(default_factory=list)
    decisions: list[tuple[int, Decision]] = field(default_factory=list)
    decisions_left_out: int = 0
    limit: Amount = NOTHING
    spacing: int = 0
    stride: int = 1

    def spend(self, at: int, spent: Amount) -> None:
        points, point = self.points, Point(at, spent.tokens, spent.picos)
        if len(points) > 1 and at - points[-2].at < self.spacing:
            points[-1] = point
        else:
            points.append(point)
        if len(points) > MAX_POINTS:
            self.points, self.spacing = points[::2], 2 * (at - points[0].at) // MAX_POINTS

    def round(self, at: int, number: int) -> None:
        if not number % self.stride:
            self.rounds.append((at, number))
        if len(self.rounds) > MAX_MARKS:
            self.stride *= 2
            self.rounds = [mark for mark in self.rounds if not mark[1] % self.stride]

    def wait(self, at: int, waiting: bool) -> None:
        waits = self.waits
        if waits and waits[-1][1] is None:
            if not waiting:
                waits[-1] = waits[-1][0], at
        elif waiting:
            if len(waits) >= MAX_MARKS:
                waits.remove(min(waits, key=lambda wait: (wait[1] or at) - wait[0]))
            waits.append((at, None))

    def decide(self, at: int, decision: Decision) -> None:
        self.decisions.append((at, decision))
        if len(self.decisions) > MAX_DECISIONS:
            middle = range(MAX_DECISIONS // 2, MAX_DECISIONS)
            del self.decisions[next((i for i in middle if self.decisions[i][1].action != "block"), middle[0])]
            self.decisions_left_out += 1


@dataclass(slots=True)
class Story:
    session: str
    labels: dict[str, str]
    goal: str
    began: int
    last: int
    timeline: Timeline | None
    phase: str = "active"  # or `cleared`, once the session has gone on without it
    code: str | None = None
    rounds: int = 0
    spent: Amount = NOTHING
    estimated: bool = False
    waits: int = 0
    rounds_waited: int = 0  # in a what-if: those that did nothing new while the guard would have waited
    stop: Stop | None = None
    shown: bool = False  # something of it lies within what was asked for

    @property
    def after(self) -> Amount:
        return self.spent - self.stop.spent if self.stop else NOTHING

    @property
    def outcome(self) -> str:
        if self.phase == "blocked":
            return f"blocked ({self.code})" if self.code else "blocked"
        return {"complete": "completed", "active": "unfinished"}.get(self.phase, self.phase)

"""What became of one goal, or of one request: the work that followed a person's message, with no goal in force."""

from dataclasses import dataclass, field
from typing import NamedTuple

from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.decisions import Action, Decision

MAX_NAME = 18
MAX_POINTS = 400
MAX_MARKS = 400  # of rounds, and of waits
MAX_DECISIONS = 40
MAX_RESUMES = 5


def short_name(key: str) -> str:
    """The start of a session's key, so `--session` and `goalguard explain` take it."""
    instance, session, _ = key.split("/")
    return f"{instance}/{session[:MAX_NAME]}"


class Point(NamedTuple):
    at: int
    tokens: int
    picos: int


class Mark(NamedTuple):
    """Something that was decided about the goal, by the guard or by whoever resumed it."""

    at: int
    round: int | None
    action: Action
    code: str
    why: str

    @classmethod
    def of(cls, at: int, decision: Decision) -> "Mark":
        why = f"{decision.message} {decision.detail}".strip().removeprefix("goalguard: ")
        figures = ", ".join(f"{name} {value}" for name, value in decision.figures.items())
        code = f"{decision.code} (dry run)" if decision.dry_run else decision.code
        return cls(at, decision.round, decision.action, code, why or figures)


class Block(NamedTuple):
    decision: Decision
    control: int  # the control version at the session's last report before it


@dataclass(slots=True)
class Stop:
    """The goal's first block."""

    at: int
    decision: Decision
    spent: Amount  # by then
    after_in_period: Amount = NOTHING


@dataclass(slots=True)
class Timeline:
    """Bounded, so a long goal is drawn more coarsely and not cut short."""

    points: list[Point] = field(default_factory=list)
    rounds: list[tuple[int, int]] = field(default_factory=list)  # when each began, and its number
    waits: list[tuple[int, int | None]] = field(default_factory=list)
    decisions: list[Mark] = field(default_factory=list)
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

    def mark(self, mark: Mark) -> None:
        """Keeps the first and the latest, and of those between, the blocks for as long as it can."""
        self.decisions.append(mark)
        if len(self.decisions) > MAX_DECISIONS:
            middle = range(MAX_DECISIONS // 2, MAX_DECISIONS)
            del self.decisions[next((i for i in middle if self.decisions[i].action != "block"), middle[0])]
            self.decisions_left_out += 1


@dataclass(slots=True)
class Story:
    session: str
    labels: dict[str, str]
    goal: str | None  # None for a request
    began: int
    last: int
    timeline: Timeline | None
    phase: str = "active"  # or `cleared`, once the session has gone on without it
    code: str | None = None
    rounds: int = 0
    spent: Amount = NOTHING  # since it began
    counted: Amount = NOTHING  # by the guard, which starts again if it has forgotten a session that was long silent
    in_period: Amount = NOTHING  # the part of that in the period that was asked for
    estimated: bool = False
    waits: int = 0
    rounds_waited: int = 0  # in a what-if: those that did nothing new while the guard would have waited
    stop: Stop | None = None
    block: Block | None = None  # the latest
    resumes: list[Mark] = field(default_factory=list)  # the first few
    resumed_revision: int = 0
    passed: str | None = None  # in a what-if: the key of a limit that it passed between two reports far apart
    shown: bool = False  # something of it lies within what was asked for

    def count_up_to(self, counted: Amount) -> Amount:
        """Takes the guard's count of the goal's spend, and returns what that adds."""
        before, self.counted = self.counted, counted
        return counted - before if counted.tokens >= before.tokens else counted

    def charge(self, amount: Amount) -> None:
        """For spend in the period."""
        self.in_period += amount
        if self.stop:
            self.stop.after_in_period += amount

    def resume(self, revision: int, mark: Mark) -> None:
        self.resumed_revision = revision
        if len(self.resumes) < MAX_RESUMES:
            self.resumes.append(mark)
        if self.timeline is None:
            return
        marks = self.timeline.decisions
        if marks and marks[-1].action == "resume" and marks[-1].round == mark.round:  # the decision that brought it
            marks[-1] = marks[-1]._replace(why=mark.why)
        else:
            self.timeline.mark(mark)

    @property
    def after(self) -> Amount:
        return self.spent - self.stop.spent if self.stop else NOTHING

    @property
    def stop_in_brief(self) -> str:
        if self.stop is None:
            return "cannot tell" if self.passed else ""
        decision = self.stop.decision
        where = "" if decision.round is None else f" at {decision.round}"
        return f"{decision.code}{where}{' (dry run)' if decision.dry_run else ''}"

    @property
    def rounds_in_brief(self) -> str:
        return "no goal" if self.goal is None else f"{self.rounds:,}"

    @property
    def outcome(self) -> str:
        if self.goal is None:
            return ""
        if self.phase == "blocked":
            return f"blocked ({self.code})" if self.code else "blocked"
        return {"complete": "completed", "active": "unfinished"}.get(self.phase, self.phase)

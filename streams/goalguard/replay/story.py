"""What became of one goal, or of one request: the work that followed a person's message, with no goal in force."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.decisions import Decision

if TYPE_CHECKING:
    from goalguard.replay.goal_timeline import GoalTimeline

MAX_NAME = 18
MAX_RESUMES = 5


def short_name(key: str) -> str:
    """The start of a session's key, so `--session` and `goalguard explain` take it."""
    instance, session, _ = key.split("/")
    return f"{instance}/{session[:MAX_NAME]}"


class Resume(NamedTuple):
    at: int
    why: str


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
class Story:
    session: str
    labels: dict[str, str]
    goal: str | None  # None for a request
    began: int
    last: int
    timeline: "GoalTimeline | None"
    phase: str = "active"  # or `cleared`, once the session has gone on without it
    rounds: int = 0
    spent: Amount = NOTHING  # since it began
    counted: Amount = NOTHING  # by the guard, which starts again if it has forgotten a session that was long silent
    in_period: Amount = NOTHING  # the part of that in the period that was asked for
    estimated: bool = False
    waits: int = 0
    rounds_waited: int = 0  # in a what-if: those that did nothing new while the guard would have waited
    stop: Stop | None = None
    block: Block | None = None  # the latest
    resumes: list[Resume] = field(default_factory=list)  # the first few
    resumed_revision: int = 0
    passed: str | None = None  # in a what-if: the key of a limit that it passed between two reports far apart
    shown: bool = False  # something of it lies within what was asked for

    def count_up_to(self, counted: Amount) -> Amount:
        """Takes the guard's count of the goal's spend, and returns what that adds."""
        before, self.counted = self.counted, counted
        if counted is before:
            return NOTHING
        return counted - before if counted.tokens >= before.tokens else counted

    def charge(self, amount: Amount) -> None:
        """For spend in the period."""
        self.in_period += amount
        if self.stop:
            self.stop.after_in_period += amount

    @property
    def has_real_stop(self) -> bool:
        return self.stop is not None and not self.stop.decision.dry_run

    @property
    def after(self) -> Amount:
        return self.spent - self.stop.spent if self.stop else NOTHING

    @property
    def stop_in_brief(self) -> str:
        if self.stop is None:
            return "cannot tell" if self.passed else ""
        decision = self.stop.decision
        where = {None: "", 0: " before round 1"}.get(decision.round, f" at round {decision.round}")
        if "files" in decision.figures:
            where += ", unless files changed"
        return f"{decision.code}{where}{' (dry run)' if decision.dry_run else ''}"

    @property
    def outcome(self) -> str:
        if self.goal is None:
            return ""
        return {"complete": "completed", "active": "unfinished"}.get(self.phase, self.phase)

"""What a simulated session really spent and did, whatever the guard was told."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Literal

from goalguard_schemas.amounts import Buckets
from goalguard_schemas.reports import Actor, GateKind

MAX_HISTORY = 4096


Phase = Literal["active", "paused", "blocked", "complete"]


@dataclass(frozen=True, slots=True)
class Change:
    """A change to a goal, and the first report that carried it."""

    goal: str
    revision: int
    phase: Phase
    by: Actor
    code: str | None
    meter: str
    seq: int


@dataclass(frozen=True, slots=True)
class Hold:
    """A gate that has ended. `action` is None if it ended with no decision."""

    meter: str
    gate: int
    kind: GateKind
    action: str | None
    opened: float
    waited_s: float


@dataclass
class Truth:
    usage: dict[str, Buckets] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    changes: deque[Change] = field(default_factory=lambda: deque(maxlen=MAX_HISTORY))
    holds: deque[Hold] = field(default_factory=lambda: deque(maxlen=MAX_HISTORY))

    @property
    def tokens(self) -> int:
        return sum(map(sum, self.usage.values()))

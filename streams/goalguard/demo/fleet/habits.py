"""How a simulated harness and its people behave. Times are seconds, and a pair is a range to draw from."""

import math
from dataclasses import dataclass
from random import Random

from goalguard_schemas.amounts import Buckets
from goalguard_schemas.wire import CONTACT_MS, HEARTBEAT_MS

Span = tuple[float, float]


@dataclass(frozen=True)
class Habits:
    sessions: int = 1  # open at once on an instance
    goals: int | None = None  # that each of them works through; None never stops
    idle_s: Span = (0.0, 2.0)  # before each goal
    rounds: tuple[int, int] = (4, 20)  # that a goal needs
    calls: tuple[int, int] = (1, 3)  # model calls in a round
    call_s: Span = (0.3, 1.5)
    call_tokens: Span = (4_000, 80_000)  # a session's usual call, drawn log-uniformly
    call_spread: float = 0.3  # each call is that much larger or smaller, at most
    models: tuple[str, ...] = ("deepseek-official/deepseek-v4-flash", "deepseek-official/deepseek-v4-pro")
    job_chance: float = 0.1  # that a round starts a background job
    job_s: Span = (1.0, 6.0)
    child_chance: float = 0.05  # that a round starts a child
    stall_chance: float = 0.1  # that a goal turns barren or repeats itself, and so never completes
    person_s: Span | None = (10.0, 60.0)  # between a person's acts; None is unattended
    away_s: Span = (2.0, 10.0)  # before a person comes back to a goal that needs them
    heartbeat_s: float = HEARTBEAT_MS / 1000
    contact_s: float = CONTACT_MS / 1000

    def usual_call(self, random: Random) -> float:
        low, high = self.call_tokens
        return math.exp(random.uniform(math.log(low), math.log(high)))

    def call(self, random: Random, usual: float) -> Buckets:
        """Most of an agent's call is context that the provider has cached."""
        size = round(usual * random.uniform(1 - self.call_spread, 1 + self.call_spread))
        uncached, output = round(size * random.uniform(0.05, 0.2)), round(size * random.uniform(0.01, 0.04))
        return uncached, output, size - uncached - output, 0

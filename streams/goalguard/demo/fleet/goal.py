"""A goal, as the simulated harness keeps it and its connector annotates it."""

from dataclasses import dataclass
from typing import Literal

from goalguard.demo.fleet.truth import Phase
from goalguard_schemas import reports


@dataclass(slots=True)
class Goal:
    id: str
    needs: int  # rounds, after which it completes or stalls
    stall: Literal["barren", "repeating"] | None
    base_tokens: int
    person_round: int | None
    revision: int = 0
    phase: Phase = "active"
    armed: bool = True
    rounds: int = 0
    code: str | None = None
    held: str | None = None
    resumed: reports.Resumed | None = None
    taken_over_at: int | None = None  # the revision at which a person made a pause theirs
    changed_by: reports.Actor = "person"  # ground truth: unlike `held`, it outlives a restart

    @property
    def driven(self) -> bool:
        return self.phase == "active" and self.armed

    def level(self) -> reports.Goal:
        return reports.Goal(
            id=self.id,
            revision=self.revision,
            phase=self.phase,
            armed=self.armed,
            rounds=self.rounds,
            base_tokens=self.base_tokens,
            code=self.code,
            held=self.held,
            taken_over=self.taken_over_at == self.revision,
            person_round=self.person_round,
            resumed=self.resumed,
        )

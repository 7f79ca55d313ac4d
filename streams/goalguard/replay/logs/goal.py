"""The root session's goal, as the connector's goal.mjs follows it."""

from dataclasses import replace
from typing import Any, Literal

from goalguard.replay.logs.entries import GoalChanged
from goalguard.replay.logs.names import CODE, fit
from goalguard_schemas.reports import Goal, Resumed

Author = Literal["person", "model", "driver", "guard"]

DRIVER_CODES = ("round-limit", "prompt-rejected", "queue-failed")


class GoalWatch:
    def __init__(self) -> None:
        self.goal: Goal | None = None
        self.acts = 0

    def update(self, **changes: Any) -> None:
        if self.goal:
            self.goal = replace(self.goal, **changes)

    def restart(self) -> None:
        self.acts = 0
        self.update(armed=False, base_tokens=0, by_model=False, held=None, person_round=None, resumed=None)

    def person_acted(self) -> None:
        self.acts += 1
        if self.goal:
            self.update(person_round=self.goal.rounds)

    def author(self, change: GoalChanged, *, in_tool: bool, in_command: bool, at_gate: bool) -> Author:
        """The log does not say. A guard that was installed then pauses in a gate, and no person can block."""
        reason = change.goal and change.goal.blocked_reason
        if in_tool or in_command:
            return "model" if in_tool else "person"
        if change.operation == "block":
            return "driver" if reason and reason.code in DRIVER_CODES else "guard"
        lifted = change.operation == "resume" and self.goal is not None and self.goal.held is not None
        return "guard" if lifted or (change.operation == "pause" and at_gate) else "person"

    def changed(self, change: GoalChanged, by: Author, total: int, wait: str) -> None:
        """`wait` is the code that a guard's pause would have had."""
        view, was, operation = change.goal, self.goal, change.operation
        if view is None:
            self.goal = None
        else:
            code = fit(view.blocked_reason.code, CODE) if view.blocked_reason else None
            if was is None or was.id != fit(view.id):
                first = 0 if self.acts else None
                was = self.goal = Goal(
                    id=fit(view.id), revision=0, phase="active", armed=False, rounds=0, person_round=first
                )
                self.update(base_tokens=total, by_model=by == "model")
            if operation == "resume" and by != "driver":
                ended = was.held or was.code
                self.update(resumed=Resumed(by=by, revision=view.revision, round=change.rounds_started, code=ended))
            if operation != "edit":
                stopped = by == "guard" and view.phase in ("paused", "blocked")
                self.update(armed=view.phase == "active", held=(code or wait) if stopped else None)
            self.update(revision=view.revision, phase=view.phase, rounds=change.rounds_started, code=code)
        if by == "person":
            self.person_acted()

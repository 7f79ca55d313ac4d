"""The simulated connector's part in a session: the three gates, pushed decisions, and acting alone."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING

from goalguard.demo.fleet.goal import Goal
from goalguard.demo.fleet.meter import Meter
from goalguard_schemas.decisions import Allowance, Bounds, Decision
from goalguard_schemas.reports import Outcome

if TYPE_CHECKING:
    from goalguard.demo.fleet.session import Session

PERSON_WAITS_S = 0.75
HOUR_MS = 3_600_000
MAX_ATTENDED_CALLS = 1000
FIRST_ALLOWANCE = Allowance(
    bounds=Bounds(),
    fresh=Bounds(),
    offline_rounds=10,
    attended_calls=10,
    defer_jobs=True,
    defer_children=True,
    defer_ms=30 * 60_000,
    quiescence=True,
)


class Connector:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.meter = Meter(self)
        self.waived: set[str] = set()
        self._deferred_at = 0
        self._attended: deque[int] = deque(maxlen=MAX_ATTENDED_CALLS)

    @property
    def allowance(self) -> Allowance:
        if self.meter.allowance:
            return self.meter.allowance
        last = self.session.instance.last_allowance or FIRST_ALLOWANCE
        return replace(last, goal=None, share=None if last.share is None else 0)

    async def keep_beating(self) -> None:
        while True:
            await asyncio.sleep(self.session.habits.heartbeat_s)
            self.lift_own_deferral()
            goal = self.session.goal
            if self.session.busy or self.meter.unanswered or (goal and (goal.phase == "active" or goal.held)):
                self.meter.beat()

    async def may_start_round(self, goal: Goal) -> bool:
        revision = goal.revision
        decision = await self.meter.ask("round")
        if goal.revision != revision:
            return False
        return decision.action == "allow" if decision else self.meter.alone and self._decide_round_alone(goal)

    async def may_call(self, *, attended: bool) -> bool:
        while not self._covers_call():
            if self.meter.alone:
                return self._draw_attended_call() if attended else self._refuse_alone()
            decision = await self.meter.ask("call", PERSON_WAITS_S if attended else math.inf)
            if (decision.action == "block") if decision else not self.meter.alone:
                return attended and self._draw_attended_call()
        return True

    async def may_complete(self) -> bool:
        if decision := await self.meter.ask("completion"):
            return decision.action == "allow"
        self.meter.unread = tuple(run for run in self.meter.runs.values() if run.state != "acknowledged")
        return self.meter.alone and not (self.allowance.quiescence and self.meter.unread)

    def obey(self, decision: Decision) -> None:
        session, goal = self.session, self.session.goal
        if self.meter.outcome and self.meter.outcome.decision == decision.id:
            return
        if not goal or (goal.id, goal.revision) != (decision.goal, decision.revision):
            self.meter.outcome = Outcome(decision=decision.id, error="stale")
            self.meter.report()
            return
        self.meter.outcome = Outcome(decision=decision.id)
        stopped = goal.phase == "blocked" or (goal.phase == "paused" and goal.revision != goal.taken_over_at)
        match decision.action, decision.code:
            case "resume", "operator-resume" if stopped:
                session.change("active", "operator")
            case "resume", "restarted" if stopped:
                session.change("active", "guard", armed=False)
            case "resume", "defer-deadline" if goal.phase == "active":
                session.notify()
                self.meter.report()
            case "resume", _ if goal.held:
                session.change("active", "guard")
            case "block" | "pause", code if goal.phase == "active" or goal.held:
                self._deferred_at = self.meter.clock
                session.change("blocked" if decision.action == "block" else "paused", "guard", code)
            case _:
                self.meter.outcome = Outcome(decision=decision.id, error="not-held")
                self.meter.report()

    def lift_own_deferral(self) -> None:
        goal, longest = self.session.goal, self.allowance.defer_ms
        if not goal or goal.held not in ("jobs-pending", "subagents-pending") or not self.meter.alone:
            return
        if longest is not None and self.meter.clock - self._deferred_at >= longest:
            self.waived = set(self.session.jobs)
        if self.waived.issuperset(self.session.jobs):
            self.session.change("active", "guard")

    def _bounds(self) -> Bounds:
        goal, allowance = self.session.goal, self.allowance
        if not goal or goal.phase == "complete" or (goal.phase == "paused" and not goal.held):
            return Bounds()
        if goal.id == allowance.goal:
            return allowance.bounds
        mark, ceiling = (n and n + goal.base_tokens for n in (allowance.fresh.mark, allowance.fresh.ceiling))
        return Bounds(last_round=allowance.fresh.last_round, mark=mark, ceiling=ceiling)

    def _covers_call(self) -> bool:
        meter, allowance, ceiling = self.meter, self.allowance, self._bounds().ceiling
        if not (meter.allowance or meter.alone) or (ceiling is not None and meter.total >= ceiling):
            return False
        needed = meter.total + (meter.in_flight + 1) * max(meter.last_call, 1)
        return allowance.share is None or (needed <= allowance.share and meter.clock < allowance.share_until)

    def _decide_round_alone(self, goal: Goal) -> bool:
        bounds, allowance, meter = self._bounds(), self.allowance, self.meter
        if (
            meter.rounds_alone >= allowance.offline_rounds
            or (bounds.last_round is not None and goal.rounds >= bounds.last_round)
            or (bounds.mark is not None and meter.total >= bounds.mark)
            or not self._covers_call()
        ):
            return self._refuse_alone()
        if allowance.defer_jobs and not self.waived.issuperset(self.session.jobs):
            self._deferred_at = meter.clock
            self.session.change("paused", "guard", "jobs-pending")
            return False
        meter.rounds_alone += 1
        return True

    def _refuse_alone(self) -> bool:
        if self.session.goal and self.session.goal.driven:
            self.session.change("paused", "guard", "out-of-contact")
        return False

    def _draw_attended_call(self) -> bool:
        now = self.meter.clock
        if sum(now - then < HOUR_MS for then in self._attended) >= self.allowance.attended_calls:
            return False
        self._attended.append(now)
        return True

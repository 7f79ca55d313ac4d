"""The simulated connector's part in a session: the three gates, and applying decisions.

What it decides by itself comes from `goalguard.client`. The rest is a sketch of the plugin's `gates.mjs`.
"""

from __future__ import annotations

import asyncio
import math
from typing import TYPE_CHECKING

from goalguard.client.offline import Call, CallVerdict, obstacle
from goalguard.demo.fleet.goal import Goal
from goalguard.demo.fleet.meter import Meter
from goalguard.ledger.windows import HOUR
from goalguard_schemas.decisions import Decision
from goalguard_schemas.reports import Outcome

if TYPE_CHECKING:
    from goalguard.demo.fleet.session import Session

PERSON_WAITS_S = 0.75
POLL_S = 0.25  # how often a call that waits looks again


class Connector:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.meter = Meter(self)
        self.keeper = self.meter.keeper
        self.waived: set[str] = set()

    async def keep_beating(self) -> None:
        while True:
            await asyncio.sleep(self.session.habits.heartbeat_s)
            self.end_wait_alone()
            goal = self.session.goal
            if self.session.busy or self.meter.unanswered or (goal and (goal.phase == "active" or goal.held)):
                self.meter.beat_if_due()

    async def may_start_round(self, goal: Goal) -> bool:
        revision = goal.revision
        decision = await self.meter.ask("round")
        if goal.revision != revision:
            return False
        if decision or not self.meter.alone:
            return decision is not None and decision.action == "allow"
        code, _ = self.keeper.decide_round_alone(self.meter.clock, self.meter.in_flight)
        if code == "ok":
            self.keeper.rounds_alone += 1
        else:
            self.session.change("paused", "guard", code)
        return code == "ok"

    async def may_call(self, *, attended: bool, root: bool = True) -> bool:
        call, instance = Call(clock=0, root=root, attended=attended), self.session.instance
        while (verdict := self._judge(call)) in ("ask", "wait"):
            if verdict == "wait":
                await asyncio.sleep(POLL_S)
                continue
            decision = await self.meter.ask("call", PERSON_WAITS_S if attended and not call.impatient else math.inf)
            call.decision = decision.action if decision else None
            # Under a budget a person waits for a guard that may still be there.
            call.impatient = attended and not (self.keeper.briefing.reserves and instance.link.connected)
            if not (decision or self.meter.alone or attended):
                return False  # the gate made way for a person
        if verdict == "attended":
            if self.keeper.briefing.reserves and not call.impatient:
                decision = await self.meter.ask("answer")
                if decision and decision.action == "deny":
                    return False
            instance.attended_at.append(instance.fleet.now_ms())
        goal = self.session.goal
        if verdict == "refuse" and call.decision != "block" and goal and goal.driven:
            self.session.change("paused", "guard", "out-of-contact")
        return verdict != "refuse"

    async def may_complete(self) -> bool:
        if decision := await self.meter.ask("completion"):
            return decision.action == "allow"
        self.meter.unread = tuple(run for run in self.meter.runs.values() if run.state != "acknowledged")
        return self.meter.alone and not (self.keeper.allowance.quiescence and self.meter.unread)

    def obey(self, decision: Decision) -> None:
        session, goal, meter = self.session, self.session.goal, self.meter
        if meter.outcome and meter.outcome.decision == decision.id:
            return
        meter.outcome = Outcome(decision=decision.id, error=obstacle(decision, goal.level() if goal else None))
        if goal is None or meter.outcome.error:
            meter.report()
        elif decision.action != "resume":
            session.change("blocked" if decision.action == "block" else "paused", "guard", decision.code)
        elif goal.phase == "active":  # the harness waits for children, and the agent is woken to check on them
            session.notify()
            meter.report()
        else:
            by_operator = decision.code == "operator-resume"
            session.change("active", "operator" if by_operator else "guard", armed=decision.code != "restarted")

    def end_wait_alone(self) -> None:
        if self.meter.alone and self.keeper.end_of_wait(self.meter.clock):
            self.session.change("active", "guard")

    def _judge(self, call: Call) -> CallVerdict:
        meter, keeper, instance = self.meter, self.keeper, self.session.instance
        call.clock, call.in_flight, call.alone = meter.clock, meter.in_flight, meter.alone
        if call.attended:
            an_hour_ago = instance.fleet.now_ms() - HOUR
            call.attended_left = keeper.allowance.attended_calls - sum(at > an_hour_ago for at in instance.attended_at)
        return keeper.decide_call(call)

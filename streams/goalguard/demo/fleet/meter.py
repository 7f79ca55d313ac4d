"""One attachment of the simulated connector to a session: its reports, its open gates and its contact."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from goalguard.demo.fleet.truth import Hold, add_usage
from goalguard_schemas.amounts import Buckets
from goalguard_schemas.decisions import Allowance, Answer, Decision
from goalguard_schemas.reports import MAX_RUNS, Gate, GateKind, Outcome, Report, Round, Run

if TYPE_CHECKING:
    from goalguard.demo.fleet.connector import Connector


@dataclass(frozen=True, slots=True)
class OpenGate:
    gate: Gate
    ended: asyncio.Future[Decision | None]


class Meter:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._session = connector.session
        self._instance = connector.session.instance
        self._loop = asyncio.get_running_loop()
        self._minted = self._loop.time()
        self.id = self._session.new_id()
        self.seq = 0
        self.usage: dict[str, Buckets] = {}
        self.total = self.last_call = self.in_flight = self.acts = 0
        self.round: Round | None = None
        self.runs: dict[str, Run] = {}
        self.outcome: Outcome | None = None
        self.gates: dict[int, OpenGate] = {}
        self.allowance: Allowance | None = None
        self.unread: tuple[Run, ...] = ()  # what the guard last said holds up completion
        self.control = -1
        self.in_contact = True
        self._applied = (0, -1)
        self._idle_seq = 0
        self._acknowledged_at: dict[str, int] = {}
        self._silence: asyncio.TimerHandle | None = None

    @property
    def clock(self) -> int:
        return round((self._loop.time() - self._minted) * 1000)

    def charge(self, model: str, call: Buckets) -> None:
        add_usage(self.usage, model, call)
        self.last_call = sum(call)
        self.total += self.last_call

    def acknowledge(self, run: Run) -> None:
        self.runs[run.id] = run.model_copy(update={"state": "acknowledged"})
        self._acknowledged_at[run.id] = self.seq + 1

    def report(
        self, gate: Gate | None = None, *, heartbeat: bool = False, summary: bool = False, ended: bool = False
    ) -> None:
        session = self._session
        self.seq += 1
        busy = not ended and (session.busy or bool(self.gates))
        if not busy:
            self._idle_seq = self.seq
            if self.allowance and self.allowance.share:
                self.allowance.share = 0
        report = Report(
            session=session.id,
            created_at=session.created_at,
            meter=self.id,
            seq=self.seq,
            clock=self.clock,
            gate=gate,
            heartbeat=heartbeat,
            goal=session.goal and session.goal.level(),
            round=self.round if summary or (gate and gate.kind == "round") else None,
            usage=self.usage,
            last_call=self.last_call,
            in_flight=self.in_flight,
            busy=busy,
            waits_for_children=session.waits_for_children,
            jobs=tuple(session.jobs),
            children=tuple(session.children),
            waived=tuple(work for work in (*session.jobs, *session.children) if work in self._connector.waived),
            runs=tuple(sorted(self.runs.values(), key=lambda run: run.state != "acknowledged")[:MAX_RUNS]),
            acts=self.acts,
            outcome=self.outcome,
            ended=ended,
        )
        self._instance.link.post(report, keep=not heartbeat or self.seq == 1)
        if (gate or heartbeat) and self.in_contact and not self._silence:
            self._silence = self._loop.call_later(session.habits.contact_s, self._lose_contact)

    def beat(self) -> None:
        for waiting in self.gates.values():
            self.report(waiting.gate, heartbeat=True)
        if not self.gates:
            self.report(heartbeat=True)

    async def ask(self, kind: GateKind, patience_s: float | None = None) -> Decision | None:
        """The guard's decision; None if the guard is silent, patience runs out or the hold is given up."""
        gate = Gate(id=self.seq + 1, kind=kind)
        waiting = self.gates[gate.id] = OpenGate(gate, self._loop.create_future())
        opened, decision = self._loop.time(), None
        self.report(gate)
        try:
            await asyncio.wait([waiting.ended], timeout=patience_s)
            decision = waiting.ended.result() if waiting.ended.done() else None
            return decision
        finally:
            self.gates.pop(gate.id, None)
            action = decision.action if decision else None
            self._session.truth.holds.append(Hold(self.id, gate.id, kind, action, opened, self._loop.time() - opened))

    def give_up_gates(self) -> None:
        while self.gates:
            self.gates.popitem()[1].ended.set_result(None)

    def hear(self, answer: Answer) -> None:
        self.stop_listening()
        self.in_contact = True
        if (answer.seq, answer.serial) <= self._applied:
            return
        self._applied = answer.seq, answer.serial
        self.control = max(self.control, answer.control)
        self.allowance = self._instance.last_allowance = answer.allowance
        if answer.seq < self._idle_seq and answer.allowance.share:
            answer.allowance.share = 0
        if answer.standing:
            self.unread = answer.standing.runs
        for run in [run for run, seq in self._acknowledged_at.items() if seq <= answer.seq]:
            del self.runs[run], self._acknowledged_at[run]
        if not (decision := answer.decision):
            return
        if answer.gate is None:
            self._connector.obey(decision)
        elif (waiting := self.gates.get(answer.gate)) and (waiting.gate.kind, decision.action) != ("call", "pause"):
            self.gates.pop(answer.gate).ended.set_result(decision)

    def stop_listening(self) -> None:
        if self._silence:
            self._silence.cancel()
            self._silence = None

    def _lose_contact(self) -> None:
        self._silence = None
        self.in_contact = False
        self._session.truth.counts["contact lost"] += 1
        self.give_up_gates()

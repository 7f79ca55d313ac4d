"""One attachment of the simulated connector to a session: its reports, its open gates and its contact."""

from __future__ import annotations

import asyncio
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from goalguard.client.offline import AllowanceKeeper
from goalguard.demo.fleet.truth import Hold
from goalguard_schemas.amounts import Buckets, add_usage
from goalguard_schemas.decisions import Answer, Decision
from goalguard_schemas.reports import MAX_RUNS, Gate, GateKind, Outcome, Report, Round, Run
from goalguard_schemas.wire import HEARTBEAT_MS, RECHECK_MS

if TYPE_CHECKING:
    from goalguard.demo.fleet.connector import Connector


@dataclass(slots=True)
class OpenGate:
    gate: Gate
    ended: asyncio.Future[Decision | None]
    holders: int = 0  # calls that wait at the same time share one gate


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
        self.total = self.last_call = self.in_flight = self.acts = self.messages = 0
        self.round: Round | None = None
        self.runs: dict[str, Run] = {}
        self.outcome: Outcome | None = None
        self.gates: dict[GateKind, OpenGate] = {}
        self.keeper = AllowanceKeeper(self._instance.briefing, self._session.counts)
        self.unread: tuple[Run, ...] = ()  # what the guard last said holds up completion
        self.control = -1
        self._asked_seq = 0
        self._asked_at: float | None = None  # of the oldest question that has no answer
        self._answered_seq = 0
        self._answered_at = self._reported_at = self._quiet_until = self._minted
        self._acknowledged_at: dict[str, int] = {}

    @property
    def clock(self) -> int:
        return round((self._loop.time() - self._minted) * 1000)

    @property
    def unanswered(self) -> bool:
        return self._asked_at is not None

    @property
    def alone(self) -> bool:
        return self._contact_left_s <= 0

    @property
    def _contact_left_s(self) -> float:
        now = self._loop.time()
        since = min(time for time in (now, self._asked_at, self._instance.down_since) if time is not None)
        return round(since + self._session.habits.contact_s - now, 3)

    def charge(self, model: str, call: Buckets) -> None:
        add_usage(self.usage, model, call)
        self.last_call = sum(call)
        self.total += self.last_call

    def acknowledge(self, run: Run) -> None:
        self.runs[run.id] = replace(run, state="acknowledged")
        self._acknowledged_at[run.id] = self.seq + 1

    def report(
        self, gate: Gate | None = None, *, heartbeat: bool = False, routine: bool = False, ended: bool = False
    ) -> None:
        session = self._session
        self.seq += 1
        self._reported_at = self._loop.time()
        report = Report(
            session=session.id,
            created_at=session.created_at,
            meter=self.id,
            seq=self.seq,
            clock=self.clock,
            gate=gate,
            heartbeat=heartbeat,
            routine=routine,
            goal=session.goal.level() if session.goal else None,
            round=self.round if gate and gate.kind == "round" else None,
            usage=self.usage,
            last_call=self.last_call,
            in_flight=self.in_flight,
            busy=not ended and (session.busy or bool(self.gates)),
            waits_for_children=session.waits_for_children,
            jobs=tuple(session.jobs),
            children=tuple(session.children),
            waived=tuple(work for work in (*session.jobs, *session.children) if work in self._connector.waived),
            runs=tuple(sorted(self.runs.values(), key=lambda run: run.state != "acknowledged")[:MAX_RUNS]),
            acts=self.acts,
            messages=self.messages,
            outcome=self.outcome,
            ended=ended,
        )
        self.keeper.note(report, self._instance.fleet.now_ms())
        report.used = self.keeper.used
        self._instance.link.post(report, keep=not heartbeat or self.seq == 1)
        if gate or heartbeat:
            self._asked_at, self._asked_seq = self._asked_at or self._loop.time(), self.seq

    def beat_if_due(self) -> None:
        """As `Channel` in the plugin, which gives the reasons."""
        now, contact_s, pulsed_at = self._loop.time(), self._session.habits.contact_s, self._instance.link.pulsed_at
        has_pulse = now - pulsed_at < min(1.5 * HEARTBEAT_MS / 1000, contact_s / 2)
        if not has_pulse and pulsed_at > self._answered_at and not self.unanswered:
            self._asked_at = max(pulsed_at, now - contact_s * 2 / 3)
        unconfirmed = self._answered_seq < self.seq and now - self._reported_at >= RECHECK_MS / 1000
        if not has_pulse or self.unanswered or self.gates or unconfirmed or now >= self._quiet_until:
            self.beat(routine=True)

    def beat(self, *, routine: bool = False) -> None:
        for waiting in self.gates.values():
            self.report(waiting.gate, heartbeat=True)
        if not self.gates:
            self.report(heartbeat=True, routine=routine)

    async def ask(self, kind: GateKind, patience_s: float = math.inf) -> Decision | None:
        """The guard's decision; None if the guard is silent, patience runs out or the gate is given up."""
        opened = self._loop.time()
        if not (waiting := self.gates.get(kind)):
            waiting = self.gates[kind] = OpenGate(Gate(id=self.seq + 1, kind=kind), self._loop.create_future())
            self.report(waiting.gate)
        waiting.holders += 1
        try:
            while not waiting.ended.done():
                if (left := min(self._contact_left_s, round(opened + patience_s - self._loop.time(), 3))) <= 0:
                    return None
                await asyncio.wait([waiting.ended], timeout=left)
            return waiting.ended.result()
        finally:
            waiting.holders -= 1
            if not waiting.holders:
                self._close(waiting, opened)

    def give_up_gates(self) -> None:
        while self.gates:
            self.gates.popitem()[1].ended.set_result(None)

    def open_gate(self, gate: int | None) -> OpenGate | None:
        return next((waiting for waiting in self.gates.values() if waiting.gate.id == gate), None)

    def hear(self, answer: Answer) -> None:
        self._asked_at = self._loop.time() if self.unanswered and answer.seq < self._asked_seq else None
        if not self.keeper.hear(answer):
            return
        self._answered_seq, self._answered_at = answer.seq, self._loop.time()
        self._quiet_until = self._answered_at + answer.quiet_ms / 1000
        self.control = max(self.control, answer.control)
        if answer.status:
            self.unread = answer.status.runs
        for run in [run for run, seq in self._acknowledged_at.items() if seq <= answer.seq]:
            del self.runs[run], self._acknowledged_at[run]
        if not (decision := answer.decision):
            return
        if answer.gate is not None:
            waiting = self.open_gate(answer.gate)
            if not waiting or (waiting.gate.kind, decision.action) == ("call", "pause"):
                return
            self.gates.pop(waiting.gate.kind).ended.set_result(decision)
        if decision.goal and decision.action in ("pause", "resume", "block"):
            self._connector.obey(decision)

    def _close(self, waiting: OpenGate, opened: float) -> None:
        gate, decision = waiting.gate, waiting.ended.result() if waiting.ended.done() else None
        if self.gates.get(gate.kind) is waiting:
            del self.gates[gate.kind]
        action = decision.action if decision else None
        self._session.truth.holds.append(Hold(self.id, gate.id, gate.kind, action, opened, self._loop.time() - opened))

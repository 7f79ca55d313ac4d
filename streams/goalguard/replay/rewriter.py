"""Stands in for a session's connector in a what-if.

The past did not obey the policy being tried, so its reports cannot be shown to the guard as they are. This shows
them as a connector that obeyed would have: without the marks of the guard that really ran, held where the new one
says to wait, and with no spend from a goal that it has stopped.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from goalguard.client.offline import AllowanceKeeper, Call
from goalguard.guard.metering import MAX_METERS
from goalguard.ledger.prices import cost, rates_for
from goalguard_schemas.amounts import NOTHING, Amount, Buckets
from goalguard_schemas.briefing import Tariff
from goalguard_schemas.events import Reported
from goalguard_schemas.policy import Policy
from goalguard_schemas.reports import ESTIMATED, Gate, GateKind, Goal, Report, Round

_UNUSED = (0, 0, 0, 0)


@dataclass(slots=True)
class Reading:
    """One meter as it really stood."""

    seq: int = 0
    gate: int = 0
    usage: dict[str, Buckets] = field(default_factory=dict)
    withheld: dict[str, Buckets] = field(default_factory=dict)


@dataclass(slots=True)
class WhatIfGoal:
    """How the what-if has parted from the real goal."""

    goal: Goal  # as it really stood
    held: str | None = None  # the code of the wait that it would be in
    changes: int = 0  # pauses and resumes, each of which raises the revision
    gated: int = -1  # rounds started at the last round gate
    early: bool = False  # the round under way began during a wait
    waited: int = 0  # rounds left out
    rounds: int = 0  # as shown
    person: tuple[int | None, int | None] = (None, None)  # the real round of a person's last act, and as shown
    spent: Amount | None = None  # set once it is stopped
    acts: int = 0  # by a person, when it was last unfinished

    def ended(self, report: Report) -> bool:
        """Whether the spend in `report` follows from a goal that was stopped, as its closing words do."""
        return self.spent is not None and (self.goal.phase != "complete" or report.acts == self.acts)


@dataclass(slots=True)
class ReportRewriter:
    keeper: AllowanceKeeper  # follows the reports as shown
    readings: dict[str, Reading] = field(default_factory=dict)
    course: WhatIfGoal | None = None
    last: Reported | None = None  # as shown
    withheld: Amount = NOTHING
    seq: int = 0
    call: int = 0  # the last call gate
    request_stopped: bool = False  # work with no goal was stopped, and no person has asked for more since

    def reading(self, report: Report) -> Reading:
        if (found := self.readings.get(report.meter)) is None:
            if len(self.readings) >= MAX_METERS:
                del self.readings[next(iter(self.readings))]
            found = self.readings[report.meter] = Reading()
        return found

    def withhold(self, event: Reported, reading: Reading, policy: Policy) -> Amount:
        """Takes what is new in the report out of all that the guard will be shown, and prices it."""
        amount = NOTHING
        for model, now in event.report.usage.items():
            if any(more := _less(now, reading.usage.get(model, _UNUSED))):
                a, b, c, d = reading.withheld.get(model, _UNUSED)
                reading.withheld[model] = a + more[0], b + more[1], c + more[2], d + more[3]
                amount += Amount(sum(more), cost(more, rates_for(model, policy, event.rates.get(model))[0]))
        self.withheld += amount
        return amount

    def must_ask(self, report: Report) -> bool:
        """Whether the model call that `report` ends could not have started on the allowance alone."""
        if self.last is None or self.last.report.meter != report.meter:
            return False
        return self.keeper.decide_call(Call(clock=report.clock)) != "go"

    def starts_round(self, report: Report) -> bool:
        goal, course = report.goal, self.course
        return (
            goal is not None and course is not None and goal.id == course.goal.id and goal.rounds > course.goal.rounds
        )

    def resumes_goal(self, report: Report) -> bool:
        """Whether someone other than the model or the guard has resumed the goal since the last report."""
        resumed = report.goal.resumed if report.goal else None
        if resumed is None or resumed.by not in ("person", "operator"):
            return False
        return self.course is None or resumed != self.course.goal.resumed

    def skips_ahead(self, report: Report) -> bool:
        """Whether more than one round or call lies between the last report and this. An outbox keeps only some."""
        rounds = self.course.goal.rounds if self.course else 0
        tokens = sum(map(sum, report.usage.values())) - sum(map(sum, self.reading(report).usage.values()))
        return tokens > report.last_call or (report.goal is not None and report.goal.rounds > rounds + 1)

    def limit_reached(self, gate: GateKind) -> str | None:
        """Returns the key of the limit at which a connector with no contact would stop, as of the last report."""
        assert self.last is not None
        clock = self.last.report.clock
        lack = (
            self.keeper.decide_round_alone(clock).lack if gate == "round" else self.keeper.call_lack(Call(clock=clock))
        )
        return lack.key if lack and lack.cause == "limit" else None

    def sent(self, event: Reported) -> None:
        """Takes note of a report that the guard is being shown."""
        keeper = self.keeper
        if self.last and self.last.report.meter != event.report.meter:  # the harness restarted
            keeper = self.keeper = AllowanceKeeper(keeper.briefing, keeper.counts)
        if self.last is None or self.last.rates != event.rates:
            for model, rates in event.rates.items():
                keeper.briefing.listed[model.removesuffix(ESTIMATED)] = (Tariff(0, 0, rates),)
        keeper.note(event.report, event.at)
        self.last = event

    def show(self, event: Reported, reading: Reading, seen: str) -> Reported:
        """Rewrites `event` in place. `seen` holds the fingerprints of the rounds that the guard remembers."""
        report, course = event.report, self.course
        self.seq += 1
        changes: dict[str, Any] = {"seq": self.seq, "heartbeat": False, "in_flight": 0, "outcome": None}
        changes |= {"used": {}, "refused": False}  # those were of the policy that really ran
        changes["failure"] = None  # what a retry would have brought cannot be known
        if course and course.ended(report):
            changes |= {"repeated_steps": 0, "child_repeated_steps": 0}
        if reading.withheld:
            changes["usage"] = {m: _less(now, reading.withheld.get(m, _UNUSED)) for m, now in report.usage.items()}
        gate = report.gate if report.gate and report.gate.id > reading.gate else None
        reading.gate = gate.id if gate else reading.gate
        if course and report.goal and report.goal.id == course.goal.id:
            ended = report.round
            if report.goal.rounds > course.gated and (ended or (gate and gate.kind == "round")):
                if ended and course.early and _nothing_new(ended, seen):
                    course.waited, ended = course.waited + 1, None
                    gate = None if course.held else gate
                course.gated, course.early = report.goal.rounds, course.held is not None
                course.rounds = max(course.rounds, report.goal.rounds - course.waited)
            else:
                ended = None
            gate = None if course.ended(report) else gate
            changes["round"], changes["goal"] = ended, self._goal(course, reading)
        changes["gate"] = Gate(id=self.seq, kind=gate.kind) if gate else None
        self.call = self.seq if gate and gate.kind == "call" else self.call
        for name, value in changes.items():
            setattr(report, name, value)
        return event

    def again(self, at: int, *, gate: GateKind | None = None) -> Reported:
        """The last report once more, with the goal as it now stands: after a decision, or to ask at a gate."""
        assert self.last is not None
        last, course = self.last, self.course
        self.seq += 1
        self.call = self.seq if gate == "call" else self.call
        goal = self._goal(course, self.reading(last.report)) if course else None
        changes: dict[str, Any] = {
            "seq": self.seq,
            "clock": last.report.clock + max(at - last.at, 0),
            "gate": Gate(id=self.seq, kind=gate) if gate else None,
            "round": None,
            "goal": goal,
            "busy": gate is not None or (goal is not None and goal.phase == "active" and last.report.busy),
        }
        at = max(at, last.at)
        return last.model_copy(update={"received": at, "at": at, "report": replace(last.report, **changes)})

    def _goal(self, course: WhatIfGoal, reading: Reading) -> Goal | None:
        goal = course.goal
        if course.spent is not None:
            return None
        if not course.early:
            course.rounds = max(course.rounds, goal.rounds - course.waited)
        if not (course.changes or goal.held or goal.resumed or reading.withheld):
            return goal
        if goal.person_round != course.person[0]:
            course.person = goal.person_round, min(goal.person_round or 0, course.rounds)
        changes: dict[str, Any] = {
            "revision": goal.revision + course.changes,
            "rounds": course.rounds,
            "person_round": course.person[1],
            "base_tokens": max(goal.base_tokens - sum(map(sum, reading.withheld.values())), 0),
            "resumed": None,
        }
        if course.held:
            changes |= {"phase": "paused", "armed": False, "code": None, "held": course.held}
        elif goal.held:
            changes |= {"phase": "active", "armed": False, "code": None, "held": None}
        return replace(goal, **changes)


def _nothing_new(ended: Round, seen: str) -> bool:
    """Such a round only passed the time. Any other did work that would have been done after the wait."""
    return not ended.calls or (bool(ended.fingerprints) and all(mark in seen for mark in ended.fingerprints))


def _less(now: Buckets, was: Buckets) -> Buckets:
    return max(now[0] - was[0], 0), max(now[1] - was[1], 0), max(now[2] - was[2], 0), max(now[3] - was[3], 0)

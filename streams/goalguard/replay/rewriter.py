"""Rewrites a session's real reports into those that it would have sent under the policy being tried.

Theory of operation
===================

The guard judges a goal by its reports, and expects its decisions to show in the next ones. The past obeyed another
policy, so its reports cannot be shown as they are: the guard would block a goal, see it work on, and block it again.
So `WhatIf` keeps a `ReportRewriter` for each session, which plays a connector that obeys the new guard.

There are two versions of each session, the *real* one that was recorded and the one that is *shown* to the guard.
`RealMeter` remembers the real token totals, and `WhatIfGoal` how the shown goal differs from the real one. `show`
changes a report in four ways:

1. It removes what the real guard caused: its waits and blocks, the outcomes of its decisions, and the counts against
   its limits. Reports and gates get new numbers, since `again` adds reports that were never sent.
2. It applies the new guard's waits. The goal is shown as paused, and each pause and resume raises its revision, as the
   harness would. Otherwise the guard would say the same thing again.
3. It leaves out rounds that only passed the time. The real goal went on with rounds during such a wait. One that did
   nothing new would never have run, so it counts towards no limit. One that did real work would have run after the
   wait, so it still counts. The tokens of both are charged.
4. It withholds spend after a stop. Once the new guard blocks a goal, the goal is shown as gone, and its later tokens
   are taken out of every total. They are what the policy would have saved, and no budget is charged for them.

A connector also decides by itself, from its allowance, whether a call must ask first. The real reports have gates only
where the real allowance ran out. So the rewriter runs the connector's own `AllowanceKeeper` on the shown reports, and
`again` makes the report of a gate wherever the new allowance would have run out.

These always hold:

* The shown totals and rounds never go down, since the guard takes a lower figure for a late report.
* Shown spend plus withheld spend is the real spend.
* A stop is final. Nobody can know whether a person would have resumed the goal.

For example, the real goal had no wait for jobs, and the policy being tried has one and a limit of $2:

    real                               shown                              the new guard
    round 1 ends, build running        the same                           pause jobs-pending
                                       paused, revision 2 (`again`)
    round 2 ends with no tool call     still paused, still round 1
    build ends                         the same, paused                   resume work-settled
    round 3 ends at $2.10              round 2 ends, revision 3           block cost-budget
    round 4 ends at $3.00              no goal, $2.10                     nothing; $0.90 is withheld
"""

from dataclasses import dataclass, field, replace
from typing import Any

from goalguard.client.offline import AllowanceKeeper, Call
from goalguard.guard.metering import MAX_METERS
from goalguard.ledger.prices import cost, rates_for
from goalguard_schemas.amounts import NO_TOKENS, NOTHING, Amount, Buckets, add_usage, less
from goalguard_schemas.briefing import Tariff
from goalguard_schemas.events import Reported
from goalguard_schemas.marks import unmarked
from goalguard_schemas.policy import Policy
from goalguard_schemas.reports import Gate, GateKind, Goal, Report, Round


@dataclass(slots=True)
class RealMeter:
    """The latest real figures of one meter, which is one attachment of the connector to the session."""

    seq: int = 0
    gate: int = 0  # the id of the last real gate, since reports repeat a gate for as long as it is open
    usage: dict[str, Buckets] = field(default_factory=dict)
    withheld: dict[str, Buckets] = field(default_factory=dict)  # the part of `usage` that followed a stop


@dataclass(slots=True)
class WhatIfGoal:
    """How the shown goal differs from the real one."""

    goal: Goal  # the real one, as last reported
    wait: str | None = None  # the code of the wait that it would be in
    changes: int = 0  # pauses and resumes, each of which raises the revision
    gated: int = -1  # rounds started at the last round gate
    early: bool = False  # the round under way began during a wait
    waited: int = 0  # rounds left out
    rounds: int = 0  # as shown
    person: tuple[int | None, int | None] = (None, None)  # the real round of a person's last act, and as shown
    spent: Amount | None = None  # set once the new guard has blocked it, and then raised by what is withheld
    acts: int = 0  # by a person, when it was last unfinished

    def ended(self, report: Report) -> bool:
        """Whether the spend in `report` follows from a goal that was stopped, as its closing words do."""
        return self.spent is not None and (self.goal.phase != "complete" or report.acts == self.acts)


@dataclass(slots=True)
class ReportRewriter:
    keeper: AllowanceKeeper  # follows the reports as shown
    meters: dict[str, RealMeter] = field(default_factory=dict)
    what_if: WhatIfGoal | None = None
    last: Reported | None = None  # as shown
    withheld: Amount = NOTHING
    seq: int = 0
    call: int = 0  # the last call gate
    request_stopped: bool = False  # work with no goal was stopped, and no person has asked for more since

    def real_meter(self, report: Report) -> RealMeter:
        if (found := self.meters.get(report.meter)) is None:
            if len(self.meters) >= MAX_METERS:
                del self.meters[next(iter(self.meters))]
            found = self.meters[report.meter] = RealMeter()
        return found

    def withhold(self, event: Reported, meter: RealMeter, policy: Policy) -> Amount:
        """Takes what is new in the report out of all that the guard will be shown, and prices it."""
        amount = NOTHING
        for model, now in event.report.usage.items():
            if any(more := less(now, meter.usage.get(model, NO_TOKENS))):
                add_usage(meter.withheld, model, more)
                amount += Amount(sum(more), cost(more, rates_for(model, policy, event.rates.get(model))[0]))
        self.withheld += amount
        return amount

    def must_ask(self, report: Report) -> bool:
        """Whether the model call that `report` ends could not have started on the allowance alone."""
        if self.last is None or self.last.report.meter != report.meter:
            return False
        return self.keeper.decide_call(Call(clock=report.clock)) != "go"

    def starts_round(self, report: Report) -> bool:
        goal, what_if = report.goal, self.what_if
        return (
            goal is not None
            and what_if is not None
            and goal.id == what_if.goal.id
            and goal.rounds > what_if.goal.rounds
        )

    def resumes_goal(self, report: Report) -> bool:
        """Whether someone other than the model or the guard has resumed the goal since the last report."""
        resumed = report.goal.resumed if report.goal else None
        if resumed is None or resumed.by not in ("person", "operator"):
            return False
        return self.what_if is None or resumed != self.what_if.goal.resumed

    def skips_ahead(self, report: Report) -> bool:
        """Whether more than one round or call lies between the last report and this. An outbox keeps only some."""
        rounds = self.what_if.goal.rounds if self.what_if else 0
        tokens = sum(map(sum, report.usage.values())) - sum(map(sum, self.real_meter(report).usage.values()))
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
                keeper.briefing.listed[unmarked(model)] = (Tariff(0, 0, rates),)
        keeper.note(event.report, event.at)
        self.last = event

    def show(self, event: Reported, meter: RealMeter, seen: str) -> Reported:
        """Rewrites `event` in place. `seen` holds the fingerprints of the rounds that the guard remembers."""
        report, what_if = event.report, self.what_if
        self.seq += 1
        changes: dict[str, Any] = {"seq": self.seq, "heartbeat": False, "in_flight": 0, "outcome": None}
        changes |= {"used": {}, "refused": False}  # those were of the policy that really ran
        changes["failure"] = None  # what a retry would have brought cannot be known
        if what_if and what_if.ended(report):
            changes |= {"repeated_steps": 0, "child_repeated_steps": 0}
        if meter.withheld:
            changes["usage"] = {m: less(now, meter.withheld.get(m, NO_TOKENS)) for m, now in report.usage.items()}
        # An answer gate followed a refusal by the policy that really ran.
        gate = report.gate if report.gate and report.gate.id > meter.gate and report.gate.kind != "answer" else None
        meter.gate = gate.id if gate else meter.gate
        if what_if and report.goal and report.goal.id == what_if.goal.id:
            ended = report.round
            # Only the first report of a round's end counts. A real wait makes the same gate come again later.
            if report.goal.rounds > what_if.gated and (ended or (gate and gate.kind == "round")):
                if ended and what_if.early and _nothing_new(ended, seen):
                    what_if.waited, ended = what_if.waited + 1, None
                    gate = None if what_if.wait else gate
                what_if.gated, what_if.early = report.goal.rounds, what_if.wait is not None
                what_if.rounds = max(what_if.rounds, report.goal.rounds - what_if.waited)
            else:
                ended = None
            gate = None if what_if.ended(report) else gate
            changes["round"], changes["goal"] = ended, self._goal(what_if, meter)
        changes["gate"] = Gate(id=self.seq, kind=gate.kind) if gate else None
        self.call = self.seq if gate and gate.kind == "call" else self.call
        for name, value in changes.items():
            setattr(report, name, value)
        return event

    def again(self, at: int, *, gate: GateKind | None = None) -> Reported:
        """The last report once more, with the goal's current state: after a decision, or to ask at a gate."""
        assert self.last is not None
        last, what_if = self.last, self.what_if
        self.seq += 1
        self.call = self.seq if gate == "call" else self.call
        goal = self._goal(what_if, self.real_meter(last.report)) if what_if else None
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

    def _goal(self, what_if: WhatIfGoal, meter: RealMeter) -> Goal | None:
        """Returns the goal as the guard is to see it."""
        goal = what_if.goal
        if what_if.spent is not None:
            return None
        if not what_if.early:
            what_if.rounds = max(what_if.rounds, goal.rounds - what_if.waited)
        if not (what_if.changes or goal.held or goal.resumed or meter.withheld):
            return goal
        if goal.person_round != what_if.person[0]:
            what_if.person = goal.person_round, min(goal.person_round or 0, what_if.rounds)
        changes: dict[str, Any] = {
            "revision": goal.revision + what_if.changes,
            "rounds": what_if.rounds,
            "person_round": what_if.person[1],
            "base_tokens": max(goal.base_tokens - sum(map(sum, meter.withheld.values())), 0),
            "resumed": None,
        }
        if what_if.wait:
            changes |= {"phase": "paused", "armed": False, "code": None, "held": what_if.wait}
        elif goal.held:  # the real guard had stopped it, and the new one has not
            changes |= {"phase": "active", "armed": False, "code": None, "held": None}
        return replace(goal, **changes)


def _nothing_new(ended: Round, seen: str) -> bool:
    """Such a round only passed the time. Any other did work that would have been done after the wait."""
    return not ended.calls or (bool(ended.fingerprints) and all(mark in seen for mark in ended.fingerprints))

"""Tries a policy on the past, through the same guard and ledger that run live.

Each recorded report goes through four stages. If the policy would have stopped the work that it tells of at a gate,
that gate is opened first. Spend that follows a stop is withheld. The report is then shown to the guard, rewritten as a
connector that obeyed would have sent it (`rewriter`). Last, the guard's answers are obeyed, which may stop the goal.
"""

from collections import deque
from collections.abc import Callable, Iterable

from goalguard.client.offline import AllowanceKeeper
from goalguard.control import Control, History
from goalguard.guard import activity
from goalguard.guard.briefing import briefing
from goalguard.guard.state import Session
from goalguard.ledger.state import Pool
from goalguard.replay.review import Review
from goalguard.replay.rewriter import RealMeter, ReportRewriter, WhatIfGoal
from goalguard.replay.source import Progress, Source
from goalguard.replay.spill_dict import SpillDict
from goalguard.replay.story import Story
from goalguard.simulation import Produced, Simulation
from goalguard_schemas.amounts import NOTHING
from goalguard_schemas.base import PROBE
from goalguard_schemas.decisions import Answer, Decision
from goalguard_schemas.events import Reported
from goalguard_schemas.policy import Policy
from goalguard_schemas.reports import GateKind, Goal
from goalguard_schemas.wire import CONTACT_MS

CAVEAT = (
    "A what-if cannot know what an agent or a person would have done next. It ends a goal at its first block, "
    "though someone might have resumed it, and it cannot see past the point where a goal really stopped."
)


class WhatIf:
    """Only reports are used. Ticks and leases are made anew, and halts, grants and orders are left out."""

    def __init__(self, policy: Policy, review: Review, watch: Callable[[Session], None] | None = None) -> None:
        self._policy, self._review, self._watch = enforced(policy), review, watch
        self._simulation = Simulation(History(Control(self._policy, policy_version=1)))
        self._sessions: SpillDict[Session] = SpillDict()
        self._pools: SpillDict[Pool] = SpillDict()
        self._simulation.sessions, self._simulation.pools = self._sessions, self._pools  # type: ignore[assignment]
        self._rewriters: SpillDict[ReportRewriter] = SpillDict()
        review.history = self._simulation.history

    def run(self, source: Source, progress: Progress) -> None:
        for at, _, event, _, _ in source.read(["events"], progress):
            if type(event) is Reported and not event.instance.startswith(PROBE):
                self._sessions.tidy(at)
                self._pools.tidy(at)
                self._rewriters.tidy(at)
                if produced := self._simulation.advance(at):
                    self._obey(produced)
                self._report(event.key, event)

    def _report(self, key: str, event: Reported) -> None:
        report, rewriter = event.report, self._rewriters.get(key)
        if rewriter is None:
            terms = self._simulation.history.latest.terms(event.instance, event.labels)
            rewriter = self._rewriters[key] = ReportRewriter(AllowanceKeeper(briefing(terms, event.at, {})))
        meter = rewriter.real_meter(report)
        if report.seq <= meter.seq:
            return
        meter.seq, last, what_if = report.seq, rewriter.last, rewriter.what_if
        superseded = last is not None and report.meter != last.report.meter and event.at < last.at
        waited = event.received - event.at >= CONTACT_MS  # in an outbox, so the guard was not asked at the time
        if last and not superseded:
            if activity.begins_new_work(last.report, report) or rewriter.resumes_goal(report):
                rewriter.request_stopped = False
            elif not (rewriter.request_stopped or (what_if and what_if.ended(report))):
                self._ask_first(rewriter, event, called=report.usage != meter.usage, waited=waited)
        if report.usage != meter.usage:
            self._withhold_if_stopped(rewriter, event, meter, superseded)
        if what_if and what_if.goal.phase != "complete":
            what_if.acts = report.acts
        skips = waited and rewriter.skips_ahead(report)
        meter.usage = report.usage
        if superseded:
            self._simulation.feed(rewriter.show(event, RealMeter(withheld=meter.withheld), ""))
            self._tell_review(key, event, rewriter)
            return
        story = self._show(key, event, rewriter, meter)
        if story and skips:
            story.passed = story.passed or rewriter.limit_reached("round")

    def _ask_first(self, rewriter: ReportRewriter, event: Reported, *, called: bool, waited: bool) -> None:
        """Opens the gate at which this policy would have stopped the work that the report tells of, if there is one."""
        if not waited:
            if called and rewriter.must_ask(event.report):
                self._obey(self._feed(rewriter, rewriter.again(event.received, gate="call")))
            return
        # Out of contact a connector keeps the limits by itself. The guard's word for that is dated when it would have.
        gate: GateKind = "round" if rewriter.starts_round(event.report) else "call"
        if (called or gate == "round") and rewriter.last and rewriter.limit_reached(gate):
            self._obey(self._feed(rewriter, rewriter.again(rewriter.last.at, gate=gate)), at=rewriter.last.at)

    def _withhold_if_stopped(
        self, rewriter: ReportRewriter, event: Reported, meter: RealMeter, superseded: bool
    ) -> None:
        """What was spent after a stop would not have been, so it must count towards no limit and no budget."""
        what_if = rewriter.what_if
        if what_if and what_if.spent is not None and what_if.ended(event.report):
            amount = rewriter.withhold(event, meter, self._policy)
            what_if.spent += NOTHING if what_if.goal.phase == "complete" else amount
        elif rewriter.request_stopped and not superseded:
            rewriter.withhold(event, meter, self._policy)

    def _show(self, key: str, event: Reported, rewriter: ReportRewriter, meter: RealMeter) -> Story | None:
        goal, last = event.report.goal, rewriter.last
        restarted = last is not None and event.report.meter != last.report.meter
        what_if = rewriter.what_if = _follow(rewriter.what_if, goal, restarted)
        before = self._sessions.get(key) if what_if and what_if.early else None
        produced = self._feed(
            rewriter, rewriter.show(event, meter, before.rounds.recent_fingerprints if before else "")
        )
        story = self._tell_review(key, event, rewriter)
        self._obey(produced)
        return story

    def _tell_review(self, key: str, event: Reported, rewriter: ReportRewriter) -> Story | None:
        session, what_if = self._sessions[key], rewriter.what_if
        counted = session.goal.spent if session.goal else None
        spent = what_if.spent if what_if and what_if.spent is not None else counted
        story = self._review.reported(event, session, what_if.goal if what_if else None, spent, rewriter.withheld)
        if story and what_if:
            story.rounds_waited = what_if.waited
        if self._watch and self._review.selects(session):
            self._watch(session)
        return story

    def _feed(self, rewriter: ReportRewriter, event: Reported) -> list[Produced]:
        rewriter.sent(event)
        return self._simulation.feed(event)

    def _obey(self, produced: Iterable[Produced], at: int | None = None) -> None:
        """A report from one session can bring another its answer, through a pool that they share."""
        queue = deque(produced)
        while queue:
            answer = queue.popleft()
            if type(answer) is not Answer or answer.key not in self._sessions:  # it may have expired since
                continue
            rewriter = self._rewriters[answer.key]
            rewriter.keeper.hear(answer)
            if answer.decision and self._apply(rewriter, answer, answer.decision, at or answer.at):
                queue += self._feed(rewriter, rewriter.again(at or answer.at))

    def _apply(self, rewriter: ReportRewriter, answer: Answer, decision: Decision, at: int) -> bool:
        """Returns whether it changed the goal."""
        what_if, session = rewriter.what_if, self._sessions[answer.key]
        at_call = answer.gate == rewriter.call
        if decision.code == "completion-bypassed" or (at_call and decision.action == "allow"):
            return False  # the first only says that the past ignored a denial; the second, that nothing changed
        if decision.goal is not None:
            if what_if is None or what_if.spent is not None or what_if.goal.id != decision.goal:
                return False
            real = {"round": what_if.goal.rounds, "revision": what_if.goal.revision}
            decision = decision.model_copy(update=real) if what_if.changes else decision
        if not (answer.restated or (what_if and decision.action == "pause" and decision.code == what_if.wait)):
            self._review.decided(answer.key, at, decision, None)
        if decision.action == "block" and decision.goal is None and not activity.in_force(session.report.goal):
            rewriter.request_stopped |= at_call or session.stop is not None  # not for a subagent's stop
        if what_if is None or decision.goal is None or decision.action == "deny":
            return False
        if decision.action == "block":
            what_if.spent = session.goal.spent if session.goal else None
            return True
        wait = decision.code if decision.action == "pause" else None
        if at_call or wait == what_if.wait:
            return False
        what_if.wait, what_if.changes = wait, what_if.changes + 1
        what_if.early |= wait is not None
        return True


def _follow(what_if: WhatIfGoal | None, goal: Goal | None, restarted: bool) -> WhatIfGoal | None:
    if goal is None:
        return None
    if what_if is None or what_if.goal.id != goal.id:
        return WhatIfGoal(goal)
    what_if.goal = goal
    if restarted or (goal.phase != "active" and not goal.held):
        what_if.wait = None
    return what_if


def enforced(policy: Policy) -> Policy:
    """A dry run is itself a what-if, so here it counts as the real thing."""
    live = {"dry_run": False}
    return policy.model_copy(
        update={
            "limits": policy.limits.model_copy(update=live),
            "overrides": tuple(
                o.model_copy(update={"limits": o.limits.model_copy(update=live)}) for o in policy.overrides
            ),
            "budgets": tuple(budget.model_copy(update=live) for budget in policy.budgets),
        }
    )

"""Tries a policy on the past, through the same guard and ledger that run live.

Each recorded report goes through four stages. If the policy would have held the work that it tells of at a gate, that
gate is opened first. Spend that follows a stop is withheld. The report is then shown to the guard, rewritten as a
connector that obeyed would have sent it (`rewriter`). Last, the guard's answers are obeyed, which may stop the goal.
"""

from collections import deque
from collections.abc import Callable, Iterable

from goalguard.client.offline import AllowanceKeeper
from goalguard.control import Control, History
from goalguard.guard import stretch
from goalguard.guard.briefing import briefing
from goalguard.guard.state import Session
from goalguard.ledger.state import Pool
from goalguard.replay.review import Review
from goalguard.replay.rewriter import Reading, ReportRewriter, WhatIfGoal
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
        self._standins: SpillDict[ReportRewriter] = SpillDict()
        review.history = self._simulation.history

    def run(self, source: Source, progress: Progress) -> None:
        for at, _, event, _, _ in source.read(["events"], progress):
            if type(event) is Reported and not event.instance.startswith(PROBE):
                self._sessions.tidy(at)
                self._pools.tidy(at)
                self._standins.tidy(at)
                if produced := self._simulation.advance(at):
                    self._obey(produced)
                self._report(event.key, event)

    def _report(self, key: str, event: Reported) -> None:
        report, standin = event.report, self._standins.get(key)
        if standin is None:
            terms = self._simulation.history.latest.terms(event.instance, event.labels)
            standin = self._standins[key] = ReportRewriter(AllowanceKeeper(briefing(terms, event.at, {})))
        reading = standin.reading(report)
        if report.seq <= reading.seq:
            return
        reading.seq, last, course = report.seq, standin.last, standin.course
        superseded = last is not None and report.meter != last.report.meter and event.at < last.at
        waited = event.received - event.at >= CONTACT_MS  # in an outbox, so the guard was not asked at the time
        if last and not superseded:
            if stretch.begins(last.report, report) or standin.resumes_goal(report):
                standin.request_stopped = False
            elif not (standin.request_stopped or (course and course.ended(report))):
                self._ask_first(standin, event, called=report.usage != reading.usage, waited=waited)
        if report.usage != reading.usage:
            self._withhold_if_stopped(standin, event, reading, superseded)
        if course and course.goal.phase != "complete":
            course.acts = report.acts
        skips = waited and standin.skips_ahead(report)
        reading.usage = report.usage
        if superseded:
            self._simulation.feed(standin.show(event, Reading(withheld=reading.withheld), ""))
            self._tell_review(key, event, standin)
            return
        story = self._show(key, event, standin, reading)
        if story and skips:
            story.passed = story.passed or standin.limit_reached("round")

    def _ask_first(self, standin: ReportRewriter, event: Reported, *, called: bool, waited: bool) -> None:
        """Opens the gate at which this policy would have held the work that the report tells of, if there is one."""
        if not waited:
            if called and standin.must_ask(event.report):
                self._obey(self._feed(standin, standin.again(event.received, gate="call")))
            return
        # Out of contact a connector keeps the limits by itself. The guard's word for that is dated when it would have.
        gate: GateKind = "round" if standin.starts_round(event.report) else "call"
        if (called or gate == "round") and standin.last and standin.limit_reached(gate):
            self._obey(self._feed(standin, standin.again(standin.last.at, gate=gate)), at=standin.last.at)

    def _withhold_if_stopped(
        self, standin: ReportRewriter, event: Reported, reading: Reading, superseded: bool
    ) -> None:
        """What was spent after a stop would not have been, so it must count towards no limit and no budget."""
        course = standin.course
        if course and course.spent is not None and course.ended(event.report):
            amount = standin.withhold(event, reading, self._policy)
            course.spent += NOTHING if course.goal.phase == "complete" else amount
        elif standin.request_stopped and not superseded:
            standin.withhold(event, reading, self._policy)

    def _show(self, key: str, event: Reported, standin: ReportRewriter, reading: Reading) -> Story | None:
        goal, last = event.report.goal, standin.last
        restarted = last is not None and event.report.meter != last.report.meter
        course = standin.course = _follow(standin.course, goal, restarted)
        before = self._sessions.get(key) if course and course.early else None
        produced = self._feed(
            standin, standin.show(event, reading, before.rounds.recent_fingerprints if before else "")
        )
        story = self._tell_review(key, event, standin)
        self._obey(produced)
        return story

    def _tell_review(self, key: str, event: Reported, standin: ReportRewriter) -> Story | None:
        session, course = self._sessions[key], standin.course
        counted = session.goal.spent if session.goal else None
        spent = course.spent if course and course.spent is not None else counted
        story = self._review.reported(event, session, course.goal if course else None, spent, standin.withheld)
        if story and course:
            story.rounds_waited = course.waited
        if self._watch and self._review.selects(session):
            self._watch(session)
        return story

    def _feed(self, standin: ReportRewriter, event: Reported) -> list[Produced]:
        standin.sent(event)
        return self._simulation.feed(event)

    def _obey(self, produced: Iterable[Produced], at: int | None = None) -> None:
        """A report from one session can bring another its answer, through a pool that they share."""
        queue = deque(produced)
        while queue:
            answer = queue.popleft()
            if type(answer) is not Answer or answer.key not in self._sessions:  # it may have expired since
                continue
            standin = self._standins[answer.key]
            standin.keeper.hear(answer)
            if answer.decision and self._apply(standin, answer, answer.decision, at or answer.at):
                queue += self._feed(standin, standin.again(at or answer.at))

    def _apply(self, standin: ReportRewriter, answer: Answer, decision: Decision, at: int) -> bool:
        """Returns whether it changed the goal."""
        course, session = standin.course, self._sessions[answer.key]
        at_call = answer.gate == standin.call
        if decision.code == "completion-bypassed" or (at_call and decision.action == "allow"):
            return False  # the first only says that the past ignored a denial; the second, that nothing changed
        if decision.goal is not None:
            if course is None or course.spent is not None or course.goal.id != decision.goal:
                return False
            real = {"round": course.goal.rounds, "revision": course.goal.revision}
            decision = decision.model_copy(update=real) if course.changes else decision
        if not (answer.restated or (course and decision.action == "pause" and decision.code == course.held)):
            self._review.decided(answer.key, at, decision, None)
        if decision.action == "block" and decision.goal is None and not stretch.in_force(session.report.goal):
            standin.request_stopped |= at_call or session.stop is not None  # not for a subagent's stop
        if course is None or decision.goal is None or decision.action == "deny":
            return False
        if decision.action == "block":
            course.spent = session.goal.spent if session.goal else None
            return True
        held = decision.code if decision.action == "pause" else None
        if at_call or held == course.held:
            return False
        course.held, course.changes = held, course.changes + 1
        course.early |= held is not None
        return True


def _follow(course: WhatIfGoal | None, goal: Goal | None, restarted: bool) -> WhatIfGoal | None:
    if goal is None:
        return None
    if course is None or course.goal.id != goal.id:
        return WhatIfGoal(goal)
    course.goal = goal
    if restarted or (goal.phase != "active" and not goal.held):
        course.held = None
    return course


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

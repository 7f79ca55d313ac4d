"""Tries a policy on the past, through the same guard and ledger that run live."""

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
from goalguard.simulation import Produced, Simulation
from goalguard_schemas.amounts import NOTHING
from goalguard_schemas.base import PROBE
from goalguard_schemas.decisions import Answer, Decision
from goalguard_schemas.events import Reported
from goalguard_schemas.policy import Policy
from goalguard_schemas.reports import Goal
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
        reading.seq, usage, last = report.seq, report.usage, standin.last
        called, course = usage != reading.usage, standin.course
        late = last is not None and report.meter != last.report.meter and event.at < last.at
        current = not late and event.received - event.at < CONTACT_MS
        ended = course is not None and course.ended(report)
        afresh = last is None or stretch.begins(last.report, report)
        if called and current and not (ended or afresh or self._stopped(key)) and standin.must_ask(report):
            self._obey(self._feed(standin, standin.again(event.received, call=True)))
        if called and course and course.spent is not None and course.ended(report):
            amount = standin.withhold(event, reading, self._policy)
            course.spent += NOTHING if course.goal.phase == "complete" else amount
        elif called and not (afresh or late) and self._stopped(key):
            standin.withhold(event, reading, self._policy)
        if course and course.goal.phase != "complete":
            course.acts = report.acts
        reading.usage = usage
        if late:
            self._simulation.feed(standin.show(event, Reading(withheld=reading.withheld), ""))
            return
        self._show(key, event, standin, reading)

    def _stopped(self, key: str) -> bool:
        """Whether a limit has stopped the session's work with no goal."""
        session = self._sessions.get(key)
        return session is not None and session.stop is not None

    def _show(self, key: str, event: Reported, standin: ReportRewriter, reading: Reading) -> None:
        goal, last = event.report.goal, standin.last
        restarted = last is not None and event.report.meter != last.report.meter
        course = standin.course = _follow(standin.course, goal, restarted)
        before = self._sessions.get(key) if course and course.early else None
        produced = self._feed(
            standin, standin.show(event, reading, before.rounds.recent_fingerprints if before else "")
        )
        session = self._sessions[key]
        counted = session.goal.spent if session.goal else None
        spent = course.spent if course and course.spent is not None else counted
        if (story := self._review.reported(event, session, goal, spent, standin.withheld)) and course:
            story.rounds_waited = course.waited
            if self._watch:
                self._watch(session)
        self._obey(produced)

    def _feed(self, standin: ReportRewriter, event: Reported) -> list[Produced]:
        standin.sent(event)
        return self._simulation.feed(event)

    def _obey(self, produced: Iterable[Produced]) -> None:
        """A report from one session can bring another its answer, through a pool that they share."""
        queue = deque(produced)
        while queue:
            answer = queue.popleft()
            if type(answer) is not Answer or answer.key not in self._sessions:  # it may have expired since
                continue
            standin = self._standins[answer.key]
            standin.keeper.hear(answer)
            if answer.decision and self._apply(standin, answer, answer.decision):
                queue += self._feed(standin, standin.again(answer.at))

    def _apply(self, standin: ReportRewriter, answer: Answer, decision: Decision) -> bool:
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
            self._review.decided(answer.key, answer.at, decision, None)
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

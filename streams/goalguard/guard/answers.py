"""Turns verdicts into answers, and tells a new decision from one made before."""

from goalguard.guard import activity
from goalguard.guard.allowance import allowance, current_bounds, stop
from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.quiet import quiet_ms
from goalguard.guard.rules import LIMITS, ROUND_BLOCKS, withdrawal
from goalguard.guard.state import GoalMoment, PastDecision
from goalguard.guard.status import describe
from goalguard_schemas.decisions import Answer, Decision
from goalguard_schemas.reports import Gate, Goal


class AnswerWriter:
    """Writes the answers of one step. For a `heartbeat` it repeats earlier decisions, and adds the status."""

    __slots__ = ("answered", "cause", "ctx", "heartbeat")

    def __init__(self, ctx: RuleContext, cause: str, heartbeat: bool) -> None:
        self.ctx = ctx
        self.cause = cause
        self.heartbeat = heartbeat
        self.answered = False  # the connector is being sent an allowance in this step

    def decide(self, verdict: Verdict, gate: Gate | None = None, *, resend: bool = False) -> None:
        """Sends the verdict. One that was decided before goes out again only to a heartbeat, or with `resend`."""
        session = self.ctx.session
        goal = self._target(verdict, gate)
        subject = self._subject(verdict, gate, goal)
        past = session.last_decisions.get(verdict.action)
        if past and past.subject == subject and not verdict.dry:
            if not (resend or self.heartbeat):
                return
            restated, decision_id = True, past.id
        else:
            restated, decision_id = False, f"{session.epoch}.{session.serial + 1}"
        decision = Decision(
            id=decision_id,
            action=verdict.action,
            code=verdict.code,
            rule=verdict.rule,
            figures=verdict.figures,
            message=verdict.message,
            detail=verdict.detail,
            policy=self.ctx.terms.policy_version,
            dry_run=verdict.dry,
        )
        if goal:
            decision.goal, decision.revision, decision.round = goal.id, goal.revision, goal.rounds
        if verdict.dry:
            self.answer(decision)
            return
        self._remember(verdict, PastDecision(subject, decision_id), goal)
        self.answer(decision, gate.id if gate else None, restated)
        if verdict.limit and not restated and (goal or session.stop):
            what = "Work with no goal stopped" if session.stop else "Goal blocked"
            self.ctx.alert("block", goal.id if goal else "no-goal", verdict.code, what, verdict.message)

    def answer(self, decision: Decision | None = None, gate: int | None = None, restated: bool = False) -> None:
        ctx, session = self.ctx, self.ctx.session
        session.serial += 1
        bounds = current_bounds(ctx)
        with_status = self.heartbeat or (decision is not None and decision.action == "deny")
        ctx.outputs.append(
            Answer(
                key=session.key,
                epoch=session.epoch,
                serial=session.serial,
                meter=session.report.meter,
                seq=session.report.seq,
                cause=self.cause,
                at=session.now,
                control=session.control,
                gate=gate,
                decision=decision,
                restated=restated,
                quiet_ms=quiet_ms(ctx),
                allowance=allowance(ctx, bounds),
                stop=stop(ctx) if bounds.share == 0 else None,
                status=describe(ctx) if with_status else None,
            )
        )
        if decision is None or not decision.dry_run:  # the connector never gets a dry run's answer
            session.sent_bounds = bounds
            self.answered = True

    def _target(self, verdict: Verdict, gate: Gate | None) -> Goal | None:
        """The goal that the decision acts on. A refused call does not stop a goal that has stopped already."""
        goal = self.ctx.session.report.goal
        if verdict.spares_goal or (verdict.limit and not activity.in_force(goal)):
            return None
        refuses_call = gate is not None and gate.kind == "call" and verdict.action == "block"
        if not refuses_call or self.ctx.stoppable:
            return goal
        # A limit also blocks a disarmed goal, so that a person's resume renews it. Nothing else would.
        if verdict.limit and goal is not None and goal.phase == "active":
            return goal
        return None

    def _subject(self, verdict: Verdict, gate: Gate | None, goal: Goal | None) -> str:
        """What the verdict is about. Two verdicts with the same action and subject are one decision."""
        session, report = self.ctx.session, self.ctx.session.report
        subject = f"{report.meter} {verdict.code}"
        if verdict.limit and not activity.in_force(report.goal):
            # All the agents that work on one message share one stop.
            return f"{subject} {report.messages} {session.work_began_at}"
        # A stop of the goal is one decision, whichever gates and pushes carry it.
        stops = verdict.action == "block" or (verdict.action == "pause" and gate is not None and gate.kind == "round")
        if goal and (stops or gate is None):
            return f"{subject} {goal.id} {goal.revision}"
        return f"{subject} {gate.id}" if gate else subject

    def _remember(self, verdict: Verdict, decided: PastDecision, goal: Goal | None) -> None:
        session = self.ctx.session
        session.last_decisions[verdict.action] = decided
        if session.order and verdict.figures.get("order") == session.order.id:
            session.order.decision = decided.id
        if goal and session.goal and verdict.code in ROUND_BLOCKS:
            session.goal.block_sent_at = GoalMoment(goal.revision, goal.rounds)
        if verdict.limit and not activity.in_force(session.report.goal):
            session.stop = verdict.code
        if goal and verdict.limit:
            withdrawal.note_block(self.ctx, next(limit for limit in LIMITS if limit.key == verdict.rule))

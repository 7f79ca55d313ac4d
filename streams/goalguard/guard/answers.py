"""Turns verdicts into answers, and tells a new decision from one made before."""

from goalguard.guard.allowance import allowance
from goalguard.guard.context import ROUND_BLOCKS, RuleContext, Verdict
from goalguard.guard.standing import describe
from goalguard.ledger.windows import DAY
from goalguard_schemas.decisions import Answer, Decision
from goalguard_schemas.ledger import Alert
from goalguard_schemas.reports import Gate


class AnswerWriter:
    """Speaks for one step. With `heartbeat`, it repeats what it wants and says where the session stands."""

    __slots__ = ("case", "cause", "heartbeat", "spoken")

    def __init__(self, case: RuleContext, cause: str, heartbeat: bool) -> None:
        self.case, self.cause, self.heartbeat, self.spoken = case, cause, heartbeat, False

    def decide(self, verdict: Verdict, gate: Gate | None = None, *, insist: bool = False) -> None:
        """A decision made before is sent again only to a heartbeat, or to a report that names its gate (`insist`)."""
        session = self.case.session
        aimed = gate is None or gate.kind != "call" or verdict.action != "block" or self._blocks_goal(verdict)
        goal = session.report.goal if aimed else None
        subject = f"{session.report.meter} {verdict.code}"
        # A stop of the goal is one decision, whichever gates and pushes carry it.
        stops = verdict.action == "block" or (verdict.action == "pause" and gate is not None and gate.kind == "round")
        if goal and (stops or gate is None):
            subject += f" {goal.id} {goal.revision}"
        elif gate:
            subject += f" {gate.id}"
        said, identity = session.said.get(verdict.action, ("", ""))
        restated = said == subject and not verdict.dry
        if restated and not (insist or self.heartbeat):
            return
        if not restated:
            identity = f"{session.epoch}.{session.serial + 1}"
            self._note(verdict, subject, identity)
        if goal and session.goal and verdict.code in ROUND_BLOCKS and not verdict.dry:
            session.goal.stopping = goal.revision, goal.rounds
        decision = Decision(
            id=identity,
            action=verdict.action,
            code=verdict.code,
            rule=verdict.rule,
            figures=verdict.figures,
            message=verdict.message,
            policy=self.case.terms.policy_version,
            goal=goal.id if goal else None,
            revision=goal.revision if goal else None,
            round=goal.rounds if goal else None,
            dry_run=verdict.dry,
        )
        self.answer(decision, gate.id if gate and not verdict.dry else None, restated)
        if verdict.limit and goal and not restated and not verdict.dry:
            self._alert(verdict, goal.id)

    def answer(self, decision: Decision | None = None, gate: int | None = None, restated: bool = False) -> None:
        session = self.case.session
        session.serial += 1
        told = session.told
        shown = self.heartbeat or (decision is not None and decision.action == "deny")
        self.case.outputs.append(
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
                allowance=allowance(self.case),
                standing=describe(self.case) if shown else None,
            )
        )
        if decision and decision.dry_run:
            session.told = told  # the connector never gets this one
        else:
            self.spoken = True

    def _blocks_goal(self, refusal: Verdict) -> bool:
        """A limit also blocks a disarmed goal, so that a person's resume renews it. Nothing else would lift that."""
        goal = self.case.session.report.goal
        return self.case.stoppable or (refusal.limit and goal is not None and goal.phase == "active")

    def _note(self, verdict: Verdict, subject: str, identity: str) -> None:
        session = self.case.session
        if verdict.dry:
            return
        session.said[verdict.action] = subject, identity
        if session.order and verdict.figures.get("order") == session.order.id:
            session.order.decision = identity

    def _alert(self, verdict: Verdict, goal: str) -> None:
        session = self.case.session
        labels = "".join(f", {name}={value}" for name, value in session.labels.items())
        self.case.outputs.append(
            Alert(
                key=f"block/{session.key}/{goal}/{verdict.code}/{session.now // DAY}",
                kind="block",
                at=session.now,
                title=f"Goal blocked: {verdict.code} on {session.instance}{labels}",
                message=f"{verdict.message} For its timeline: goalguard explain {session.key}",
            )
        )

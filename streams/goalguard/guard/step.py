"""The guard's one step. Time and policy come only from the event, so a replay sees what the live guard saw."""

from goalguard.control import History
from goalguard.guard import allowance, goals, metering, shares
from goalguard.guard.answers import AnswerWriter
from goalguard.guard.context import Output, RuleContext, Verdict
from goalguard.guard.rules import AT_GATE, PUSHED, budgets, deferral, orders, progress, quiescence
from goalguard.guard.state import SESSION_MS, Session
from goalguard_schemas.events import Event, Lease, Order, Reported
from goalguard_schemas.reports import Gate, GateKind, Report
from goalguard_schemas.wire import CONTACT_MS

_ALLOW = Verdict("allow", "ok")


def step(session: Session | None, event: Event, history: History) -> tuple[Session | None, list[Output]]:
    """Updates `session` in place. None is no record: none yet, or one that has expired."""
    if isinstance(event, Reported):
        if session is None:
            session = Session(event.key, event.instance, event.labels, event.received, event.report, event.at)
        session.heard, session.labels = max(session.heard, event.received), event.labels
    elif session is None or (event.type == "tick" and event.received >= session.heard + SESSION_MS):
        return None, []
    session.now, session.control = max(session.now, event.received), max(session.control, event.control)
    case = RuleContext(session, history)

    if isinstance(event, Reported):
        _on_report(case, event)
    else:
        voice = AnswerWriter(case, event.type, heartbeat=False)
        if isinstance(event, Lease):
            voice.cause, voice.heartbeat = f"lease {event.pool}", shares.accept(session, event)
        elif isinstance(event, Order):
            voice.cause = f"order {event.id}"
            orders.take(session, event)
        shares.claim(case)
        _speak(voice, None)

    deadline = deferral.deadline(case)
    session.wake = min(session.heard + SESSION_MS, deadline if deadline and deadline > session.now else 2**62)
    return session, case.outputs


def wake_at(session: Session) -> int:
    return session.wake


def _on_report(case: RuleContext, event: Reported) -> None:
    session, report = case.session, event.report
    meter = metering.meter_for(session, event)
    if meter is None or (report.seq == meter.seq and not (report.gate or report.heartbeat)):
        return
    charged = metering.charge(case, meter, event)
    if report.meter != session.report.meter and event.at < session.at:
        if session.goal and report.goal and report.goal.id == session.goal.id:
            goals.follow_late(case, session.goal, report, report.goal, charged)
            quiescence.follow(session.goal, report)
            quiescence.lose_running(session.goal, but=session.report.runs)
        shares.claim(case, charged, event.at)
        return

    before, session.report, session.at = session.report, report, event.at
    voice = AnswerWriter(case, f"report {report.meter}:{report.seq}", report.heartbeat)
    goals.follow(case, before, charged)
    _follow_rules(voice, before)
    _follow_gates(session, before)
    shares.claim(case, charged, event.at, refresh=report.heartbeat)
    # What waited in an outbox is history. The heartbeat that follows it gets the guard's word.
    if report.gate or report.heartbeat or event.received - event.at < CONTACT_MS:
        _speak(voice, report.gate)


def _follow_rules(voice: AnswerWriter, before: Report) -> None:
    case = voice.case
    report, record = case.session.report, case.session.goal
    if record is None or report.goal is None:
        return
    if report.meter != before.meter:
        quiescence.lose_running(record, but=report.runs)
        record.overdue = ()  # a new process uses the same job ids again
    quiescence.follow(record, report)
    if report.round:
        progress.follow(case, report.round, record)
    deferral.follow(case, before, report.goal, record)
    completed = report.goal.phase == "complete" and not (before.goal and before.goal.phase == "complete")
    if completed and (bypass := quiescence.bypass(case, record)):
        voice.decide(bypass, insist=True)


def _follow_gates(session: Session, before: Report) -> None:
    """Forgets open gates whose hold must have ended."""
    report, gates = session.report, session.gates
    if report.meter != before.meter:
        session.told = None
    if gates:
        now, was = report.goal, before.goal
        if report.meter != before.meter or not report.busy:
            gates.clear()
        elif not (
            now and was and now.armed and (now.id, now.revision, now.rounds) == (was.id, was.revision, was.rounds)
        ):
            gates.pop("round", None)
    if report.gate:
        gates[report.gate.kind] = report.gate.id


def _speak(voice: AnswerWriter, asked: Gate | None) -> None:
    case = voice.case
    session = case.session
    orders.settle(case)
    for kind, gate in list(session.gates.items()):
        _decide_gate(voice, asked if asked and asked.kind == kind else Gate(id=gate, kind=kind), asked)
    if session.report.ended:
        return
    for rule in PUSHED:
        if verdict := rule(case):
            voice.decide(verdict)
            break
    if not voice.spoken and (voice.heartbeat or allowance.outdated(case)):
        voice.answer()


def _decide_gate(voice: AnswerWriter, gate: Gate, asked: Gate | None) -> None:
    verdict, dry = _judge(voice.case, gate.kind)
    if verdict is budgets.UNDECIDED:
        return
    _record_dry(voice, dry, gate)
    # A call that waits for room keeps its gate open, and is answered again when there is some or can be none.
    holds = gate.kind == "call" and verdict.action == "pause"
    if not holds:
        del voice.case.session.gates[gate.kind]
    voice.decide(verdict, gate, insist=gate is asked or not holds)


def _judge(case: RuleContext, kind: GateKind) -> tuple[Verdict, Verdict | None]:
    """The verdict that takes effect, and the first of any dry runs that came before it."""
    dry = None
    for rule in AT_GATE[kind]:
        if verdict := rule(case):
            if not verdict.dry:
                return verdict, dry
            dry = dry or verdict
    return _ALLOW, dry


def _record_dry(voice: AnswerWriter, verdict: Verdict | None, gate: Gate) -> None:
    """Nothing stops the goal, so the same verdict would come at every gate. Only a change is recorded."""
    session = voice.case.session
    if verdict and (verdict.code != session.dry or gate.kind == "completion"):
        voice.decide(verdict, gate)
    if verdict or gate.kind == "round":
        session.dry = verdict.code if verdict else None

"""The guard's one step: from a session's record and an event, to the new record and what to send.

Theory of operation
===================

The step has no clock and does no I/O. The time and the control version come with each event, so a replay sees exactly
what the live guard saw. There are four kinds of event:

    report   the session's totals and state, from its connector
    lease    the ledger's answer to a claim on a shared budget
    order    an operator's pause, resume or block
    tick     a deadline has come; the step asks for one by setting `Session.wake`

Each is handled in the same three stages:

1. Update. The event is folded into the record. For a report that means charging new tokens (`metering`), following
   the goal (`goals`) and the limits' counts (`counts`), and letting each rule take its notes.
2. Claim. Each budget's pool is told what was spent and what is wanted (`shares`).
3. Decide. Each open gate is judged by the rules in their order, and then the rules that speak between gates are asked.
   Verdicts leave as answers (`answers`), each with an allowance (`allowance`).

A gate is a point at which the connector asks before going on. It is open from the first report that names it, until
the guard answers it or a later report shows that nothing waits there any more:

    (none) --report names it--> open --allow, pause, block or deny--> (none)
                                 |  ^
                                 +--+ the ledger has not answered, or a call waits for room in a budget

After 10 s with no answer from the ledger, a gate is answered with a wait that says so.

These always hold:

* A report states totals, not changes. One that is lost is made up for by the next, and one that is repeated or late
  charges nothing twice.
* The guard never assumes that a decision took effect. It judges the goal as last reported, and says the same thing
  again to each heartbeat until a report shows the change.
* A decision names the goal revision that it judged, and the connector drops it on any other. So a late decision cannot
  undo what a person did meanwhile.

`replay --verify` compares each answer with the recorded one byte for byte. So to reword a rule's message makes every
recorded answer that carries it differ.

For example, a round starts a build and ends:

    report 7   round gate, jobs=[build]            -> pause jobs-pending, for revision 1
    report 8   goal paused, revision 2             -> nothing; a tick is due after maxDeferMs
    report 9   jobs=[]                             -> resume work-settled, for revision 2
    report 10  round gate, goal active, revision 3 -> allow
"""

from goalguard.control import History
from goalguard.guard import allowance, counts, goals, metering, session_clock, shares, trial
from goalguard.guard.answers import AnswerWriter
from goalguard.guard.context import Output, RuleContext, Verdict
from goalguard.guard.rules import (
    AT_GATE,
    BETWEEN_GATES,
    OVERRUN,
    budgets,
    failures,
    orders,
    progress,
    quiescence,
    steps,
    waiting,
)
from goalguard.guard.state import Session
from goalguard_schemas.amounts import Amount
from goalguard_schemas.events import Event, Lease, Order, Reported, Tick
from goalguard_schemas.reports import Gate, GateKind, Goal, Report
from goalguard_schemas.wire import CONTACT_MS

_ALLOW = Verdict("allow", "ok")


def step(session: Session | None, event: Event, history: History) -> tuple[Session | None, list[Output]]:
    """Updates `session` in place. None is no record: none yet, or one that has expired."""
    if isinstance(event, Reported):
        if session is None:
            session = Session(event.key, event.instance, event.labels, event.received, event.report, event.at)
        event = session_clock.plausible(session, event)
        session.labels = event.labels
    elif session is None or (isinstance(event, Tick) and session_clock.has_expired(session, event)):
        return None, []
    session_clock.follow(session, event)
    session.control = max(session.control, event.control)
    ctx = RuleContext(session, history)
    metering.reprice_last_charge(ctx)

    if isinstance(event, Reported):
        _on_report(ctx, event)
    else:
        _on_other_event(ctx, event)

    budgets.update(ctx)
    session.wake = session_clock.expiry(session)
    for deadline in waiting.deadline(ctx), budgets.deadline(session), shares.owed_until(session):
        if deadline is not None and deadline > session.now:
            session.wake = min(session.wake, deadline)
    return session, ctx.outputs


def wake_at(session: Session) -> int:
    return session.wake


def urgent_state(session: Session) -> tuple[bool, str | None] | None:
    """What an operator should see at once: a block, and an order's status. A change in it is saved with no delay."""
    goal, order = session.report.goal, session.order
    blocked = session.stop is not None or (goal is not None and goal.phase == "blocked")
    if order:
        return blocked, f"{order.id} {order.status}"
    return (True, None) if blocked else None


def _on_report(ctx: RuleContext, event: Reported) -> None:
    session, report = ctx.session, event.report
    is_first = not session.tokens.meters
    meter = metering.open_meter(session, event)
    asks = report.gate is not None or report.heartbeat
    if meter is None or (report.seq == meter.seq and not asks):
        return
    charged = metering.charge(ctx, meter, event)
    if report.meter != session.report.meter and event.at < session.at:
        _on_late_report(ctx, event, charged)
        return

    before = session.report
    session.report, session.at = report, event.at
    needs_answer = report.heartbeat or report.limits != before.limits  # its allowance has the former limits
    writer = AnswerWriter(ctx, f"report {report.meter}:{report.seq}", needs_answer)
    goals.update(session, before, charged)
    counts.update(ctx, None if is_first else before)
    OVERRUN.update(ctx, before)
    if report.goal:
        _update_rules(writer, before, report.goal)
    counts.follow_resets(session)
    answer_gate = session.gates.get("answer")
    _update_gates(session, before)
    asks_to_answer = session.gates.get("answer") not in (None, answer_gate)
    shares.claim(ctx, charged, event.at, refresh=report.heartbeat and not report.routine, figures=asks_to_answer)
    for stop in (OVERRUN.unrecorded_stop(ctx), steps.update(ctx) or trial.repeated_steps(ctx, before)):
        if stop:
            writer.decide(stop)
    # An old report from an outbox needs no answer. The heartbeat that follows it gets one.
    if asks or event.received - event.at < CONTACT_MS:
        _decide_and_answer(writer, report.gate)


def _on_late_report(ctx: RuleContext, event: Reported, charged: Amount) -> None:
    """A report from before the harness restarted. It adds spend and runs, but its state is out of date."""
    session, report = ctx.session, event.report
    if session.goal and report.goal and report.goal.id == session.goal.id:
        goals.update_late(session, session.goal, report, report.goal, charged)
        quiescence.update(session.background, report)
        quiescence.lose_running(session.background, but=session.report.runs)
    counts.update_late(ctx, report, event.at, charged)
    shares.claim(ctx, charged, event.at)


def _on_other_event(ctx: RuleContext, event: Tick | Lease | Order) -> None:
    writer = AnswerWriter(ctx, event.type, heartbeat=False)
    if isinstance(event, Lease):
        writer.cause = f"lease {event.pool}"
        writer.heartbeat = shares.accept(ctx.session, event)
    elif isinstance(event, Order):
        writer.cause = f"order {event.id}"
        orders.take(ctx.session, event)
    shares.claim(ctx)
    _decide_and_answer(writer, None)


def _update_rules(writer: AnswerWriter, before: Report, goal: Goal) -> None:
    ctx = writer.ctx
    report, background = ctx.session.report, ctx.session.background
    if report.meter != before.meter:
        quiescence.lose_running(background, but=report.runs)
        background.overdue = ()  # a new process uses the same job ids again
    quiescence.update(background, report)
    if report.round:
        progress.update(ctx, report.round)
    waiting.update(ctx, before, goal)
    failures.update(ctx, before)

    was_complete = before.goal is not None and before.goal.phase == "complete"
    if goal.phase == "complete" and not was_complete:
        bypass = quiescence.bypass(ctx)
        if bypass:
            background.bypassed = True
            writer.decide(bypass, resend=True)


def _update_gates(session: Session, before: Report) -> None:
    """Opens the gate that the report names, and forgets those at which nothing can still be waiting."""
    report, gates = session.report, session.gates
    restarted = report.meter != before.meter
    if restarted:
        session.sent_bounds = None
    if restarted or not report.busy:
        gates.clear()
    elif "round" in gates and not _same_round_is_due(before.goal, report.goal):
        del gates["round"]
    if report.gate:
        gates[report.gate.kind] = report.gate.id


def _same_round_is_due(was: Goal | None, now: Goal | None) -> bool:
    if was is None or now is None:
        return False
    return now.armed and (now.id, now.revision, now.rounds) == (was.id, was.revision, was.rounds)


def _decide_and_answer(writer: AnswerWriter, asked: Gate | None) -> None:
    """`asked` is the gate that this very event names. Any other open gate has been waiting for the ledger."""
    ctx = writer.ctx
    session = ctx.session
    orders.update(ctx, lambda: judge(ctx, "round")[0])
    for kind, gate_id in list(session.gates.items()):
        if asked and asked.kind == kind:
            _decide_gate(writer, asked, just_asked=True)
        else:
            _decide_gate(writer, Gate(id=gate_id, kind=kind), just_asked=False)
    if session.report.ended:
        return
    for rule in BETWEEN_GATES:
        verdict = rule(ctx)
        if verdict:
            if verdict.check_in:
                waiting.note_check_in(session)
            writer.decide(verdict)
            break
    if not writer.answered and (writer.heartbeat or allowance.needs_new_allowance(ctx)):
        writer.answer()


def _decide_gate(writer: AnswerWriter, gate: Gate, *, just_asked: bool) -> None:
    verdict, dry_run = judge(writer.ctx, gate.kind)
    if verdict is budgets.UNDECIDED:
        return
    _record_dry_run(writer, dry_run, gate)
    # A call that waits for room keeps its gate open, and is answered again when there is some or can be none.
    stays_open = gate.kind == "call" and verdict.action == "pause"
    if not stays_open:
        del writer.ctx.session.gates[gate.kind]
    writer.decide(verdict, gate, resend=just_asked or not stays_open)


def judge(ctx: RuleContext, kind: GateKind) -> tuple[Verdict, Verdict | None]:
    """The verdict that would take effect at such a gate, and the first of any dry runs that came before it."""
    dry_run = None
    for rule in AT_GATE[kind]:
        verdict = rule(ctx)
        if verdict is None and ctx.terms.trial:
            verdict = trial.verdict(ctx, rule)
        if verdict and not verdict.dry:
            return verdict, dry_run
        dry_run = dry_run or verdict
    return _ALLOW, dry_run


def _record_dry_run(writer: AnswerWriter, verdict: Verdict | None, gate: Gate) -> None:
    """Nothing stops the goal, so the same verdict would come at every gate. Only a change is recorded."""
    session = writer.ctx.session
    if verdict:
        if verdict.code != session.last_dry_run or gate.kind == "completion":
            writer.decide(verdict, gate)
        session.last_dry_run = verdict.code
    elif gate.kind == "round":
        session.last_dry_run = None

"""`deferWhileJobsPending`, `deferWhileSubagentsPending` and `maxDeferMs`: no rounds while background work runs."""

from dataclasses import dataclass

from goalguard.formats.words import count
from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.state import Session
from goalguard_schemas.codes import WORK_PAUSES
from goalguard_schemas.decisions import Figures, Wait
from goalguard_schemas.reports import Goal, Report
from goalguard_schemas.wire import CONTACT_MS


@dataclass(slots=True)
class PendingWork:
    jobs: tuple[str, ...] = ()
    children: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.jobs or self.children)

    def __str__(self) -> str:
        kinds = (self.jobs, "background job"), (self.children, "subagent")
        return " and ".join(count(len(work), noun) for work, noun in kinds if work)

    @property
    def figures(self) -> Figures:
        return {"jobs": len(self.jobs), "children": len(self.children)}


def pending_work(ctx: RuleContext, *, but: tuple[str, ...] = ()) -> PendingWork:
    """The jobs and the children that the goal should wait for."""
    report, limits = ctx.session.report, ctx.limits
    work = PendingWork()
    # A person can waive our wait, but not the harness's own.
    skipped = but if report.waits_for_children else report.waived + but
    if report.jobs and limits.defer_while_jobs_pending and not report.waits_for_children:
        work.jobs = tuple(job for job in report.jobs if job not in skipped)
    if report.children and limits.defer_while_subagents_pending:
        work.children = tuple(child for child in report.children if child not in skipped)
    return work


def at_gate(ctx: RuleContext) -> Verdict | None:
    session = ctx.session
    goal, residency = session.report.goal, session.residency
    if goal is None or goal.rounds == residency.released_round:
        return None
    # Overdue work holds up only a goal that has shown, by an empty round, that it has nothing else to do.
    work = pending_work(ctx, but=() if session.rounds.last_was_empty else residency.overdue)
    if not work:
        return None
    if work.jobs:
        code, key = "jobs-pending", "deferWhileJobsPending"
    else:
        code, key = "subagents-pending", "deferWhileSubagentsPending"
    longest = ctx.limits.max_defer_ms
    message = (
        f"goalguard: waiting for {work}. The goal goes on by itself when that ends"
        f"{f', or after {_span(longest)}' if longest else ''}. To go on now: /guard continue"
    )
    return Verdict("pause", code, key, work.figures, message, dry=ctx.limits.dry_run)


def update(ctx: RuleContext, before: Report, goal: Goal) -> None:
    """Follows the wait that the report shows, so one that the connector began or ended alone counts too."""
    session = ctx.session
    residency = session.residency
    harness_waits = session.report.waits_for_children and pending_work(ctx).children and not ctx.limits.dry_run
    if goal.held in WORK_PAUSES or harness_waits:
        if residency.waiting_since is None:
            residency.waiting_since = session.at
            if session.rounds.last_was_empty:
                residency.overdue = ()
    elif residency.waiting_since is not None:
        if before.goal and before.goal.held in WORK_PAUSES and _cut_short(ctx, goal):
            work = pending_work(ctx)
            residency.overdue, residency.released_round = work.jobs + work.children, goal.rounds
        residency.waiting_since = None


def _cut_short(ctx: RuleContext, goal: Goal) -> bool:
    """Whether the wait that has just ended was skipped by an operator, or ran out."""
    resumed = goal.resumed
    if resumed is not None and resumed.by == "operator" and resumed.revision == goal.revision:
        return True
    ends = deadline(ctx)
    return ends is not None and ends <= ctx.session.now


def deadline(ctx: RuleContext) -> int | None:
    since, longest = ctx.session.residency.waiting_since, ctx.limits.max_defer_ms
    if since is None or longest is None:
        return None
    return since + longest


def wait(ctx: RuleContext) -> Wait | None:
    residency = ctx.session.residency
    if residency.waiting_since is None:
        return None
    work = pending_work(ctx, but=residency.overdue)
    return Wait(jobs=work.jobs, children=work.children, since=residency.waiting_since, until=deadline(ctx))


def between_gates(ctx: RuleContext) -> Verdict | None:
    """Ends a wait, when the work has ended or the deadline has come."""
    session = ctx.session
    goal, residency = session.report.goal, session.residency
    if goal is None or residency.waiting_since is None:
        return None
    work = pending_work(ctx, but=residency.overdue)
    paused = goal.held in WORK_PAUSES
    waited = session.now - residency.waiting_since
    if paused and (ctx.limits.dry_run or not work):
        return Verdict("resume", "work-settled", figures={"waitedMs": waited})
    longest = ctx.limits.max_defer_ms
    if longest is None or waited < longest:
        return None
    figures = work.figures | {"waitedMs": waited, "limit": longest}
    if paused:
        return Verdict("resume", "defer-deadline", "maxDeferMs", figures)
    if session.now - session.last_report_at >= CONTACT_MS:
        return None  # nobody would hear a check-in
    # The harness is doing the waiting, so there is no pause to lift. The agent is woken to check on its children.
    message = (
        f"goalguard: you have waited {_span(waited)} for {PendingWork(children=pending_work(ctx).children)}. "
        "Check on the work, and stop it if it is stuck."
    )
    return Verdict("resume", "defer-deadline", "maxDeferMs", figures, message)


def note_check_in(session: Session, verdict: Verdict) -> None:
    """After a check-in the same wait goes on, so the next one is a whole period away, and is a new decision."""
    if verdict.code == "defer-deadline" and verdict.message:
        session.residency.waiting_since = session.now
        session.last_decisions.pop("resume", None)


def _span(ms: int) -> str:
    return count(ms // 60_000, "minute") if ms >= 120_000 else count(round(ms / 1000), "second")

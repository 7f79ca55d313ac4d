"""`deferWhileJobsPending`, `deferWhileSubagentsPending`, `maxDeferMs` and `jobGraceMs`: no rounds while work runs.

Nothing tells a build, which is worth waiting for, from a server, which never ends. So the first wait for a job lasts
only `jobGraceMs`, and the goal's next round shows which it is. The job is then overdue, and a goal with other work no
longer waits for it. But after each round that only looks at the job, the goal waits three times as long:

    a server    55 s, round (edits), round (edits), ...
    a build     55 s, round (looks), 165 s, round (looks), 495 s, round (looks), until it ends

The waits that `polling` and `failures` begin are followed and ended here too.
"""

from dataclasses import dataclass

from goalguard.formats.words import count, span
from goalguard.guard.context import RuleContext, Verdict
from goalguard.guard.rules import failures
from goalguard.guard.state import Session
from goalguard_schemas.codes import TIMED_PAUSES, WORK_PAUSES
from goalguard_schemas.decisions import Figures, Wait
from goalguard_schemas.reports import Goal, Report
from goalguard_schemas.wire import CONTACT_MS

GRACE_GROWTH = 3
MAX_GROWTHS = 10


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


def is_extra_round(ctx: RuleContext) -> bool:
    """Whether the round that has just ended was let through by `jobGraceMs`, and started no work of its own."""
    if ctx.limits.job_grace_ms is None or not pending_work(ctx).jobs:
        return False
    return not pending_work(ctx, but=ctx.session.background.overdue)


def _has_nothing_to_do(session: Session) -> bool:
    return session.rounds.last_was_empty or session.rounds.idle > 0


def _longest_for_work(ctx: RuleContext) -> int | None:
    """How long a wait for the pending work may last. A subagent always ends, so it gets no shorter grace."""
    longest, grace = ctx.limits.max_defer_ms, ctx.limits.job_grace_ms
    if grace is None or pending_work(ctx).children:
        return longest
    for _ in range(min(ctx.session.rounds.idle, MAX_GROWTHS)):
        grace *= GRACE_GROWTH
    return min(grace, longest or grace)


def at_gate(ctx: RuleContext) -> Verdict | None:
    session = ctx.session
    goal, background = session.report.goal, session.background
    if goal is None or goal.rounds == background.released_round:
        return None
    # A goal waits for overdue work only if its last round showed that it has nothing else to do.
    work = pending_work(ctx, but=() if _has_nothing_to_do(session) else background.overdue)
    if not work:
        return None
    if work.jobs:
        code, key = "jobs-pending", "deferWhileJobsPending"
    else:
        code, key = "subagents-pending", "deferWhileSubagentsPending"
    longest = _longest_for_work(ctx)
    message = (
        f"goalguard: waiting for {work}. The goal goes on by itself when that ends"
        f"{f', or after {span(longest)}' if longest else ''}. To go on now: /guard continue"
    )
    figures = work.figures
    if longest and longest != ctx.limits.max_defer_ms:
        figures["waitMs"] = longest
    return Verdict("pause", code, key, figures, message, dry=ctx.limits.dry_run)


def update(ctx: RuleContext, before: Report, goal: Goal) -> None:
    """Follows the wait that the report shows, including one that the connector began or ended offline."""
    session = ctx.session
    background = session.background
    harness_waits = session.report.waits_for_children and pending_work(ctx).children and not ctx.limits.dry_run
    if goal.held in WORK_PAUSES or goal.held in TIMED_PAUSES or harness_waits:
        if background.waiting_since is None:
            background.waiting_since = session.at
            if _has_nothing_to_do(session):
                background.overdue = ()
        elif session.rounds.idle and set(before.jobs) - set(session.report.jobs):
            # The job that ended may be the one that mattered, and the others have had their grace.
            background.overdue = pending_work(ctx).jobs
            session.rounds.idle, session.rounds.last_was_empty = 0, False
    elif background.waiting_since is not None:
        if before.goal and before.goal.held in WORK_PAUSES and _cut_short(ctx, goal):
            work = pending_work(ctx)
            background.overdue, background.released_round = work.jobs + work.children, goal.rounds
        background.waiting_since = None
        session.rounds.poll_wait_ms = 0  # any wait has spaced the polls out


def _cut_short(ctx: RuleContext, goal: Goal) -> bool:
    """Whether the wait that has just ended was skipped by an operator, or ran out."""
    resumed = goal.resumed
    if resumed is not None and resumed.by == "operator" and resumed.revision == goal.revision:
        return True
    ends = deadline(ctx)
    return ends is not None and ends <= ctx.session.now


def deadline(ctx: RuleContext) -> int | None:
    """When the present wait ends at the latest."""
    since, goal = ctx.session.background.waiting_since, ctx.session.report.goal
    if since is None or goal is None:
        return None
    if goal.held == "polling":
        return since + ctx.session.rounds.poll_wait_ms
    if goal.held == "provider-error":
        return since + failures.wait_ms(ctx)
    longest = _longest_for_work(ctx)
    return None if longest is None else since + longest


def wait(ctx: RuleContext) -> Wait | None:
    background = ctx.session.background
    if background.waiting_since is None:
        return None
    work = pending_work(ctx, but=background.overdue)
    return Wait(jobs=work.jobs, children=work.children, since=background.waiting_since, until=deadline(ctx))


def between_gates(ctx: RuleContext) -> Verdict | None:
    """Ends a wait, when the work has ended or the deadline has come."""
    session = ctx.session
    goal, background = session.report.goal, session.background
    if goal is None or background.waiting_since is None:
        return None
    work = pending_work(ctx, but=background.overdue)
    paused = goal.held in WORK_PAUSES
    waited = session.now - background.waiting_since
    if goal.held in TIMED_PAUSES:
        if session.now < (deadline(ctx) or 0) and not ctx.limits.dry_run:
            return None
        return Verdict("resume", "wait-over", figures={"waitedMs": waited})
    if paused and (ctx.limits.dry_run or not work):
        return Verdict("resume", "work-settled", figures={"waitedMs": waited})
    longest = _longest_for_work(ctx)
    if longest is None or waited < longest:
        return None
    figures = work.figures | {"waitedMs": waited, "limit": longest}
    if paused:
        key = "maxDeferMs" if longest == ctx.limits.max_defer_ms else "jobGraceMs"
        return Verdict("resume", "defer-deadline", key, figures)
    if session.now - session.last_report_at >= CONTACT_MS:
        return None  # nobody would hear a check-in
    # The harness is doing the waiting, so there is no pause to lift. The agent is woken to check on its children.
    message = (
        f"goalguard: you have waited {span(waited)} for {PendingWork(children=pending_work(ctx).children)}. "
        "Check on the work, and stop it if it is stuck."
    )
    return Verdict("resume", "defer-deadline", "maxDeferMs", figures, message, check_in=True)


def note_check_in(session: Session) -> None:
    """After a check-in the same wait goes on, so the next one is a whole period away, and is a new decision."""
    session.background.waiting_since = session.now
    session.last_decisions.pop("resume", None)

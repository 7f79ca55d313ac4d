"""`deferWhileJobsPending`, `deferWhileSubagentsPending` and `maxDeferMs`."""

from goalguard.guard.context import WORK_PAUSES, RuleContext, Verdict, count
from goalguard.guard.state import GoalRecord
from goalguard_schemas.decisions import Figures, Wait
from goalguard_schemas.reports import Goal, Report
from goalguard_schemas.wire import CONTACT_MS

Work = tuple[str, ...]


def pending(case: RuleContext, *, but: Work = ()) -> tuple[Work, Work]:
    """The jobs and the children that the goal should wait for."""
    report, limits = case.session.report, case.limits
    if not report.jobs and not report.children:
        return (), ()
    # A person can waive our wait, but not the harness's own.
    skipped = but if report.waits_for_children else report.waived + but
    jobs = report.jobs if limits.defer_while_jobs_pending and not report.waits_for_children else ()
    children = report.children if limits.defer_while_subagents_pending else ()
    return tuple(j for j in jobs if j not in skipped), tuple(c for c in children if c not in skipped)


def judge(case: RuleContext) -> Verdict | None:
    goal, record = case.session.report.goal, case.session.goal
    if goal is None or record is None or goal.rounds == record.released_round:
        return None
    jobs, children = pending(case, but=() if record.idle else record.overdue)
    if not jobs and not children:
        return None
    limit = case.limits.max_defer_ms
    return Verdict(
        "pause",
        "jobs-pending" if jobs else "subagents-pending",
        "deferWhileJobsPending" if jobs else "deferWhileSubagentsPending",
        _figures(jobs, children),
        f"goalguard: waiting for {_name(jobs, children)}. The goal goes on by itself when that ends"
        f"{f', or after {_span(limit)}' if limit else ''}. To go on now: /guard continue",
        dry=case.limits.dry_run,
    )


def follow(case: RuleContext, before: Report, goal: Goal, record: GoalRecord) -> None:
    """A wait is whatever the report shows, so one that the connector began or ended alone counts too."""
    session = case.session
    if goal.held in WORK_PAUSES or (session.report.waits_for_children and pending(case)[1] and not case.limits.dry_run):
        if record.waiting_since is None:
            record.waiting_since = session.at
            if record.idle:
                record.overdue = ()
    elif record.waiting_since is not None:
        ends = deadline(case)
        skipped = goal.resumed is not None and goal.resumed.by == "operator" and goal.resumed.revision == goal.revision
        if before.goal and before.goal.held in WORK_PAUSES and (skipped or (ends is not None and ends <= session.now)):
            record.overdue, record.released_round = sum(pending(case), ()), goal.rounds
        record.waiting_since = None


def deadline(case: RuleContext) -> int | None:
    record, limit = case.session.goal, case.limits.max_defer_ms
    return record.waiting_since + limit if record and record.waiting_since is not None and limit else None


def wait(case: RuleContext) -> Wait | None:
    record = case.session.goal
    if record is None or record.waiting_since is None:
        return None
    jobs, children = pending(case, but=record.overdue)
    return Wait(jobs=jobs, children=children, since=record.waiting_since, until=deadline(case))


def push(case: RuleContext) -> Verdict | None:
    session = case.session
    goal, record = session.report.goal, session.goal
    if goal is None or record is None or record.waiting_since is None:
        return None
    jobs, children = pending(case, but=record.overdue)
    deferred = goal.held in WORK_PAUSES
    waited = session.now - record.waiting_since
    if deferred and (case.limits.dry_run or not (jobs or children)):
        return Verdict("resume", "work-settled", figures={"waitedMs": waited})
    limit = case.limits.max_defer_ms
    if limit is None or waited < limit:
        return None
    figures = _figures(jobs, children) | {"waitedMs": waited, "limit": limit}
    if deferred:
        return Verdict("resume", "defer-deadline", "maxDeferMs", figures)
    if session.now - session.heard >= CONTACT_MS:
        return None  # nobody would hear a check-in
    # The harness is doing the waiting, and there is no pause to lift. The next check-in is a whole period away.
    record.waiting_since = session.now
    session.said.pop("resume", None)
    message = (
        f"goalguard: you have waited {_span(waited)} for {_name((), pending(case)[1])}. "
        "Check on the work, and stop it if it is stuck."
    )
    return Verdict("resume", "defer-deadline", "maxDeferMs", figures, message)


def _figures(jobs: Work, children: Work) -> Figures:
    return {"jobs": len(jobs), "children": len(children)}


def _name(jobs: Work, children: Work) -> str:
    kinds = (jobs, "background job"), (children, "subagent")
    return " and ".join(count(len(work), noun) for work, noun in kinds if work)


def _span(ms: int) -> str:
    return count(ms // 60_000, "minute") if ms >= 120_000 else count(round(ms / 1000), "second")

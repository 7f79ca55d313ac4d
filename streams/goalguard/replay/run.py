"""One replay or export, from opening its source to its result.

Each kind of source is imported only when it is used: logs need no Kafka client, and the topics no price table.
"""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from goalguard.errors import UserError
from goalguard.policy import files
from goalguard.replay import bundle, divergence, export, report, steps, summary, trial
from goalguard.replay.review import Review, Sink
from goalguard.replay.source import Findings, Progress, Scope, Source
from goalguard.replay.suggest import suggest, survey
from goalguard.replay.verify import Verifier
from goalguard_schemas.policy import Policy


@dataclass
class Request:
    path: Path | None
    scope: Scope
    policy: str | None = None
    verify: bool = False
    suggest: bool = False
    html: Path | None = None


@dataclass
class Outcome:
    result: summary.Result
    suggestion: str | None = None
    divergence: list[str] = field(default_factory=list)
    status: int = 0


def run(request: Request, sink: Sink, progress: Progress) -> Outcome:
    policy = files.read(request.policy)[0] if request.policy else None
    if request.html:
        report.check_target(request.html)
    path = request.path and request.path.expanduser()
    if path is None:
        outcome = _of_topics(request, policy, sink, progress)
    elif not path.exists():
        raise UserError(f"There is no {path}. Give a bundle, or harness logs such as ~/.dsh/sessions.")
    elif folder := bundle.find(path):
        outcome = _of_record(bundle.Bundle(folder), request, policy, sink, progress)
    elif request.verify:
        raise UserError(f"{path} is no bundle, and only a bundle or the topics hold decisions to verify.")
    else:
        outcome = _of_logs(path, request, policy, sink, progress)
    if outcome.result.is_unreadable:
        outcome.status = 1
    if request.html:
        report.write(outcome.result, request.html)
    return outcome


def export_topics(scope: Scope, out: Path, progress: Progress) -> tuple[bundle.Manifest, Findings]:
    from goalguard import settings
    from goalguard.replay import narrowing, topics

    export.check_vacant(out)
    with topics.connect(settings.load()) as source:
        narrowing.narrow(source, scope, progress, whole_fleet=False, pools=True)
        if source.extent.sessions is not None and not source.extent.sessions:
            raise UserError(
                f"No session matches {scope.describe()}, so nothing was written. `goalguard status` shows their labels."
            )
        return export.export(source, scope, out, progress), source.findings


def _of_topics(request: Request, policy: Policy | None, sink: Sink, progress: Progress) -> Outcome:
    from goalguard import settings
    from goalguard.replay import narrowing, topics

    with topics.connect(settings.load()) as source:
        shared = bool(policy and policy.budgets)
        narrowing.narrow(source, request.scope, progress, whole_fleet=shared, pools=request.verify)
        return _of_record(source, request, policy, sink, progress)


def _of_record(source: Source, request: Request, policy: Policy | None, sink: Sink, progress: Progress) -> Outcome:
    """Replays what a guard recorded: as it went, unless another policy is to be tried."""
    scope, timelines = request.scope, request.html is not None
    suggestion = verdict = None
    if request.suggest:
        suggestion = suggest([survey(scope, source, progress)], source.name)
        policy = files.parse(suggestion)
    if policy:
        if policy.budgets and (source.extent.sessions is not None or source.extent.start):
            source.findings.gaps.add("This bundle holds only some sessions, and the budgets count only their spend.")
        tally = trial.together(source, policy, scope, sink, progress, timelines)
    else:
        review = Review(source, scope, sink, timelines=timelines)
        if request.verify:
            verdict = Verifier(source, review).run(progress)
        else:
            steps.replay(source, review, progress)
        tally = review.finish()
    name = "these limits" if suggestion else request.policy
    outcome = Outcome(
        summary.Result(source.name, scope, tally.totals, tally.stories, source.findings, name), suggestion
    )
    if verdict:
        outcome.result.verdict, outcome.status = summary.conclude(verdict, source.findings)
        outcome.divergence = divergence.describe(verdict.first, source, progress) if verdict.first else []
    return outcome


def _of_logs(path: Path, request: Request, policy: Policy | None, sink: Sink, progress: Progress) -> Outcome:
    """Logs hold no policy, so a replay of them is always a what-if."""
    from goalguard.replay.logs.source import Logs

    scope, name, suggestion = request.scope, request.policy, None
    logs = Logs(path, scope.labels)
    if request.suggest:
        needs = logs.each_alone(partial(survey, scope), progress, None if scope.has_period else Policy())
        suggestion = suggest(needs, logs.name)
        policy, name = files.parse(suggestion), "these limits"
    elif policy is None:
        policy, name = files.parse(files.STARTER), "the starter policy"
    tally = trial.on_logs(logs, policy, scope, sink, progress, request.html is not None)
    filters = scope.model_copy(update={"labels": {}})  # here labels are given to the sessions, and select none
    return Outcome(summary.Result(logs.name, filters, tally.totals, tally.stories, logs.findings, name), suggestion)

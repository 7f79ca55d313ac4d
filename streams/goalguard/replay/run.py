"""One replay or export, from opening its source to its result."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from goalguard import settings
from goalguard.errors import UserError
from goalguard.policy import files
from goalguard.replay import bundle, divergence, export, report, steps, summary
from goalguard.replay.review import Review, Sink
from goalguard.replay.source import Findings, Progress, Scope, Source
from goalguard.replay.suggest import suggest
from goalguard.replay.verify import Verifier
from goalguard.replay.whatif import WhatIf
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
    policy, name = (files.read(request.policy)[0], request.policy) if request.policy else (None, None)
    if request.html:
        report.check_target(request.html)
    with _open(request, policy, progress) as (source, recorded):
        suggestion = suggest(source, request.scope, progress) if request.suggest else None
        if suggestion:
            policy, name = files.parse(suggestion), "these limits"
        elif policy is None and not recorded:
            policy, name = files.parse(files.STARTER), "the starter policy"
        review = Review(source, request.scope, sink, timelines=request.html is not None)
        verdict = None
        if policy is not None:
            _name_blind_spots(source, policy)
            WhatIf(policy, review).run(source, progress)
        elif request.verify:
            verdict = Verifier(source, review).run(progress)
        else:
            steps.replay(source, review, progress)
        stories = review.finish()
        outcome = Outcome(summary.Result(source.name, review.totals, stories, source.findings, name), suggestion)
        if verdict:
            outcome.result.verdict, outcome.status = summary.conclude(verdict, source.findings)
            outcome.divergence = divergence.describe(verdict.first, source, progress) if verdict.first else []
    if request.html:
        report.write(outcome.result, request.html)
    return outcome


def export_topics(scope: Scope, out: Path, progress: Progress) -> tuple[bundle.Manifest, Findings]:
    from goalguard.replay import narrowing, topics

    export.check_vacant(out)
    with topics.connect(settings.load()) as source:
        narrowing.narrow(source, scope, progress, whole_fleet=False, pools=True)
        if source.extent.sessions is not None and not source.extent.sessions:
            raise UserError("No session matches, so nothing was written. `goalguard status` shows their labels.")
        return export.export(source, scope, out, progress), source.findings


@contextmanager
def _open(request: Request, policy: Policy | None, progress: Progress) -> Iterator[tuple[Source, bool]]:
    """The source, and whether it holds a guard's decisions. Each imports its own heavy libraries."""
    path = request.path and request.path.expanduser()
    if path is None:
        from goalguard.replay import narrowing, topics

        with topics.connect(settings.load()) as source:
            shared = bool(policy and policy.budgets)
            narrowing.narrow(source, request.scope, progress, whole_fleet=shared, pools=request.verify)
            yield source, True
    elif not path.exists():
        raise UserError(f"There is no {path}. Give a bundle, or harness logs such as ~/.dsh/sessions.")
    elif folder := bundle.find(path):
        yield bundle.Bundle(folder), True
    elif request.verify:
        raise UserError(f"{path} is no bundle, and only a bundle or the topics hold decisions to verify.")
    else:
        from goalguard.replay.logs.source import open_logs

        with open_logs(path, request.scope.labels, progress) as logs:
            yield logs, False


def _name_blind_spots(source: Source, policy: Policy) -> None:
    if policy.budgets and (source.extent.sessions is not None or source.extent.start):
        source.findings.gaps.add("This bundle holds only some sessions, and the budgets count only their spend.")

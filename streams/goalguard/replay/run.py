"""One replay or export, from opening its source to its result.

Each kind of source is imported only when it is used: logs need no Kafka client, and the topics no price table.
"""

import tempfile
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from goalguard.errors import UserError
from goalguard.ledger.windows import bounds
from goalguard.policy import files
from goalguard.replay import bundle, divergence, export, incident, steps, summary, trial
from goalguard.replay.charges import Charges
from goalguard.replay.review import Review, Sink
from goalguard.replay.source import Progress, Scope, Source
from goalguard.replay.suggest import policy_in_force, prices_alone, suggest, survey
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
    name: str | None = None  # what to call a bundle, if not by its path


@dataclass
class Outcome:
    result: summary.Result
    suggestion: str | None = None
    divergence: list[str] = field(default_factory=list)
    status: int = 0


def run(request: Request, sink: Sink, progress: Progress) -> Outcome:
    policy = files.read(request.policy)[0] if request.policy else None
    if request.html:
        from goalguard.replay.report import page

        page.check_target(request.html)
    path = request.path and request.path.expanduser()
    if path is None:
        outcome = _of_topics(request, policy, sink, progress)
    elif not path.exists():
        raise UserError(f"There is no {path}. Give a bundle, or harness logs such as ~/.dsh/sessions.")
    elif folder := bundle.find(path):
        outcome = _of_record(bundle.Bundle(folder, request.name), request, policy, sink, progress)
    elif request.verify:
        raise UserError(f"{path} is no bundle, and only a bundle or the topics hold decisions to verify.")
    else:
        outcome = _of_logs(path, request, policy, sink, progress)
    if outcome.result.is_unreadable:
        outcome.status = 1
    if request.html:
        page.write(outcome.result, request.html)
    return outcome


def export_topics(
    scope: Scope, out: Path, progress: Progress, within: dict[str, str] | None = None, *, events_only: bool = False
) -> None:
    """Reads Kafka. `within` is the labels of the token that asks, which `scope` must include."""
    from goalguard import settings
    from goalguard.replay import narrowing, topics

    export.check_vacant(out)
    with topics.connect(settings.load()) as source:
        narrowing.narrow(source, scope, progress, pools=not events_only)
        if source.extent.sessions is not None and not source.extent.sessions and not events_only:
            raise UserError(
                f"No session matches {scope.describe()}, so nothing was written. `goalguard status` shows their labels."
            )
        export.export(source, out, progress, within, events_only=events_only)


def _of_topics(request: Request, policy: Policy | None, sink: Sink, progress: Progress) -> Outcome:
    from goalguard import settings
    from goalguard.replay import download

    found, needed = settings.load(), _needed_for(request.scope, policy)
    if download.is_needed(found):
        with tempfile.TemporaryDirectory(prefix="goalguard-replay-") as folder:
            download.bundle(needed, Path(folder), events_only=not request.verify)
            source = bundle.Bundle(Path(folder), f"the gateway at {found.url}")
            # The token's own labels have narrowed it too, and the summary should say so.
            request.scope = request.scope.model_copy(update={"labels": source.scope.labels | request.scope.labels})
            return _of_record(source, request, policy, sink, progress)
    from goalguard.replay import narrowing, topics

    with topics.connect(found) as live:
        narrowing.narrow(live, needed, progress, pools=request.verify)
        return _of_record(live, request, policy, sink, progress)


def _needed_for(scope: Scope, policy: Policy | None) -> Scope:
    """To try a budget, one needs all the sessions that share its pools, from the start of its window."""
    if policy is None or not policy.budgets:
        return scope
    labels = {
        name: value
        for name, value in scope.labels.items()
        if all(budget.per in (name, "session") or budget.match.get(name) == value for budget in policy.budgets)
    }
    since = scope.since and min(bounds(budget.window, budget.time_zone, scope.since)[0] for budget in policy.budgets)
    return Scope(labels=labels, since=since, until=scope.until)


def _of_record(source: Source, request: Request, policy: Policy | None, sink: Sink, progress: Progress) -> Outcome:
    """Replays what a guard recorded: as it went, unless another policy is to be tried."""
    scope, charges = request.scope, Charges()
    suggestion = verdict = None
    if request.suggest:
        base = policy_in_force(source.history)
        needs = [survey(scope, prices_alone(base), source, progress)]
        # A bundle that was exported with labels holds only their sessions, so it says nothing of the others'.
        suggestion, policy = suggest(needs, base, source.scope.labels | scope.labels)
    review = Review(source, scope, sink, timelines=request.html is not None, charges=charges)
    if policy:
        has, needed = source.scope, _needed_for(scope, policy)
        is_whole = (
            not has.session and has.labels.items() <= needed.labels.items() and (has.since or 0) <= (needed.since or 0)
        )
        if policy.budgets and not is_whole:
            source.findings.gaps.add(
                f"Only the sessions that match {has.describe()} are here. A budget that others share runs out sooner."
            )
        WhatIf(policy, review).run(source, progress)
    elif request.verify:
        verdict = Verifier(source, review).run(progress)
    else:
        steps.replay(source, review, progress)
    tally = review.finish()
    name = "these limits" if suggestion else request.policy and Path(request.policy).name
    result = summary.Result(source.name, scope, tally.totals, tally.stories, source.findings, name)
    if tally.totals.first is not None:
        first, last = tally.totals.first, tally.totals.last
        result.period = incident.examine(source, scope, charges, first, last, what_if=policy is not None)
    outcome = Outcome(result, suggestion)
    if verdict:
        result.verdict, outcome.status = summary.conclude(verdict, source.findings)
        outcome.divergence = divergence.describe(verdict.first, source, progress) if verdict.first else []
    return outcome


def _of_logs(path: Path, request: Request, policy: Policy | None, sink: Sink, progress: Progress) -> Outcome:
    """Logs hold no policy, so a replay of them is always a what-if."""
    from goalguard.replay.logs.source import Logs

    scope, name, suggestion = request.scope, request.policy, None
    logs = Logs(path, scope.labels)
    if request.suggest:
        base, name = policy_in_force(logs.history), "these limits"
        prices = prices_alone(base)
        needs = logs.each_alone(partial(survey, scope, prices), progress, None if scope.has_period else prices)
        suggestion, policy = suggest(needs, base, scope.labels)
    elif policy is None:
        policy, name = files.parse(files.STARTER), "the starter policy"
    tally = trial.on_logs(logs, policy, scope, sink, progress, request.html is not None)
    filters = scope.model_copy(update={"labels": {}})  # here labels are given to the sessions, and select none
    return Outcome(summary.Result(logs.name, filters, tally.totals, tally.stories, logs.findings, name), suggestion)

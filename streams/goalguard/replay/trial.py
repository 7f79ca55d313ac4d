"""Tries a policy on a source: on each session alone where that gives the same result, since it can use every core."""

import heapq
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from goalguard.replay.review import Review, Sink, Told
from goalguard.replay.source import Progress, Scope, Source
from goalguard.replay.tally import Tally
from goalguard.replay.whatif import WhatIf
from goalguard_schemas.policy import Policy

if TYPE_CHECKING:
    from goalguard.replay.logs.source import Logs


def _together(source: Source, policy: Policy, scope: Scope, sink: Sink, progress: Progress, timelines: bool) -> Tally:
    review = Review(source, scope, sink, timelines=timelines)
    WhatIf(policy, review).run(source, progress)
    return review.finish()


def on_logs(logs: "Logs", policy: Policy, scope: Scope, sink: Sink, progress: Progress, timelines: bool) -> Tally:
    """Sessions affect each other only through a budget, so without one each is replayed alone."""
    if policy.budgets:
        return _together(logs, policy, scope, sink, progress, timelines)
    whole, arrival = Tally(), count()
    waiting: list[tuple[int, int, Told]] = []
    dates_charges = timelines or scope.has_period
    results = logs.each_alone(partial(_alone, policy, scope, timelines), progress, None if dates_charges else policy)
    for root, (tally, decisions) in zip(logs.roots, results, strict=True):
        # Sessions come oldest first, so no decision that is yet to come is from before this one began.
        while waiting and waiting[0][0] < root.header.created_at:
            sink(*heapq.heappop(waiting)[2])
        whole.add(tally)
        for told in decisions:
            heapq.heappush(waiting, (told[1], next(arrival), told))
    for _, _, told in sorted(waiting):
        sink(*told)
    return whole


def _alone(policy: Policy, scope: Scope, timelines: bool, session: Source) -> tuple[Tally, list[Told]]:
    decisions: list[Told] = []
    tally = _together(session, policy, scope, lambda *told: decisions.append(told), lambda *_: None, timelines)
    return tally, decisions

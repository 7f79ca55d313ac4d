"""How often each rule stopped a goal, and how often a person disagreed. That tells a team what to enforce.

Stops come from the decisions topic and resumes from the events topic, in no order between them. So both are kept as
they come, in sets where a repeat changes nothing, and are paired when they are read.
"""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Container, Iterable
from typing import Any, NamedTuple

from goalguard.ledger.windows import MINUTE
from goalguard.views.slices import slices
from goalguard.views.store import Store
from goalguard_schemas.base import Model
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Reported
from goalguard_schemas.topics import DAY_MS, DECISIONS

RESUMED_WITHIN_MS = 10 * MINUTE
KEEP_MS = (DECISIONS.retention_days or 0) * DAY_MS
MAX_KEPT = 20_000
MAX_EXAMPLES = 5
_BY_OPERATORS = ("halted", "operator-block")  # these are no rule's


class _Stop(NamedTuple):
    session: str
    goal: str | None
    revision: int | None
    rule: str
    code: str
    dry_run: bool


class Example(Model):
    session: str
    at: int
    resumed_after_ms: int | None


class RuleRow(Model):
    rule: str  # a policy key, or `budget NAME`
    code: str
    dry_run: bool
    stopped: int  # goals, and sessions that had none; in a dry run, those that would have been
    resumed: int  # of those, by a person within ten minutes
    latest: list[Example]


def write_stops(store: Store, pipe: Any, answers: Iterable[Answer]) -> None:
    found = []
    for answer in answers:
        decision = answer.decision
        if decision and decision.action == "block" and decision.code not in _BY_OPERATORS:
            rule = decision.rule or decision.code
            if pool := decision.figures.get("pool"):
                rule = f"budget {str(pool).partition('/')[0]}"
            # A call that is refused after the goal was blocked names no goal, and must not count as a second stop.
            goal = decision.goal or answer.allowance.goal
            stop = _Stop(answer.key, goal, decision.revision, rule, decision.code, decision.dry_run)
            found.append((json.dumps(stop), answer.at))
    _keep(pipe, store.stops, found)


def write_resumes(store: Store, pipe: Any, events: Iterable[Reported]) -> None:
    """Every report after a resume states it again, and the first says when it was."""
    found = []
    for event in events:
        goal = event.report.goal
        if goal and goal.resumed and goal.resumed.code and goal.resumed.by in ("person", "operator"):
            found.append((json.dumps([event.key, goal.id, goal.resumed.code, goal.resumed.revision]), event.at))
    _keep(pipe, store.resumes, found)


def _keep(pipe: Any, key: str, found: list[tuple[str, int]]) -> None:
    """Each member keeps its earliest time."""
    if found:
        pipe.zadd(key, dict(sorted(found, key=lambda pair: -pair[1])), lt=True)
        pipe.zremrangebyrank(key, 0, -MAX_KEPT - 1)


async def kept_since(store: Store, now: int) -> int:
    """The time before which stops may be missing."""
    oldest = await store.redis.zrevrange(store.stops, MAX_KEPT - 1, MAX_KEPT - 1, withscores=True)
    return max([now - KEEP_MS, *(int(at) for _, at in oldest)])


async def by_rule(store: Store, since: int, instances: Container[str] | None) -> list[RuleRow]:
    """Counts the stops on those instances, or on all. A goal counts once for a rule, however often it was stopped."""
    resumes = defaultdict[tuple[str, str | None, str], list[tuple[int, int]]](list)
    async for (session, goal, code, revision), at in _read(store, store.resumes, since - MINUTE):
        resumes[session, goal, code].append((revision, at))
    # For each rule and goal: when it was last stopped, and how soon a person resumed it, if one did.
    rules = defaultdict[tuple[str, str, bool], dict[tuple[str, str | None], tuple[int, int | None]]](dict)
    async for fields, at in _read(store, store.stops, since):
        stop = _Stop(*fields)
        if instances is None or stop.session.partition("/")[0] in instances:
            goals = rules[stop.rule, stop.code, stop.dry_run]
            _, after = goals.pop((stop.session, stop.goal), (0, None))
            if after is None and not stop.dry_run:
                after = _resumed_after(stop, at, resumes.get((stop.session, stop.goal, stop.code), []))
            goals[stop.session, stop.goal] = at, after
    rows = [
        RuleRow(
            rule=rule,
            code=code,
            dry_run=dry_run,
            stopped=len(goals),
            resumed=sum(after is not None for _, after in goals.values()),
            latest=[
                Example(session=session, at=at, resumed_after_ms=after)
                for (session, _), (at, after) in reversed(list(goals.items())[-MAX_EXAMPLES:])
            ],
        )
        for (rule, code, dry_run), goals in rules.items()
    ]
    return sorted(rows, key=lambda row: (row.dry_run, -row.stopped, row.rule))


def _resumed_after(stop: _Stop, at: int, resumes: list[tuple[int, int]]) -> int | None:
    """The revision says that a resume came after the stop. Their times are by different clocks."""
    if stop.revision is None:
        return None
    later = [max(resumed_at - at, 0) for revision, resumed_at in resumes if revision > stop.revision]
    return min((ms for ms in later if ms <= RESUMED_WITHIN_MS), default=None)


async def _read(store: Store, key: str, since: int) -> AsyncIterator[tuple[list[Any], int]]:
    """Oldest first."""
    found = await store.redis.zrangebyscore(key, since, "+inf", withscores=True)
    async for some in slices(found):
        members, times = zip(*some, strict=True)
        for fields, at in zip(json.loads(f"[{','.join(members)}]"), times, strict=True):
            yield fields, int(at)

"""Stores what a session's timeline is made from: its decisions, orders, and the reports that changed something.

Marks are members of sorted sets, so a record that is read twice leaves one mark.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from goalguard.views import stops
from goalguard.views.records import Record, parsed
from goalguard.views.store import Store
from goalguard_schemas.amounts import Amount
from goalguard_schemas.base import PROBE, Model, Part
from goalguard_schemas.decisions import Answer, Decision
from goalguard_schemas.events import EVENT, Order, Reported
from goalguard_schemas.reports import Goal, Outcome, Report
from goalguard_schemas.topics import DAY_MS, EVENTS

MAX_MARKS = 300  # of each of the two kinds: routine never pushes out a decision that stopped something
MAX_REMEMBERED = 200_000
SPEND_EVERY_MS = 30_000
KEEP_MS = (EVENTS.retention_days or 0) * DAY_MS
KINDS = ("routine", "notable")


@dataclass(slots=True)
class Level(Part):
    """One report, as far as a timeline needs it. It is no pydantic model, as a replay keeps thousands in memory."""

    type: Literal["level"]
    at: int
    meter: str
    seq: int
    tokens: int = 0
    picos: int = 0  # only a replay knows it, as reports carry no cost
    goal: Goal | None = None
    at_gate: bool = False
    calls: tuple[int, int] | None = None  # a round that has ended, and its tool calls
    jobs: tuple[str, ...] = ()
    children: tuple[str, ...] = ()
    failed: Outcome | None = None
    ended: bool = False


class Decided(Model):
    type: Literal["decided"]
    at: int
    epoch: int
    serial: int
    cause: str
    decision: Decision


class Ordered(Model):
    type: Literal["ordered"]
    at: int
    order: Order


TimelineRecord = Level | Decided | Ordered
_MARK: TypeAdapter[TimelineRecord] = TypeAdapter(Annotated[TimelineRecord, Field(discriminator="type")])
_MARKS: TypeAdapter[list[TimelineRecord]] = TypeAdapter(list[Annotated[TimelineRecord, Field(discriminator="type")]])


def routine(decision: Decision) -> bool:
    return decision.action == "allow" and not decision.message


def level_of(report: Report, at: int, goal: Goal | None, spent: Amount) -> Level:
    return Level(
        type="level",
        at=at,
        meter=report.meter,
        seq=report.seq,
        tokens=spent.tokens,
        picos=spent.picos,
        goal=goal,
        at_gate=report.gate is not None and report.gate.kind == "round",
        calls=(report.round.number, report.round.calls) if report.round else None,
        jobs=report.jobs,
        children=report.children,
        failed=report.outcome if report.outcome and report.outcome.error else None,
        ended=report.ended,
    )


class LevelWriter:
    def __init__(self) -> None:
        # Only saves writes: an unchanged level adds nothing to a timeline.
        self._last: dict[str, tuple[int, int, int]] = {}

    async def write_events(self, store: Store, pipe: Any, records: Sequence[Record]) -> None:
        marks: list[tuple[str, str, TimelineRecord]] = []
        changed = []
        for event in parsed(records, EVENT.validate_json):
            if isinstance(event, Order):
                marks.append((event.key, "notable", Ordered(type="ordered", at=event.received, order=event)))
            elif isinstance(event, Reported) and (level := self._changed(event)):
                marks.append((event.key, "routine", level))
                changed.append(event)
        _add(store, pipe, marks)
        stops.write_resumes(store, pipe, changed)

    def _changed(self, event: Reported) -> Level | None:
        if event.instance.startswith(PROBE):
            return None
        report, goal = event.report, event.report.goal
        tokens = sum(map(sum, report.usage.values()))
        at_gate = report.gate is not None and report.gate.kind == "round"
        failed = report.outcome if report.outcome and report.outcome.error else None
        moved = goal and (goal.id, goal.revision, goal.phase, goal.rounds, goal.held)
        work = report.jobs, report.children, report.busy, report.ended
        shape = hash((report.meter, moved, at_gate, work, failed and failed.decision))
        last_shape, last_tokens, last_at = self._last.get(event.key, (0, 0, 0))
        if shape == last_shape and (tokens == last_tokens or (report.busy and event.at < last_at + SPEND_EVERY_MS)):
            return None
        if len(self._last) >= MAX_REMEMBERED:
            self._last.clear()
        self._last[event.key] = shape, tokens, event.at
        return level_of(report, event.at, goal, Amount(tokens))


async def write_decisions(store: Store, pipe: Any, records: Sequence[Record]) -> None:
    marks: list[tuple[str, str, TimelineRecord]] = []
    new = []
    # Most answers are only an allowance, and not worth parsing.
    for answer in parsed(
        (r for r in records if b'"decision":null' not in (r.value or b"")), Answer.model_validate_json
    ):
        if (decision := answer.decision) and not answer.restated and not answer.key.startswith(PROBE):
            mark = Decided(
                type="decided",
                at=answer.at,
                epoch=answer.epoch,
                serial=answer.serial,
                cause=answer.cause,
                decision=decision,
            )
            marks.append((answer.key, "routine" if routine(decision) else "notable", mark))
            new.append(answer)
    _add(store, pipe, marks)
    stops.write_stops(store, pipe, new)


def _add(store: Store, pipe: Any, marks: list[tuple[str, str, TimelineRecord]]) -> None:
    by_key = defaultdict[str, dict[str, int]](dict)
    for session, kind, mark in marks:
        by_key[store.key(kind, session)][_MARK.dump_json(mark, exclude_defaults=True).decode()] = mark.at
    for key, members in by_key.items():
        pipe.zadd(key, members)
        pipe.zremrangebyrank(key, 0, -MAX_MARKS - 1)
        pipe.pexpire(key, KEEP_MS)


async def read(store: Store, session: str) -> tuple[list[TimelineRecord], int | None]:
    """The marks, and the time before which some may have been dropped."""
    pipe = store.redis.pipeline(transaction=False)
    for kind in KINDS:
        pipe.zrange(store.key(kind, session), 0, -1)
    kept = [_MARKS.validate_json(f"[{','.join(members)}]") for members in await pipe.execute()]
    cut = max((marks[0].at for marks in kept if len(marks) >= MAX_MARKS), default=None)
    return [mark for marks in kept for mark in marks], cut

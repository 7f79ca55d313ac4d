"""Realistic events in bulk: the simulated fleet's sessions, recorded once and repeated under many names."""

import asyncio
import json
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from goalguard.clock import now_ms
from goalguard.control import History
from goalguard.demo.fleet import Habits
from goalguard.guard.rows import dump
from goalguard.guard.step import step as guard_step
from goalguard.list_prices import rates
from goalguard.policy.files import parse
from goalguard_schemas.control import PolicyApplied
from goalguard_schemas.wire import Send
from tests.bench import driver
from tests.fleet import virtual

_LIMITS = driver.limits() | {"maxUnattendedRounds": 500, "maxGoalRounds": 500, "maxTokens": "200M", "maxUsd": 250}
POLICY = json.dumps(
    {"limits": _LIMITS, "budgets": [{"name": "team", "per": "team", "window": "month", "maxUsd": "100M"}]}
)
# Long goals, so that each record is as large as one gets in use: a full window of 20 rounds.
HABITS = Habits(rounds=(150, 200), call_s=(2, 10), job_s=(5, 60), stall_chance=0, person_s=(120, 600))
TRACKS, RECORDED_S, MATURE_AFTER_S = 24, 1020, 420
SESSIONS_PER_INSTANCE, TEAMS = 20, 12

_INSTANCE, _SESSION, _TEAM, _TIME = "INSTANCE", "SESSION", "TEAM", 99_999_999_999_999


def policy_entry():
    return PolicyApplied(id="bench", who="bench", at=now_ms(), reason="", policy=parse(POLICY), text=POLICY)


def history():
    found = History()
    found.add(1, policy_entry())
    return found


@dataclass(frozen=True)
class Step:
    after_ms: int
    event: bytes
    frame: bytes
    seq: int
    gate: int | None  # the id of the gate that it opens
    heartbeat: bool


@dataclass(frozen=True)
class Track:
    """One recorded session: its record in mid-life, and what it reported from then on."""

    key: bytes
    row: bytes
    steps: list[Step]


class Copy:
    """A track under another name."""

    def __init__(self, number):
        self.track = tracks()[number % TRACKS]
        self.instance, self.team = (
            f"runner-{number // SESSIONS_PER_INSTANCE:05}",
            f"team-{number // SESSIONS_PER_INSTANCE % TEAMS}",
        )
        self.session = f"session-{number:08x}-0000-4000-8000-000000000000"
        self.key = self.named(self.track.key)
        self.phase_ms = 10_000 + number * 7919 % 100_000  # copies of a track start at scattered points of it
        self.start = max(1, bisect_left(self.track.steps, self.phase_ms, key=lambda step: step.after_ms))

    def named(self, text):
        text = text.replace(_INSTANCE.encode(), self.instance.encode()).replace(_TEAM.encode(), self.team.encode())
        return text.replace(_SESSION.encode(), self.session.encode())

    def event(self, step, at):
        return self.named(step.event).replace(b"%d" % _TIME, b"%d" % at)


def openings(sessions):
    """A (copy, step) pair for each session: its last report before those of `schedule`."""
    return [(copy, copy.track.steps[copy.start - 1]) for copy in map(Copy, range(sessions))]


def schedule(sessions, events):
    """That many (copy, step) pairs, in the order in which that many live sessions would make them."""
    horizon, timed = 1.3 * 1000 * _seconds_between_reports() * events / sessions, []
    for copy in map(Copy, range(sessions)):
        for step in islice(copy.track.steps, copy.start, None):
            if step.after_ms > copy.phase_ms + horizon:
                break
            timed.append((step.after_ms - copy.phase_ms, step.seq, copy, step))
    assert len(timed) >= events, "too few sessions for so many events"
    timed.sort(key=lambda item: item[:2])
    return [(copy, step) for _, _, copy, step in timed[:events]]


def sessions_for(rate):
    """How many live sessions send that many reports a second."""
    return round(rate * _seconds_between_reports())


def _seconds_between_reports():
    return TRACKS * (RECORDED_S - MATURE_AFTER_S) / sum(len(track.steps) for track in tracks())


def records(plan):
    at = now_ms()
    return [(copy.key, copy.event(step, at)) for copy, step in plan]


def rows(sessions):
    return [(copy.key, copy.named(copy.track.row)) for copy in map(Copy, range(sessions))]


@cache
def tracks():
    guard = virtual.VirtualGuard(POLICY)

    async def record():
        async with guard.fleet(seed=1) as fleet:
            for number in range(TRACKS):
                fleet.add(f"recorded-{number}", {"team": "recorded"}, HABITS)
            fleet.start()
            await asyncio.sleep(RECORDED_S)

    virtual.run(record())
    by_session = defaultdict(list)
    for event in guard.events:
        by_session[event.key].append(event)
    found = [_track(events) for events in by_session.values() if events[0].at < virtual.START_MS + 60_000]
    assert len(found) == TRACKS
    return found


def _track(events):
    mature, shift = virtual.START_MS + MATURE_AFTER_S * 1000, now_ms() - virtual.START_MS - RECORDED_S * 1000
    session, steps, rules = None, [], history()
    for recorded in events:
        report = replace(recorded.report, session=_SESSION)
        at = recorded.at + shift if recorded.at < mature else _TIME
        listed = {model: rates(model, virtual.START_MS) for model in report.usage}
        change = {"instance": _INSTANCE, "labels": {"team": _TEAM, "env": "ci"}, "report": report, "rates": listed}
        event = recorded.model_copy(update=change | {"at": at, "received": at})
        if recorded.at < mature:
            session, _ = guard_step(session, event, rules)
        else:
            frame = Send(report=report).to_json()
            gate = report.gate.id if report.gate and not report.heartbeat else None
            steps.append(Step(recorded.at - mature, event.to_json(), frame, report.seq, gate, report.heartbeat))
    return Track(session.key.encode(), dump(session), steps)

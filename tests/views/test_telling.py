"""The parts of the read model that need no service: timelines, periods and freshness."""

from datetime import datetime

import pytest

from goalguard.views.period import period
from goalguard.views.progress import freshness
from goalguard.views.timeline import summarise, tell
from goalguard.views.timeline_store import Level
from goalguard_schemas.reports import Goal

GOAL = {"id": "g", "revision": 1, "phase": "active", "armed": True, "rounds": 0}


def level(at, meter, seq, tokens=0, goal=None, **fields):
    return Level(type="level", at=at, meter=meter, seq=seq, tokens=tokens, goal=Goal(**GOAL | (goal or {})), **fields)


def at(text):
    return int(datetime.fromisoformat(text).timestamp()) * 1000


def test_a_timeline_survives_resent_reports_and_a_restart():
    marks = [
        level(10, "a", 1),
        level(21, "a", 2, 100, {"rounds": 1}, children=("c",)),
        level(20, "a", 3, 150, {"rounds": 1}, children=("c",), at_gate=True, calls=(1, 2)),
        level(35, "a", 2, 100, {"rounds": 1}, children=("c",)),
        level(30, "a", 4, 190, {"rounds": 1, "phase": "paused"}),
        level(40, "b", 1, 0, {"rounds": 1, "phase": "paused"}),
        level(50, "b", 9, 70, {"rounds": 4, "resumed": {"by": "person", "revision": 3, "round": 1}}, ended=True),
    ]
    assert [(entry.text, entry.tokens) for entry in tell(marks)] == [
        ("attached", 0),
        ("new goal g", 0),
        ("round 1", 150),
        ("child started: c", 0),
        ("model calls outside a round", 40),
        ("child settled: c", 0),
        ("goal paused on the host", 0),
        ("attached again", 0),
        ("found goal g, paused at round 1", 0),
        ("goal resumed by a person", 0),
        ("rounds 2 to 4", 70),
        ("ended", 0),
    ]


def test_runs_of_like_rounds_are_folded_and_keep_their_totals():
    marks = [level(0, "a", 1)]
    for number in range(1, 101):
        calls = 0 if number > 95 else 2
        marks.append(level(number, "a", 1 + number, 10 * number, {"rounds": number}, calls=(number, calls)))
    marks[50].jobs = ("build",)

    assert [(entry.text, entry.calls, entry.tokens) for entry in summarise(tell(marks))[2:]] == [
        ("rounds 1 to 50", 100, 500),
        ("job started: build", None, 0),
        ("round 51", 2, 10),
        ("job settled: build", None, 0),
        ("rounds 52 to 95", 88, 440),
        ("rounds 96 to 100", 0, 50),
    ]


@pytest.mark.parametrize(
    ("since", "until", "zone", "start", "end"),
    [
        ("", "", "", "2026-03-01T00:00Z", "2026-03-20T10:21Z"),
        ("90m", "", "", "2026-03-20T08:50Z", "2026-03-20T10:21Z"),
        ("", "2026-02-28", "", "2026-02-01T00:00Z", "2026-03-01T00:00Z"),
        ("2026-03-08", "2026-03-08", "America/New_York", "2026-03-08T05:00Z", "2026-03-09T04:00Z"),
        ("2026-03-08 09:00", "2026-03-08T12:00+02:00", "Asia/Tokyo", "2026-03-08T00:00Z", "2026-03-08T10:00Z"),
    ],
)
def test_a_period_is_whole_minutes_or_old_hours_and_includes_its_last_date(since, until, zone, start, end):
    assert period(since, until, zone, None, at("2026-03-20T10:20Z"))[:2] == (at(start), at(end))


@pytest.mark.parametrize(
    ("behind_s", "state", "cause"),
    [
        ({"tables": 1, "guard": 3, "spend": 1, "trail": 1}, "live", ""),
        ({"tables": 19, "guard": 21, "spend": 19, "trail": 19}, "stale", "view agent"),
        ({"tables": 1, "guard": 21, "spend": 1, "trail": 1}, "stale", "workers"),
        ({"tables": 1, "guard": 3, "spend": 1}, "rebuilding", "still being read"),
    ],
)
def test_freshness_names_the_part_that_is_behind(behind_s, state, cause):
    now = at("2026-03-20T10:20Z")
    view = freshness({name: str(now - 1000 * seconds) for name, seconds in behind_s.items()}, now)
    assert (view.state, view.as_of) == (state, now - 1000 * behind_s["guard"])
    assert cause in (view.message or "")


def test_a_person_who_takes_a_halt_s_stop_over_is_in_the_timeline():
    halted = {"phase": "blocked", "code": "halted", "held": "halted"}
    marks = [level(1, "a", 2, goal=halted), level(2, "a", 3, goal=halted | {"held": None})]

    assert tell(marks)[-1].text == "a person took the stop over, so the goal stays stopped"

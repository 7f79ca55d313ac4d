"""Which reports may wait for company."""

from goalguard.gateway.kafka import crowd
from goalguard.gateway.sockets.instance import Route
from goalguard_schemas.reports import Report

GOAL = {"id": "g", "revision": 1, "phase": "active", "armed": True, "rounds": 0}


def report(**fields):
    return Report(**{"session": "s", "created_at": 1, "meter": "m", "seq": 1, "clock": 0, "goal": GOAL} | fields)


def test_a_model_call_waits_for_no_batch_and_only_counts_always_do():
    route = Route(None, 0)
    route.note(None, report())
    assert route.haste_of(report(gate={"id": 1, "kind": "call"})) == route.haste_of(report(ended=True)) == "now"
    for news in {"gate": {"id": 1, "kind": "round"}}, {"heartbeat": True}, {"goal": GOAL | {"revision": 2}}:
        assert route.haste_of(report(**news)) == "soon"
    for counts in {"usage": {"a/b": (1, 0, 0, 0)}}, {"heartbeat": True, "routine": True}:
        assert route.haste_of(report(**counts)) == "routine"


def test_a_fleet_is_busy_by_its_sessions_and_not_by_its_reports(monkeypatch):
    fleet, now = crowd.Crowd(), [100]
    monkeypatch.setattr(crowd, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    for number in range(10_000):
        fleet.note(b"%d" % (number % (crowd.BUSY_SESSIONS - 1)))
    assert not fleet.is_busy
    for session in b"one more", b"0":
        fleet.note(session)
    assert fleet.is_busy
    for still_busy in True, False:
        now[0] += crowd.PERIOD_S
        fleet.note(b"0")
        assert fleet.is_busy == still_busy

"""All control versions share one store of grants and corrections, and each must still see only its own past."""

import tracemalloc

from goalguard.control import History
from goalguard_schemas.amounts import Amount
from goalguard_schemas.control import Correction, Grant, GrantRevoked


def history_of(entries):
    history = History()
    for version, (kind, fields) in enumerate(entries, 1):
        history.add(version, kind(id=f"e{version}", who="ops", at=0, reason="", **fields))
    return history


def grant(expires, pool="b/"):
    return Grant, {"pool": pool, "amount": Amount(1), "expires": expires}


def test_a_version_sees_the_grants_and_corrections_of_its_own_time():
    correction = Correction, {"pool": "b/", "amount": Amount(1), "within": 50}
    history = history_of([grant(200), grant(100), (GrantRevoked, {"grant": "e1"}), correction, grant(300, "other/")])

    def grants(version, now):
        return [each.id for each in history.at(version).grants_of("b/", now)]

    assert [grants(version, 99) for version in range(6)] == [[], ["e1"], ["e2", "e1"], ["e2"], ["e2"], ["e2"]]
    assert grants(2, 100) == ["e1"]
    assert [len(history.at(version).corrections_of("b/", 50, 51)) for version in (3, 4)] == [0, 1]
    assert history.latest.corrections_of("b/", 0, 50) == history.latest.corrections_of("b/", 51) == []


def test_a_grant_takes_little_memory_however_many_are_in_force():
    count = 3000
    tracemalloc.start()
    history = history_of([grant(100)] * count)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(history.latest.grants_of("b/", 0)) == count
    assert used / count < 1200

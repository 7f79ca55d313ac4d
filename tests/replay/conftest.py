import json
import shutil

import pytest

from goalguard.demo.fleet import Habits
from goalguard_schemas.amounts import Amount
from goalguard_schemas.control import Grant
from tests.replay.recording import record_fleet

POLICY = """
limits: {maxBarrenRounds: 3, maxRepeatedRounds: 3, maxTokens: 900k}
budgets: [{name: daily, per: team, window: day, maxTokens: 1M}]
"""


@pytest.fixture(scope="session")
def recording():
    """A short run with waits, blocks, a spent budget and a grant."""

    def grant(guard):
        guard.apply(Grant, pool="daily/a", amount=Amount(tokens=1_000_000), expires=10**13)

    habits = Habits(rounds=(4, 10), job_chance=0.2, stall_chance=0.3, call_tokens=(20_000, 40_000))
    return record_fleet(POLICY, habits, instances=4, seconds=80, midway=grant)


@pytest.fixture(scope="session")
def original(recording, tmp_path_factory):
    return recording.save(tmp_path_factory.mktemp("bundle"))


@pytest.fixture
def bundle(original, tmp_path):
    """A copy to spoil."""
    return shutil.copytree(original, tmp_path / "bundle")


ODD_VALUES = (None, True, -1, 0, 1, 1.5, 10**13 - 1, 10**14 - 1, 2**53 - 1, 10**30, "", "\ud800", "<b>", "a/b", [], {})


def _places(value):
    keys = value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def _spoil(chance, data):
    rows = data.split(b"\n")
    if chance.random() < 0.7 and data.startswith(b"{"):
        for number in chance.choices(range(len(rows)), k=8):
            if rows[number]:
                row = json.loads(rows[number])
                holder, key = chance.choice(list(_places(row)))
                holder[key] = chance.choice(ODD_VALUES)
                rows[number] = json.dumps(row).encode()
        if chance.random() < 0.2:
            rows.insert(chance.randrange(len(rows)), rows.pop(chance.randrange(len(rows))))
        return b"\n".join(rows)
    start = chance.randrange(len(data))
    return data[:start] + chance.randbytes(chance.randrange(9)) + data[start + chance.choice([1, 50, 5000, 10**9]) :]


@pytest.fixture
def spoil():
    """`spoil(random, data)` gives JSON Lines odd values, or any file a hole."""
    return _spoil

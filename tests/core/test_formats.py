"""The published schemas match the models, and what format version 1 stored still opens. Never rewrite the samples."""

import json
from functools import reduce
from operator import getitem
from pathlib import Path

import jsonschema
import pytest

from goalguard.guard import rows as sessions
from goalguard.guard.rules import LIMITS
from goalguard.ledger import state as pools
from schemas.generate import FOLDER, SCHEMAS, render

EXAMPLES = sorted((FOLDER / "examples").glob("*.json"))


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_json_schema_is_current(name):
    assert (FOLDER / f"{name}.json").read_text("utf-8") == render(name), "run: python schemas/generate.py"


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_fits_its_schema_and_is_read_whole(path):
    name, example = path.name.partition(".")[0], json.loads(path.read_bytes())
    jsonschema.validate(example, json.loads((FOLDER / f"{name}.json").read_bytes()))
    assert holds(json.loads(SCHEMAS[name].validate_json(path.read_bytes()).to_json()), example)


STORED = json.loads(Path(__file__).with_name("stored-v1.json").read_bytes())
MOVED = {  # from a field of version 1 to where it is now; any other kept its place
    "heard": "last_report_at",
    "said": "last_decisions",
    "dry": "last_dry_run",
    "forgotten": "tokens.evicted_until",
    "last": "tokens.last_charge",
    **{name: f"tokens.{name}" for name in ("meters", "total", "call_size", "estimated", "slices", "slice_count")},
    "goal.round_base": "bases.maxGoalRounds",
    "goal.renewed": "goal.last_resume",
    "goal.orphan": "goal.pause_before_restart",
    "goal.judged": "rounds.last_counted_round",
    "goal.idle": "rounds.last_was_empty",
    "goal.seen": "rounds.recent_fingerprints",
    **{f"goal.{name}": f"rounds.{name}" for name in ("barren", "repeated")},
    **{
        f"goal.{name}": f"residency.{name}"
        for name in ("waiting_since", "overdue", "released_round", "runs", "bypassed")
    },
}


def test_a_session_of_version_1_is_read_whole():
    [row] = map(json.loads, STORED["sessions"].values())
    # Fields that the sample leaves at their defaults, where a field that was dropped would go unnoticed.
    row |= {"forgotten": 5, "dry": "no-progress", "estimated": True}
    row["goal"] |= {"round_base": 1, "barren": 2, "repeated": 3, "waiting_since": 4, "overdue": ["bash-1"]}
    row["goal"] |= {"released_round": 2, "bypassed": True, "orphan": ["jobs-pending", 3]}
    row["goal"]["base"] = {"tokens": 600, "picos": 1_000_000_000}
    session = sessions.load(json.dumps(row).encode())
    assert sessions.load(sessions.dump(session)) == session

    now = json.loads(sessions.dump(session))
    then = row | {f"goal.{name}": value for name, value in row["goal"].items()}
    for name in then.keys() - {"v", "goal", "goal.base", "goal.blocked_round", "told"}:
        assert holds(reduce(getitem, MOVED.get(name, name).split("."), now), then[name]), name
    assert now["sent_bounds"][:3] == row["told"][:3]
    used = {limit.key: limit.used(session) for limit in LIMITS}
    assert (used["maxTokens"], used["maxUsd"], used["maxGoalRounds"]) == (19_000, 3_600_000_000, 3)


def test_a_session_of_a_later_version_is_refused():
    [row] = map(json.loads, STORED["sessions"].values())
    later = json.loads(sessions.dump(sessions.load(json.dumps(row).encode()))) | {"v": 3}
    with pytest.raises(ValueError, match="Input should be 2"):
        sessions.load(json.dumps(later).encode())


def test_a_pool_of_version_1_is_read_whole():
    [pool] = pools.restore({key: row.encode() for key, row in STORED["pools"].items()}).values()
    pool.touched = set(pool.accounts)
    written = {key: json.loads(row) for key, row in pools.take_changed_rows(pool)}
    stored = {key: json.loads(row) for key, row in STORED["pools"].items()}
    del stored[pool.key]["recent"]  # a second copy of the last minutes of `spend`
    assert holds(written, stored)


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then

"""The parts of a partition that need no Kafka."""

import asyncio
import json
import logging
import random
from types import SimpleNamespace

from goalguard import logs
from goalguard.control import History
from goalguard.worker.runtime.agent_spec import AgentSpec
from goalguard.worker.runtime.deadlines import MAX_STALE_ENTRIES, Deadlines
from goalguard.worker.runtime.table_partition import TablePartition
from goalguard_schemas import topics


def _step(state, word, _):
    """A state is a set of words, and a row for each."""
    state = state or {"fresh": set(), "all": set()}
    state["all"].add(word)
    state["fresh"].add(word)
    if word == "throw":
        raise ValueError(word)
    return None if word == "delete" else state, []


def _record(word):
    return SimpleNamespace(value=word.encode(), timestamp_type=0)


def _dump(key, state):
    fresh, state["fresh"] = state["fresh"], set()
    return [(key + b" " + word.encode(), b"x" * (10**6 if word == "huge" else 1)) for word in fresh]


WORDS = AgentSpec(
    name="words",
    source=topics.EVENTS,
    changelog=topics.SESSIONS_TABLE,
    destinations={},
    parse=bytes.decode,
    step=_step,
    time_of=lambda _: 0,
    wake_at=lambda *_: 0,
    dump=_dump,
    load=lambda _, rows: {"fresh": set(), "all": {row.split()[1].decode() for row in rows}},
    owner=lambda row: row.split()[0],
)


async def test_a_snapshot_is_the_state_at_its_start_whatever_happens_meanwhile():
    dice, states = random.Random(1), TablePartition(WORDS, History(), None)
    truth, changelog = {}, set()

    def act():
        key, word = b"%d" % dice.randrange(150), dice.choice(["delete", "throw", *"abcdef"])
        try:
            states.step(key, word)
        except ValueError:
            states.undo(key)
        else:
            states.keep(key, _record(word))
            truth[key] = set() if word == "delete" else truth.get(key, set()) | {word}
        assert (states.get(key) or {"all": set()})["all"] == truth.get(key, set())
        if dice.random() < 0.02:
            states.trim()

    interleaved = 0
    for _ in range(100):
        for _ in range(dice.randrange(300)):
            act()
        expected = {key + b" " + word.encode() for key, words in truth.items() for word in words}
        snapshot = asyncio.create_task(states.snapshot())
        await asyncio.sleep(0)
        while not snapshot.done():
            interleaved += 1
            for _ in range(20):
                act()
            await asyncio.sleep(0)
        for row, value in snapshot.result():
            (changelog.add if value else changelog.remove)(row)
        assert changelog == expected
    assert interleaved > 100


async def test_a_state_too_large_to_save_goes_back_to_its_last_snapshot():
    lost = []
    states = TablePartition(WORDS, History(), lambda key, _: lost.append(key))
    for word, rows in ("small", 1), ("huge", 0):
        states.step(b"key", word)
        states.keep(b"key", _record(word))
        assert len(await states.snapshot()) == rows
    assert lost == [b"key"]
    assert states.get(b"key")["all"] == {"small"}


def test_deadlines_keep_the_earliest_and_stay_bounded():
    deadlines = Deadlines()
    for at in range(100_000, 10, -1):
        deadlines.no_later_than(b"busy", at)
    deadlines.no_later_than(b"busy", 500)
    deadlines.no_later_than(b"gone", 5)
    deadlines.forget(b"gone")
    assert len(deadlines._heap) <= MAX_STALE_ENTRIES + 5
    assert list(deadlines.pop_due(10)) == []
    assert list(deadlines.pop_due(11)) == [b"busy"]
    assert list(deadlines.pop_due(10**6)) == []


def test_a_flood_in_the_log_is_held_back_and_counted():
    repeats, lines = logs.Repeats(), logs.Lines("worker", plain=False)
    records = [
        logging.makeLogRecord({"name": "aiokafka", "msg": "down\n%s", "args": (n,), "created": n / 100})
        for n in range(100 * logs.REPEAT_WINDOW_S + 1)
    ]
    shown = [json.loads(lines.format(record)) for record in records if repeats.filter(record)]
    assert [line["message"] for line in shown] == ["down\n0", "down\n1", "down\n2", "down\n3000"]
    assert shown[-1]["suppressed"] == 2997
    assert "\n" not in logs.Lines("worker", plain=True).format(records[0])

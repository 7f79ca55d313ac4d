"""Deadlines, expiry and bad records."""

import base64

from goalguard.clock import now_ms
from goalguard.guard.state import SESSION_MS
from goalguard.kafka import provision
from goalguard.kafka.partition_writer import partition_of
from goalguard.ledger.windows import DAY
from goalguard_schemas import topics
from goalguard_schemas.events import Tick
from goalguard_schemas.fleet import DeadLetter
from tests.kafka_admin import delete_topics
from tests.services import PARTITIONS
from tests.worker.driver import until


async def test_a_deadline_outlives_a_restart_and_brings_one_tick(driver):
    await driver.apply("limits: {maxDeferMs: 1000}")
    [session], worker = driver.sessions(1), driver.start("saves_late")  # which also never ticks
    session.level["jobs"] = ("build",)
    assert (await session.gate()).decision.code == "jobs-pending"
    session.goal |= {"phase": "paused", "armed": False, "revision": 2, "held": "jobs-pending"}
    await session.heartbeat(busy=False)
    worker.stop()

    driver.start("slow_outputs")  # the tick stays outstanding while the deadline is looked at many times
    answer = await session.answer(lambda answer: answer.cause == "tick", "the deadline")
    assert (answer.decision.action, answer.decision.code) == ("resume", "defer-deadline")
    await driver.settle()
    assert len([record for record in await driver.records(topics.EVENTS) if b'"tick"' in record.value]) == 1


async def test_bad_records_become_dead_letters_and_harm_nothing(driver):
    await driver.apply("budgets: [{name: all, window: month, maxTokens: 1000000000}]")
    [session] = driver.sessions(1)
    home = partition_of(session.key.encode(), PARTITIONS)
    expected = {}

    async def bad(cause, key, value, topic=topics.EVENTS, partition=home):
        written = await (await driver.send(topic, key, value, partition))
        expected[f"{written.topic}/{written.partition}/{written.offset}"] = cause, (value or b"")[:4096]

    await session.report(1000)
    await bad("Invalid JSON", session.key, b"\xff\xfe not JSON")
    await bad("Invalid JSON", session.key, None)
    await bad("Invalid JSON", session.key, b"[" * 500_000)
    await bad("Invalid JSON", "all/", b"{", topics.LEDGER)
    await bad("v: Input should be 1", session.key, session.event().to_json().replace(b'"v":1', b'"v":99'))
    await bad("its content is for", "another/key/1", session.event().to_json())
    await bad("its content is for", None, session.event().to_json())
    await bad("murmur2", session.key, session.event().to_json(), partition=(home + 1) % PARTITIONS)
    await bad("worker's own", "#position", Tick(key="#position", received=1, control=0).to_json())
    await bad("control version 99", session.key, session.event().model_copy(update={"control": 99}).to_json())
    await bad("ZeroDivisionError", session.key, session.event(acts=13, usage={"other": (7, 7, 7, 7)}).to_json())
    worker = driver.start("step_throws")
    await session.heartbeat(1000)
    await driver.settle()
    await bad("ZeroDivisionError", session.key, session.event(acts=13, usage={"other": (7, 7, 7, 7)}).to_json())
    await session.heartbeat(1000, busy=False)

    await driver.settle()
    letters = [DeadLetter.model_validate_json(record.value) for record in await driver.records(topics.DEAD_LETTERS)]
    assert sorted(letter.key for letter in letters) == sorted(expected)
    for letter in letters:
        cause, value = expected[letter.key]
        assert cause in letter.cause
        assert base64.b64decode(letter.value or "") == value
    assert (await driver.saved_sessions())[session.key].tokens.total.tokens == 3000
    spent = (await driver.saved_pools())["all/"].accounts[session.key].total.tokens
    assert spent == 3000
    assert 'goalguard_dead_letters_total{topic="events"} 11.0' in driver.metrics(worker)


async def test_a_silent_session_expires_and_a_record_from_the_future_stalls_nobody_where_kafka_stamps_nothing(driver):
    await driver.trust_writers_clocks(topics.EVENTS)
    await driver.apply("budgets: [{name: all, window: month, maxTokens: 1000000000}]")
    old, ahead, right = driver.sessions(3)
    await old.report(received=now_ms() - SESSION_MS - 1, busy=False)
    await ahead.report(700, received=now_ms() + 40 * DAY)
    driver.start()
    for session in right, ahead:
        await session.report(gate={"id": 9, "kind": "call"})
        await session.answer(lambda answer: answer.gate and answer.decision.action == "allow", "the gate to open")

    async def is_put_right():
        sessions, pool = await driver.saved_sessions(), (await driver.saved_pools()).get("all/")
        return old.key not in sessions and pool and pool.totals.now <= now_ms() and pool.totals.booked.tokens == 700

    await until(is_put_right, "the old session's tombstone, and the pool to be in the present")


async def test_an_events_topic_that_was_made_anew_is_read_from_its_start(driver):
    [session], worker = driver.sessions(1), driver.start()
    for _ in range(3):
        await session.heartbeat(1000)
    worker.stop()
    await delete_topics(driver.settings, [topics.EVENTS])
    assert await provision.create(driver.settings) == [topics.EVENTS.name(driver.settings.prefix)]
    await driver.renew_producer()

    await (await session.report(1000, heartbeat=True))
    worker = driver.start()
    await session.answer(lambda answer: answer.seq == 4)
    await driver.settle()
    assert (await driver.saved_sessions())[session.key].tokens.total.tokens == 4000
    assert "made anew" in worker.tail()

"""The view agent on real Kafka and a Redis of its own, which these tests wipe and kill. No worker runs: they write the
records that one would, so that repeats, aborted snapshots and damage come exactly when wanted."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest
from aiokafka import AIOKafkaProducer
from redis.asyncio import Redis

from goalguard.clock import now_ms
from goalguard.control import History
from goalguard.formats.times import show_time
from goalguard.guard.rows import dump
from goalguard.guard.step import step
from goalguard.kafka import provision
from goalguard.kafka.connection import client_options
from goalguard.ledger.windows import DAY, HOUR, MINUTE
from goalguard.views import agent, pacer, progress, spike_watch, timeline_store, writer_lock
from goalguard.views.errors import NotFound, Unavailable
from goalguard.views.model import ReadModel
from goalguard.views.rates import Series
from goalguard.views.roster import Roster
from goalguard.views.store import Store
from goalguard_schemas import topics
from goalguard_schemas.amounts import PICOS_PER_USD
from goalguard_schemas.changelog import POSITION, Position
from goalguard_schemas.events import Reported
from goalguard_schemas.fleet import DeadLetter, Presence
from goalguard_schemas.ledger import Spend
from tests import services

GOAL = {"id": "goal", "revision": 1, "phase": "active", "armed": True, "rounds": 0}


@pytest.fixture
async def rig(kafka, server):
    settings = services.fresh_settings(kafka, server.url)
    await provision.create(settings, 1)
    async with AIOKafkaProducer(**client_options(settings)) as producer:
        made = Rig(settings, producer)
        await made.roster.load([])
        yield made
        await made.view.close()
    services.remove(settings)


class Rig:
    def __init__(self, settings, producer):
        self.settings, self.producer, self.roster = settings, producer, Roster(History())
        self.view = ReadModel(settings, History(), self.roster)

    async def write(self, topic, key, value):
        await self.producer.send_and_wait(topic.name(self.settings.prefix), value, key.encode())

    async def snapshot(self, event):
        await self.write(topics.SESSIONS_TABLE, event.key, dump(step(None, event, History())[0]))

    async def applied(self, offset, timestamp):
        position = Position(offset=offset, timestamp=timestamp, partitions=1)
        await self.write(topics.SESSIONS_TABLE, POSITION.decode(), position.to_json())

    async def spend(self, key, tokens, picos, hour=None, at=None, **labels):
        """With an `hour` it has no time of its own, as in the first format."""
        at = None if hour else at or now_ms()
        fields = {"session": "host/main/1", "instance": "host", "labels": labels, "model": "m", "estimated": False}
        spend = Spend(key=key, hour=hour or at - at % HOUR, at=at, tokens=(tokens, 0, 0, 0), picos=picos, **fields)
        await self.write(topics.SPEND, key, spend.to_json())

    @asynccontextmanager
    async def agent(self):
        task = asyncio.create_task(agent.run(self.settings))
        try:
            yield task
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def until(self, query, test=bool):
        async with asyncio.timeout(services.WAIT_S):
            while True:
                with suppress(Unavailable, NotFound):
                    if test(answer := await query()):
                        return answer
                await asyncio.sleep(0.05)

    async def keys(self, **within):
        return [row.key for row in (await self.view.sessions(within)).sessions]

    async def total(self):
        return (await self.view.report({}, ["model"], "30d", "", "", "")).total


def reported(session="main", *, instance="host", labels=None, at=None, seq=1, **fields):
    report = {"session": session, "createdAt": 1, "meter": "m", "seq": seq, "clock": seq, "goal": GOAL, "busy": True}
    at = at or now_ms()
    return Reported(received=at, at=at, control=0, instance=instance, labels=labels or {}, report=report | fields)


def connected(instance):
    hello = {"type": "hello", "connector": "0.1.0", "harness": "0.2.1rc2"}
    return Presence(
        key=f"{instance}/g", instance=instance, labels={}, at=now_ms(), connections=1, synced=0, hello=hello
    )


async def test_the_largest_spend_stands_and_is_exact_past_64_bits(rig):
    huge = 2**64 + 1
    await rig.spend("a", 5, huge)
    await rig.spend("a", 3, 7)
    await rig.write(topics.SPEND, "b", b"not JSON")
    async with rig.agent():
        assert (await rig.until(rig.total)).tokens == 5
    await rig.spend("a", 4, 9)
    await rig.spend("c", 1, huge, hour=(now_ms() - 2 * DAY) // HOUR * HOUR)
    async with rig.agent():
        total = await rig.until(rig.total, lambda total: total.tokens > 5)
        days = (await rig.view.report({}, ["day"], "30d", "", "Asia/Tokyo", "")).groups
    assert (total.tokens, total.usd) == (6, "36893488.147419103234")
    assert [day.tokens for day in days] == [1, 5]


async def test_spend_that_arrives_late_is_reported_when_it_happened_and_is_no_present_rate(rig):
    hour = (now_ms() - 3 * HOUR) // HOUR * HOUR
    await rig.spend("now", 1, 10)
    async with rig.agent():
        await rig.until(rig.total)
        for tokens, minute in ((100, 5), (100, 5), (130, 20), (137, 40)):
            await rig.spend("late", tokens, tokens, at=hour + minute * MINUTE)
        await rig.until(rig.total, lambda total: total.tokens == 138)
        for by in ("model", "instance", "session"):
            assert (
                await rig.view.report({}, [by], show_time(hour + 10 * MINUTE), show_time(hour + 25 * MINUTE), "", "")
            ).total.tokens == 30
            assert (await rig.view.report({}, [by], "15m", "", "", "")).total.tokens == 1
        assert (await rig.view.top({}, "team", None, 0)).rate.tokens == 1


async def test_a_spike_alerts_once_and_only_its_own_team_s_lead_sees_it(rig, monkeypatch):
    monkeypatch.setattr(spike_watch, "CHECK_S", 0.05)
    now = now_ms()
    for team, usd in (("wild", 9), ("calm", 0.2)):
        await rig.spend(f"{team}/yesterday", 1, 12 * PICOS_PER_USD, at=now - DAY, team=team)
        for seconds_ago in range(10, 150, 20):
            await rig.spend(
                f"{team}/{seconds_ago}", 1, int(usd * PICOS_PER_USD / 3), at=now - seconds_ago * 1000, team=team
            )

    async def alerts(**within):
        return (await rig.view.status(within, None, 1)).alerts

    async with rig.agent():
        [alert] = await rig.until(alerts)
        assert (alert.title, await alerts(team="wild"), await alerts(team="calm")) == (
            "Spike: team wild spent $9.00 in a minute",
            [alert],
            [],
        )
        store = Store(rig.settings, services.WAIT_S)
        assert await spike_watch.due(store, Series(), alert.at) == []
        await store.redis.aclose()


async def test_an_agent_that_nobody_reads_rests_and_a_reader_wakes_it(rig, monkeypatch):
    monkeypatch.setattr(pacer, "WATCHED_S", 0)
    monkeypatch.setattr(pacer, "SLOW_S", 0)  # to Redis, that is for ever
    store = Store(rig.settings, services.WAIT_S)

    async def is_resting():
        return any(client["cmd"] == "bzpopmin" for client in await store.redis.client_list())

    async with rig.agent():
        await rig.until(lambda: store.redis.hexists(store.progress, progress.TIMELINES))
        await rig.until(is_resting)
        await rig.snapshot(reported())
        await asyncio.sleep(3 * pacer.QUICK_S)
        assert not await store.redis.exists(store.sessions)
        assert await rig.until(rig.keys) == ["host/main/1"]
    await store.redis.aclose()


async def test_sessions_follow_the_committed_table(rig):
    aborted = reported("aborted")
    options = client_options(rig.settings) | {"transactional_id": rig.settings.prefix}
    async with AIOKafkaProducer(**options) as fenced:
        await fenced.begin_transaction()
        value = dump(step(None, aborted, History())[0])
        await fenced.send_and_wait(topics.SESSIONS_TABLE.name(rig.settings.prefix), value, aborted.key.encode())
        await fenced.abort_transaction()
    await rig.write(topics.SESSIONS_TABLE, "host/damaged/1", b"{")
    await rig.snapshot(reported(instance="probe.1"))
    await rig.snapshot(reported(labels={"team": "a"}, at=now_ms() - 9 * HOUR))
    async with rig.agent():
        assert await rig.until(rig.keys) == await rig.keys(team="a") == ["host/main/1"]
        assert (await rig.view.sessions({})).offline == 1

        await rig.roster.take([connected("host").to_json()])
        await rig.snapshot(reported(labels={"team": "b"}))
        await rig.until(lambda: rig.keys(team="b"))
        assert await rig.keys(team="a") == []
        await rig.until(lambda: rig.view.sessions({}), lambda page: page.offline == 0)

        await rig.write(topics.SESSIONS_TABLE, "host/main/1", None)
        await rig.until(rig.keys, lambda keys: not keys)
        async with Redis.from_url(rig.settings.redis.get_secret_value()) as redis:
            left = {key.decode().partition(":")[2] for key in await redis.keys(f"{rig.settings.prefix}:*")}
        assert left - {"wanted"} == {"lease", "progress"}


async def test_a_decision_is_told_once_and_routine_does_not_push_it_out(rig, monkeypatch):
    monkeypatch.setattr(timeline_store, "MAX_MARKS", 8)
    gate = {"gate": {"id": 1, "kind": "round"}, "jobs": ["build"], "goal": GOAL | {"rounds": 1}}
    first = reported(at=now_ms() - HOUR, **gate)
    session, [pause] = step(None, first, History())
    _, [restated] = step(session, reported(seq=2, heartbeat=True, **gate), History())
    assert (pause.decision.action, restated.restated) == ("pause", True)
    for answer in (pause, pause.model_copy(update={"at": pause.at + 1}), restated):
        await rig.write(topics.DECISIONS, answer.key, answer.to_json())
    for number in range(2, 22):
        event = reported(seq=number + 1, goal=GOAL | {"rounds": number})
        for _ in range(2):
            await rig.write(topics.EVENTS, event.key, event.to_json())
    await rig.snapshot(first)
    await rig.applied(39, now_ms())
    async with rig.agent():
        told = await rig.until(lambda: rig.view.explain("main", {}), lambda told: told.view.state == "live")
    assert [entry.text for entry in told.timeline] == ["pause jobs-pending", *(f"round {n}" for n in range(15, 22))]
    assert told.cut_at > pause.at


async def test_skipped_records_are_shown_without_their_content_and_not_to_a_lead(rig):
    letter = DeadLetter(key="events/0/7", at=now_ms(), cause="not JSON", value="c2VjcmV0")
    await rig.write(topics.DEAD_LETTERS, letter.key, letter.to_json())
    async with rig.agent():
        status = await rig.until(lambda: rig.view.status({}, None, 1), lambda status: status.dead_letters)
    assert status.dead_letters == [letter.model_copy(update={"value": None})]
    assert (await rig.view.status({"team": "a"}, None, 1)).dead_letters == []


async def test_stopped_workers_make_the_view_stale(rig, monkeypatch):
    monkeypatch.setattr(progress, "SNAPSHOT_WAIT_MS", 0)
    long_ago = now_ms() - HOUR
    for seq in (1, 2):
        await rig.write(topics.EVENTS, "host/main/1", reported(seq=seq).to_json())
    await rig.snapshot(reported(at=long_ago))
    await rig.applied(0, long_ago)
    async with rig.agent():
        page = await rig.until(lambda: rig.view.sessions({}), lambda page: page.view.state != "rebuilding")
        assert (page.view.state, page.view.as_of, page.total) == ("stale", long_ago, 1)
        assert "workers" in page.view.message
        await rig.applied(1, now_ms())
        await rig.until(lambda: rig.view.sessions({}), lambda page: page.view.state == "live")


async def test_a_wiped_or_killed_redis_is_rebuilt_and_never_reads_as_zero(rig, server):
    await rig.snapshot(reported())
    await rig.spend("a", 5, 50)

    async def recovered():
        # The first answer that is given at all must be the whole one.
        assert await rig.until(rig.keys, lambda _: True) == ["host/main/1"]
        assert (await rig.until(rig.total)).tokens == 5

    async with rig.agent():
        await recovered()
        async with Redis.from_url(server.url) as redis:
            await redis.flushall()
        await recovered()

        server.kill()
        with pytest.raises(Unavailable, match="Redis cannot be read"):
            await rig.keys()
        server.start()
        await asyncio.to_thread(server.wait_ready)
        await recovered()
        await rig.spend("b", 1, 10)
        await rig.until(rig.total, lambda total: total.tokens == 6)


async def test_an_agent_that_may_have_missed_a_tombstone_starts_afresh(rig):
    store = Store(rig.settings, services.WAIT_S)
    holder = writer_lock.WriterLock(store)
    await holder.acquire()
    for away_ms, kept in ((60_000, True), (int(topics.SESSIONS_TABLE.config["delete.retention.ms"]), False)):
        await store.redis.hset(store.progress, progress.TABLES, now_ms() - away_ms)
        assert (progress.TABLES in await holder.acquire()) is kept
    await store.redis.aclose()


async def test_an_agent_that_stalls_loses_the_lease_and_its_write(rig):
    store = Store(rig.settings, services.WAIT_S)
    stalled = writer_lock.WriterLock(store)
    await stalled.acquire()
    await rig.snapshot(reported())
    async with rig.agent():
        with pytest.raises(writer_lock.LockLost):
            async with stalled.write() as pipe:
                pipe.delete(store.sessions)
                await store.redis.pexpire(store.lock, 500)
                await rig.until(rig.keys)
        assert await rig.keys() == ["host/main/1"]
        standby = asyncio.create_task(stalled.acquire())
        await rig.snapshot(reported("next"))
        await rig.until(rig.keys, lambda keys: len(keys) == 2)
        assert not standby.done()
    assert "tables" in await standby
    await store.redis.aclose()

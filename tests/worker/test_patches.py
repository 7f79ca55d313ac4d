"""What each replaced part of Faust is for. `prove_patches.py` switches each off, and shows that its test fails."""

import asyncio
import signal

import pytest
from aiokafka import AIOKafkaConsumer

from goalguard.kafka.connection import client_options
from goalguard.kafka.partition_writer import partition_of
from goalguard.worker.runtime.fatal import EXIT_CODE
from goalguard_schemas import topics
from goalguard_schemas.ledger import Spend
from tests.kafka_admin import admin_client
from tests.services import PARTITIONS
from tests.worker.driver import until


async def members(driver):
    async with admin_client(driver.settings) as admin:
        [answer] = await admin.describe_consumer_groups([f"{driver.settings.prefix}-workers"])
    return answer.to_object()["groups"][0]["members"]


async def test_a_stalled_worker_cannot_overwrite_its_successor(driver):
    [session], stalled = driver.sessions(1), driver.start("saves_late")
    await session.heartbeat(1000)
    stalled.signal(signal.SIGSTOP)
    driver.start()
    await session.heartbeat(1000)
    await driver.settle()

    stalled.signal(signal.SIGCONT)
    await until(lambda: stalled.exit_code, "the stalled worker to be refused")
    assert stalled.exit_code == EXIT_CODE
    assert "Another worker has taken over" in stalled.tail()
    assert (await driver.saved_sessions())[session.key].tokens.total.tokens == 2000
    # Compaction keeps a key's last record, so the stalled worker's smaller total must not come after the other.
    assert [sum(Spend.model_validate_json(r.value).tokens) for r in await driver.records(topics.SPEND)][-1] == 2000


async def test_a_hung_worker_loses_its_partitions(driver):
    hung, other = driver.start("step_hangs", "patience=3600"), driver.start()
    await driver.sharing(hung, other)
    one_each = {partition_of(session.key.encode(), PARTITIONS): session for session in driver.sessions(200)}
    await asyncio.gather(*(session.heartbeat(acts=13) for session in one_each.values()))
    assert hung.alive
    assert len(await members(driver)) == 1


async def test_a_snapshot_waits_for_its_outputs_and_counts_only_once_committed(driver):
    [session] = driver.sessions(1)
    await session.report(1000, heartbeat=True)
    worker = driver.start("slow_outputs", "killed=sessions:committed")
    await until(lambda: worker.exit_code, "the kill")
    assert [b'"seq":1' in record.value for record in await driver.records(topics.DECISIONS)] == [True]
    assert [sum(Spend.model_validate_json(r.value).tokens) for r in await driver.records(topics.SPEND)] == [1000]

    # The next worker sends this session's row, and dies before it commits the position that goes with it.
    await session.report(1000, gate={"id": 2, "kind": "round"})
    worker = driver.start("killed=sessions:uncommitted", like=worker)
    await until(lambda: worker.exit_code, "the second kill")
    driver.start(like=worker)
    await driver.settle()
    assert (await driver.saved_sessions())[session.key].tokens.total.tokens == 2000
    assert len([record for record in await driver.records(topics.DECISIONS) if b'"gate":2' in record.value]) == 2


async def test_a_stopped_worker_saves_and_leaves_and_the_next_reads_from_the_saved_position(driver):
    [session], worker = driver.sessions(1), driver.start("saves_late")
    await session.heartbeat(1000)
    await asyncio.to_thread(worker.stop)
    assert worker.exit_code == 0
    assert (await driver.saved_sessions())[session.key].tokens.total.tokens == 1000
    assert not await members(driver)
    assert not list(worker.cwd.iterdir())

    # Someone moves the group's offsets past a record that no worker has read.
    await (await session.report(1000, heartbeat=True))
    group = {"group_id": f"{driver.settings.prefix}-workers", "enable_auto_commit": False}
    async with AIOKafkaConsumer(**client_options(driver.settings), **group) as consumer:
        consumer.assign(driver.partitions(topics.EVENTS))
        assert sum([await consumer.committed(partition) or 0 for partition in consumer.assignment()]) == 1
        await consumer.commit(await consumer.end_offsets(list(consumer.assignment())))
    worker = driver.start("changelog_fetch_kills")
    await session.answer(lambda answer: answer.seq == 2)
    await driver.settle()
    await session.heartbeat()
    assert worker.alive


@pytest.mark.parametrize("fault", ["rebalance_throws", "join_throws"])
async def test_a_failure_inside_faust_or_the_kafka_client_ends_the_worker(driver, fault):
    worker = driver.start(fault, "patience=3600")
    await until(lambda: worker.exit_code is not None, "the exit")
    assert worker.exit_code == EXIT_CODE
    assert "unlucky" in worker.tail()


async def test_a_fetch_that_fails_during_a_rebalance_ends_the_worker(driver):
    worker = driver.start("fetch_throws_in_rebalance", "patience=3600")
    await driver.ready(worker)
    driver.start()
    await until(lambda: worker.exit_code is not None, "the exit")
    assert worker.exit_code == EXIT_CODE
    assert "unlucky" in worker.tail()

"""The view agent, which keeps the read model in Redis up to date with Kafka.

It reads in three lanes, so that a long past never holds up the present: first the tables, with the current state,
and then spend and the timelines. Everything in Redis can be made again from the topics.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import TopicPartition
from redis.exceptions import RedisError

from goalguard.kafka import provision
from goalguard.kafka.control_feed import ControlFeed
from goalguard.settings import Settings
from goalguard.views import notices, pools, sessions, spend, spike_watch, timeline_store
from goalguard.views.pacer import pace
from goalguard.views.progress import SPEND, TABLES, TIMELINES, Backlog
from goalguard.views.projector import Projector, TableProjector, Writer
from goalguard.views.records import Record, parsed
from goalguard.views.store import Store
from goalguard.views.writer_lock import LockLost, WriterLock
from goalguard_schemas import topics
from goalguard_schemas.changelog import POSITION, Position

REDIS_TIMEOUT_S = 10
RETRY_S = 1

log = logging.getLogger(__name__)


async def run(settings: Settings) -> None:
    store = Store(settings, REDIS_TIMEOUT_S)
    lock = WriterLock(store)
    partitions = await provision.verify(settings)
    async with ControlFeed(settings) as feed, store.redis:
        try:
            while True:
                try:
                    await _LockHolder(settings, partitions, feed, store, lock).serve()
                except* LockLost:
                    log.warning("Redis was wiped, or another view agent took over")
                except* RedisError as errors:
                    log.warning("Redis cannot be used, and is tried again: %s", errors.exceptions[0])
                    await asyncio.sleep(RETRY_S)
        finally:
            with suppress(LockLost, RedisError):
                await lock.release()


class _LockHolder:
    """Copies Kafka into Redis for as long as this process holds the writer's lock.

    Each time that it gets the lock it starts with nothing in memory, since Redis may have changed meanwhile.
    """

    def __init__(self, settings: Settings, partitions: int, feed: ControlFeed, store: Store, lock: WriterLock) -> None:
        self._settings, self._count, self._feed, self._store, self._lock = settings, partitions, feed, store, lock

    async def serve(self) -> None:
        progress = await self._lock.acquire()
        log.info("the view agent %s", "goes on from its offsets" if TABLES in progress else "rebuilds the read model")
        self._backlog = Backlog(progress)
        state = {
            topics.SESSIONS_TABLE: self._write_sessions,
            topics.POOLS_TABLE: partial(pools.write, self._feed.history),
        }
        money = {
            topics.SPEND: spend.write,
            topics.ALERTS: notices.write_alerts,
            topics.DEAD_LETTERS: notices.write_dead_letters,
        }
        past = {
            topics.EVENTS: timeline_store.LevelWriter().write_events,
            topics.DECISIONS: timeline_store.write_decisions,
        }
        tables = TableProjector(
            self._store, self._lock, self._assign(state), self._partitions(topics.EVENTS), self._backlog
        )
        later = [
            Projector(name, self._store, self._lock, self._assign(writers))
            for name, writers in ((SPEND, money), (TIMELINES, past))
        ]
        async with asyncio.TaskGroup() as group:
            group.create_task(pace(self._settings, self._store, self._lock, [tables, *later]))
            group.create_task(tables.run(self._settings, progress))
            await tables.caught_up.wait()
            for lane in later:
                group.create_task(lane.run(self._settings, progress))
            group.create_task(spike_watch.watch(self._settings, self._store))
            await asyncio.shield(self._feed.task)

    async def _write_sessions(self, store: Store, pipe: Any, records: Sequence[Record]) -> None:
        await sessions.write(self._feed, store, pipe, records)
        for record in {record.partition: record for record in records if record.key == POSITION}.values():
            for position in parsed([record], Position.model_validate_json):
                self._backlog.reached(record.partition, position.offset, position.timestamp)

    def _assign(self, writers: Mapping[topics.Topic, Any]) -> dict[TopicPartition, Writer]:
        return {partition: write for topic, write in writers.items() for partition in self._partitions(topic)}

    def _partitions(self, topic: topics.Topic) -> list[TopicPartition]:
        name = topic.name(self._settings.prefix)
        return [TopicPartition(name, number) for number in range(1 if topic.single else self._count)]

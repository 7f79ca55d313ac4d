"""Reads some topics into Redis. Each batch is one transaction with its offsets, so none is lost or applied twice."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from goalguard.clock import now_ms
from goalguard.kafka.connection import client_options
from goalguard.settings import Settings
from goalguard.views.progress import GUARD, TABLES, Backlog
from goalguard.views.records import Record
from goalguard.views.store import Store
from goalguard.views.writer_lock import LockLost, WriterLock, heed_cancellation

BATCH_S = 0.4
FETCH_MS = 100
MAX_BATCH_RECORDS = 2_000

Writer = Callable[[Store, Any, Sequence[Record]], Awaitable[None]]
Ends = Mapping[TopicPartition, int]


class Projector:
    def __init__(self, name: str, store: Store, lease: WriterLock, writers: Mapping[TopicPartition, Writer]) -> None:
        self.caught_up = asyncio.Event()
        self._name, self._store, self._lease, self._writers = name, store, lease, writers
        self._saved: dict[TopicPartition, int] = {}

    async def run(self, settings: Settings, progress: Mapping[str, str]) -> None:
        options = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
        self._consumer = AIOKafkaConsumer(**client_options(settings), **options)
        try:
            await self._consumer.start()
            self._consumer.assign(list(self._writers))
            for partition, end in (await self._consumer.end_offsets(list(self._writers))).items():
                if (saved := progress.get(_field(partition))) is not None:
                    if int(saved) > end:
                        await self._start_over()
                    self._consumer.seek(partition, int(saved))
            while True:
                await self._catch_up()
                self.caught_up.set()
                await asyncio.sleep(BATCH_S)
        finally:
            await self._consumer.stop()

    async def _start_over(self) -> None:
        """The topics were made anew, so what Redis holds is of another past."""
        async with self._lease.write() as pipe:
            pipe.delete(self._store.progress)
        raise LockLost

    async def _catch_up(self) -> None:
        began, ends = now_ms(), await self._ends()
        done = False
        while not done:
            records = await self._fetch(ends)
            positions = await self._positions()
            done = all(offset >= ends[partition] for partition, offset in positions.items())
            async with self._lease.write() as pipe:
                await self._apply(pipe, records)
                moved = {_field(p): offset for p, offset in positions.items() if offset != self._saved.get(p)}
                if fields := moved | self._notes(began if done else None, ends):
                    pipe.hset(self._store.progress, mapping=fields)
            self._saved = positions
            heed_cancellation()

    async def _fetch(self, ends: Ends) -> list[Record]:
        wait_ms = FETCH_MS if await self._behind(ends) else 0
        fetched = await self._consumer.getmany(timeout_ms=wait_ms, max_records=MAX_BATCH_RECORDS)
        return [record for records in fetched.values() for record in records]

    async def _apply(self, pipe: Any, records: Sequence[Record]) -> None:
        by_topic: dict[str, list[Record]] = {}
        for record in records:
            by_topic.setdefault(record.topic, []).append(record)
        for topic, batch in by_topic.items():
            await self._writers[TopicPartition(topic, 0)](self._store, pipe, batch)

    async def _behind(self, ends: Ends) -> bool:
        return any(offset < ends[partition] for partition, offset in (await self._positions()).items())

    async def _ends(self) -> dict[TopicPartition, int]:
        return dict(await self._consumer.end_offsets(list(self._writers)))

    async def _positions(self) -> dict[TopicPartition, int]:
        return {partition: await self._consumer.position(partition) for partition in self._writers}

    def _notes(self, reached: int | None, ends: Ends) -> dict[str, int | str]:
        return {self._name: reached} if reached else {}


class TableProjector(Projector):
    """For topics where only a key's last record counts. It also notes how far the workers have come."""

    def __init__(
        self,
        store: Store,
        lease: WriterLock,
        writers: Mapping[TopicPartition, Writer],
        events: list[TopicPartition],
        backlog: Backlog,
    ) -> None:
        super().__init__(TABLES, store, lease, writers)
        self._events, self._backlog = events, backlog

    async def _ends(self) -> dict[TopicPartition, int]:
        return dict(await self._consumer.end_offsets([*self._writers, *self._events]))

    async def _fetch(self, ends: Ends) -> list[Record]:
        """Reads to the end first, so the work follows the size of the tables and not the length of their logs."""
        last: dict[tuple[str, int, bytes | None], Record] = {}
        while True:
            last.update(((r.topic, r.partition, r.key), r) for r in await super()._fetch(ends))
            if not await self._behind(ends):
                break
        records = list(last.values())
        # Writing a row again changes nothing, so these batches may go ahead of their offsets.
        while len(records) > MAX_BATCH_RECORDS:
            async with self._lease.write() as pipe:
                await self._apply(pipe, records[:MAX_BATCH_RECORDS])
            del records[:MAX_BATCH_RECORDS]
        return records

    def _notes(self, reached: int | None, ends: Ends) -> dict[str, int | str]:
        notes = super()._notes(reached, ends) | self._backlog.applied
        if reached and (as_of := self._backlog.as_of(reached, {p.partition: ends[p] for p in self._events})):
            notes[GUARD] = as_of
        return notes


def _field(partition: TopicPartition) -> str:
    return f"offset:{partition.topic}:{partition.partition}"

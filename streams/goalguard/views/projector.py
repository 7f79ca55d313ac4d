"""A lane of the view agent, which reads some topics into Redis.

Each batch is one transaction with its offsets, so none is lost or applied twice. Once a lane has read up to where its
partitions ended at some time, it notes that time, and readers judge by it how up to date the read model is.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from goalguard.kafka.connection import NO_POLLING, consuming
from goalguard.settings import Settings
from goalguard.views.progress import GUARD, TABLES, Backlog
from goalguard.views.records import Record
from goalguard.views.store import Store
from goalguard.views.writer_lock import LockLost, WriterLock, heed_cancellation

FETCH_MS = 100
MAX_BATCH_RECORDS = 2_000

Writer = Callable[[Store, Any, Sequence[Record]], Awaitable[None]]
Offsets = Mapping[TopicPartition, int]
Notes = dict[str, int | str]  # fields of the progress hash


class Ends(NamedTuple):
    """Where partitions ended at one time."""

    at: int
    offsets: Offsets


class Projector:
    def __init__(self, name: str, store: Store, lock: WriterLock, writers: Mapping[TopicPartition, Writer]) -> None:
        self.caught_up = asyncio.Event()
        self.watched = list(writers)  # the partitions whose ends it must be told
        self._name, self._store, self._lock, self._writers = name, store, lock, writers
        self._saved: Offsets = {}
        self._resting = False
        self._targets: asyncio.Queue[Ends] = asyncio.Queue(1)

    def offer(self, target: Ends) -> Notes:
        """Sets the lane to read that far. If it already has, it returns its notes for the caller to write."""
        if self._resting and not _behind(self._saved, target):
            return self._notes(target)
        self._resting = False
        if self._targets.full():
            self._targets.get_nowait()
        self._targets.put_nowait(target)
        return {}

    async def run(self, settings: Settings, progress: Mapping[str, str]) -> None:
        options = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
        async with consuming(settings, **options, **NO_POLLING) as self._consumer:
            target = await self._targets.get()
            await self._seek(progress, target)
            while True:
                await self._catch_up(target)
                self.caught_up.set()
                self._resting = self._targets.empty()
                target = await self._targets.get()

    async def _seek(self, progress: Mapping[str, str], target: Ends) -> None:
        saved = {each: int(progress[_field(each)]) for each in self._writers if _field(each) in progress}
        if any(offset > target.offsets[partition] for partition, offset in saved.items()):
            # The topics were made anew, so what Redis holds came from the old ones.
            async with self._lock.write() as pipe:
                pipe.delete(self._store.progress)
            raise LockLost
        self._consumer.assign(list(self._writers))
        for partition, offset in saved.items():
            self._consumer.seek(partition, offset)

    async def _catch_up(self, target: Ends) -> None:
        self._consumer.resume(*self._writers)
        done = False
        while not done:
            records = await self._fetch(target)
            positions = await self._positions()
            done = not _behind(positions, target)
            if done:
                self._consumer.pause(*self._writers)  # or it would at once ask for more
            async with self._lock.write() as pipe:
                await self._apply(pipe, records)
                moved = {_field(p): offset for p, offset in positions.items() if offset != self._saved.get(p)}
                if fields := moved | self._notes(target if done else None):
                    pipe.hset(self._store.progress, mapping=fields)
            self._saved = positions
            heed_cancellation()

    async def _fetch(self, target: Ends) -> list[Record]:
        wait_ms = FETCH_MS if _behind(await self._positions(), target) else 0
        fetched = await self._consumer.getmany(timeout_ms=wait_ms, max_records=MAX_BATCH_RECORDS)
        return [record for records in fetched.values() for record in records]

    async def _apply(self, pipe: Any, records: Sequence[Record]) -> None:
        by_topic: dict[str, list[Record]] = {}
        for record in records:
            by_topic.setdefault(record.topic, []).append(record)
        for topic, batch in by_topic.items():
            await self._writers[TopicPartition(topic, 0)](self._store, pipe, batch)

    async def _positions(self) -> Offsets:
        return {partition: await self._consumer.position(partition) for partition in self._writers}

    def _notes(self, reached: Ends | None) -> Notes:
        return {self._name: reached.at} if reached else {}


class TableProjector(Projector):
    """For topics where only a key's last record counts. It also notes how far the workers have come."""

    def __init__(
        self,
        store: Store,
        lock: WriterLock,
        writers: Mapping[TopicPartition, Writer],
        events: list[TopicPartition],
        backlog: Backlog,
    ) -> None:
        super().__init__(TABLES, store, lock, writers)
        self.watched += events
        self._events, self._backlog = events, backlog

    async def _fetch(self, target: Ends) -> list[Record]:
        """Reads to the end first, so the work follows the size of the tables and not the length of their logs."""
        last: dict[tuple[str, int, bytes | None], Record] = {}
        while _behind(await self._positions(), target):
            last.update(((r.topic, r.partition, r.key), r) for r in await super()._fetch(target))
        records = list(last.values())
        # Writing a row again changes nothing, so these batches may go ahead of their offsets.
        while len(records) > MAX_BATCH_RECORDS:
            async with self._lock.write() as pipe:
                await self._apply(pipe, records[:MAX_BATCH_RECORDS])
            del records[:MAX_BATCH_RECORDS]
        return records

    def _notes(self, reached: Ends | None) -> Notes:
        notes = super()._notes(reached) | self._backlog.applied
        if reached:
            as_of = self._backlog.as_of(reached.at, {each.partition: reached.offsets[each] for each in self._events})
            if as_of:
                notes[GUARD] = as_of
        return notes


def _behind(positions: Offsets, target: Ends) -> bool:
    return any(offset < target.offsets[partition] for partition, offset in positions.items())


def _field(partition: TopicPartition) -> str:
    return f"offset:{partition.topic}:{partition.partition}"

"""Reads some topics into Redis. Each batch is one transaction with its offsets, so none is lost or applied twice."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition

from goalguard.clock import now_ms
from goalguard.kafka.connection import client_options
from goalguard.settings import Settings
from goalguard.views.lease import Lease, LeaseLost, heed_cancellation
from goalguard.views.records import Record
from goalguard.views.store import Store

BATCH_S = 0.4
FETCH_MS = 100
MAX_BATCH_RECORDS = 2_000

Writer = Callable[[Store, Any, Sequence[Record]], Awaitable[None]]


class Lane:
    def __init__(self, name: str, store: Store, lease: Lease, writers: Mapping[TopicPartition, Writer]) -> None:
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
        raise LeaseLost

    async def _catch_up(self) -> None:
        began = now_ms()
        ends = await self._ends()
        done = False
        while not done:
            before = await self._positions()
            wait_ms = FETCH_MS if any(before[p] < ends[p] for p in before) else 0
            fetched = await self._consumer.getmany(timeout_ms=wait_ms, max_records=MAX_BATCH_RECORDS)
            positions = await self._positions()
            done = all(positions[p] >= ends[p] for p in positions)
            batches: dict[Writer, list[Record]] = {}
            for partition, records in fetched.items():
                batches.setdefault(self._writers[partition], []).extend(records)
            async with self._lease.write() as pipe:
                for write, batch in batches.items():
                    await write(self._store, pipe, batch)
                fields: dict[str, int | str] = {
                    _field(p): at for p, at in positions.items() if at != self._saved.get(p)
                }
                fields |= self._notes(began if done else None, ends)
                if fields:
                    pipe.hset(self._store.progress, mapping=fields)
            self._saved = positions
            heed_cancellation()

    async def _ends(self) -> dict[TopicPartition, int]:
        return dict(await self._consumer.end_offsets(list(self._writers)))

    async def _positions(self) -> dict[TopicPartition, int]:
        return {partition: await self._consumer.position(partition) for partition in self._writers}

    def _notes(self, reached: int | None, ends: Mapping[TopicPartition, int]) -> dict[str, int | str]:
        return {self._name: reached} if reached else {}


def _field(partition: TopicPartition) -> str:
    return f"offset:{partition.topic}:{partition.partition}"

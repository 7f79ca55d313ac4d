"""Writing to one partition: in order, and in as few requests as the records' urgency allows.

A request costs a client and a broker far more than a record does, and records compress far better together than
alone. So routine records are sent in batches, or together with the next urgent record.
"""

import asyncio
import time
from collections import deque
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import murmur2

from goalguard.kafka.append_time import follow_kafkas_clock

MAX_BATCH_BYTES = 512 * 1024
MAX_CACHED_KEYS = 2**12


@lru_cache(MAX_CACHED_KEYS)
def partition_of(key: bytes, partitions: int) -> int:
    return int(murmur2(key) & 0x7FFFFFFF) % partitions


async def write(producer: AIOKafkaProducer, topic: str, partition: int, records: deque[tuple[bytes, Any]]) -> None:
    """Empties `records`, and returns once Kafka holds them. A batch costs what `send` costs for each record."""
    while records:
        batch = producer.create_batch()
        while records and batch.append(key=records[0][0], value=records[0][1], timestamp=None) is not None:
            records.popleft()
        began = time.monotonic()
        follow_kafkas_clock(await (await producer.send_batch(batch, topic, partition=partition)), began)


class BatchTimer:
    """Decides when to send the records that can wait, for all of a producer's partitions, so they share a request.

    Each record gives the longest time that may pass after the last flush. If it has passed, the record is sent at once.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._scheduled: set[PartitionWriter] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._gap_s = 0.0  # the gap that the timer is set for
        self._flushed_at = 0.0

    def schedule(self, writer: "PartitionWriter", gap_s: float) -> None:
        self._scheduled.add(writer)
        if self._timer:
            if self._gap_s <= gap_s:
                return
            self._timer.cancel()
        self._timer, self._gap_s = self._loop.call_at(self._flushed_at + gap_s, self.flush), gap_s

    def flush(self) -> None:
        if self._timer is None:
            return
        self._timer.cancel()
        self._timer, self._flushed_at = None, self._loop.time()
        while self._scheduled:
            self._scheduled.pop().send_waiting()


class PartitionWriter:
    def __init__(self, producer: AIOKafkaProducer, topic: str, partition: int, batch_timer: BatchTimer) -> None:
        self.backlog = 0  # records added and not yet written
        self._address = producer, topic, partition
        self._batch_timer = batch_timer
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[tuple[bytes, bytes]] = deque()
        self._due = False  # the waiting records are sent as soon as the write under way has ended
        self._draining: asyncio.Task[None] | None = None
        self._written: asyncio.Future[None] = self._loop.create_future()

    def add(self, key: bytes, value: bytes, gap_s: float = 0) -> asyncio.Future[None]:
        """The future ends when Kafka holds the record. Records of one batch share it."""
        self._waiting.append((key, value))
        self.backlog += 1
        if not gap_s:
            self.send_waiting()
        elif not self._due:
            self._batch_timer.schedule(self, gap_s)
        return self._written

    def send_waiting(self) -> None:
        if self._waiting and not self._due:
            self._due = True
            self._draining = self._draining or self._loop.create_task(self._drain())

    async def _drain(self) -> None:
        while self._due:
            records, written, count = self._waiting, self._written, len(self._waiting)
            self._waiting, self._written, self._due = deque(), self._loop.create_future(), False
            try:
                await write(*self._address, records)
            except Exception as error:
                written.set_exception(error)
                await asyncio.sleep(0)  # so that the owner hears of the gap before more is written
            else:
                written.set_result(None)
            self.backlog -= count
        self._draining = None

"""Writes what the steps put out: at once, and in order for each partition."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import murmur2

from goalguard.kafka.connection import client_options
from goalguard.pipeline.fatal import spawn
from goalguard.settings import Settings

MAX_WAITING_RECORDS = 10_000
MAX_BATCH_BYTES = 512 * 1024
MAX_RECORD_BYTES = 900_000  # a broker takes about 1 MB unless told otherwise
MAX_CACHED_KEYS = 2**15


@lru_cache(MAX_CACHED_KEYS)
def partition_of(key: bytes, partitions: int) -> int:
    return int(murmur2(key) & 0x7FFFFFFF) % partitions


def fill(producer: AIOKafkaProducer, records: deque[tuple[bytes, Any]]) -> Any:
    """One batch, taken from the front of `records`. A batch costs what `send` costs for each record."""
    batch = producer.create_batch()
    while records and batch.append(key=records[0][0], value=records[0][1], timestamp=None) is not None:
        records.popleft()
    return batch


@dataclass(slots=True)
class _Lane:
    waiting: deque[tuple[bytes, bytes]] = field(default_factory=deque)
    queued: int = 0
    written: int = 0


class Outputs:
    """A partition's next batch leaves only when Kafka holds the last, and a failure ends the process: so no gaps."""

    def __init__(self, settings: Settings) -> None:
        self._producer = AIOKafkaProducer(
            **client_options(settings), enable_idempotence=True, max_batch_size=MAX_BATCH_BYTES
        )
        self._lanes: dict[tuple[str, int], _Lane] = {}
        self._waiting = 0
        self._wrote = asyncio.Event()

    async def start(self) -> None:
        await self._producer.start()

    def send(self, topic: str, partition: int, key: bytes, value: bytes) -> None:
        lane = self._lanes.get((topic, partition)) or self._lanes.setdefault((topic, partition), _Lane())
        if lane.queued == lane.written:
            spawn(self._drain(topic, partition, lane))
        lane.waiting.append((key, value))
        lane.queued += 1
        self._waiting += 1

    async def room(self) -> None:
        while self._waiting > MAX_WAITING_RECORDS:
            await self._wrote.wait()

    async def written(self) -> None:
        """Returns once Kafka holds all that was sent before the call."""
        for lane, mark in [(lane, lane.queued) for lane in self._lanes.values()]:
            while lane.written < mark:
                await self._wrote.wait()

    async def _drain(self, topic: str, partition: int, lane: _Lane) -> None:
        while lane.waiting:
            batch = fill(self._producer, lane.waiting)
            await (await self._producer.send_batch(batch, topic, partition=partition))
            lane.written += batch.record_count()
            self._waiting -= batch.record_count()
            self._wrote.set()
            self._wrote.clear()

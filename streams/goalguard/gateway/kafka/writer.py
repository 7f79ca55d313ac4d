"""The gateway's one Kafka producer."""

import asyncio
import logging
import time
from typing import Literal, Self

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from goalguard.errors import UserError
from goalguard.gateway import metrics
from goalguard.gateway.kafka.crowd import Crowd
from goalguard.gateway.limits import WRITE_TIMEOUT_S
from goalguard.kafka.append_time import follow_kafkas_clock
from goalguard.kafka.connection import client_options, compression
from goalguard.kafka.partition_writer import MAX_BATCH_BYTES, BatchTimer, PartitionWriter, partition_of
from goalguard.settings import Settings
from goalguard_schemas import topics
from goalguard_schemas.base import Record
from goalguard_schemas.events import Reported, Tick
from goalguard_schemas.fleet import Presence

log = logging.getLogger(__name__)

# "soon" is at once in a quiet fleet. In a busy one such reports share a request, since requests are what costs.
Haste = Literal["now", "soon", "routine"]
BUSY_GAP_S = 0.5
ROUTINE_GAP_S = 1.0  # the least time between two batches of reports that nobody waits for


class NotWritten(UserError):
    status = 503


class Writer:
    def __init__(self, settings: Settings, partitions: int) -> None:
        self.partitions = partitions  # of the events topic
        self._settings = settings
        self._crowd = Crowd()
        self._events = topics.EVENTS.name(settings.prefix)

    async def __aenter__(self) -> Self:
        # Not idempotent: that mode retries for ever, and a repeated report or entry does no harm.
        self._producer = AIOKafkaProducer(
            **client_options(self._settings, request_timeout_ms=WRITE_TIMEOUT_S * 1000),
            acks="all",
            compression_type=compression(self._settings),
            max_batch_size=MAX_BATCH_BYTES,
        )
        try:
            await self._producer.start()
            await self._producer.partitions_for(self._events)  # so that the first gate does not wait for metadata
        except BaseException:
            await self._producer.stop()
            raise
        batch_timer = BatchTimer()
        self._writers = [PartitionWriter(self._producer, self._events, n, batch_timer) for n in range(self.partitions)]
        self._instances = PartitionWriter(self._producer, topics.INSTANCES.name(self._settings.prefix), 0, batch_timer)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._producer.stop()

    def partition(self, key: bytes) -> int:
        return partition_of(key, self.partitions)

    def event(self, key: bytes, partition: int, event: Reported | Tick, haste: Haste = "now") -> asyncio.Future[None]:
        """Queues an event behind those before it. The future ends when Kafka holds it."""
        gap_s = 0.0
        if haste != "now":
            self._crowd.note(key)
        if haste == "routine":
            gap_s = ROUTINE_GAP_S
        elif haste == "soon" and self._crowd.is_busy:
            gap_s = BUSY_GAP_S
        return self._writers[partition].add(key, event.to_json(), gap_s)

    def presence(self, presence: Presence) -> asyncio.Future[None]:
        """Queues a record of the instances topic. Records that travel together share the future."""
        return self._instances.add(presence.key.encode(), presence.to_json())

    async def write(self, topic: topics.Topic, key: str, record: Record) -> int:
        """Returns the record's offset once Kafka holds it."""
        name = topic.name(self._settings.prefix)
        try:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                began = time.monotonic()
                receipt = await self._producer.send_and_wait(name, record.to_json(), key.encode())
            follow_kafkas_clock(receipt, began)
            return int(receipt.offset)
        except (KafkaError, TimeoutError) as error:
            metrics.WRITE_FAILURES.inc()
            log.warning("a write to %s failed: %r", name, error)
            raise NotWritten(
                f"Kafka did not confirm the write ({type(error).__name__}). Run `goalguard doctor`, "
                "and see `goalguard audit` before trying again: it may still have arrived."
            ) from None

"""The gateway's one Kafka producer."""

import asyncio
import logging
from typing import Self

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError
from aiokafka.partitioner import murmur2

from goalguard.errors import UserError
from goalguard.gateway import metrics
from goalguard.gateway.limits import WRITE_TIMEOUT_S
from goalguard.kafka.connection import client_options
from goalguard.settings import Settings
from goalguard_schemas import topics
from goalguard_schemas.base import Record

log = logging.getLogger(__name__)

MAX_BATCH_BYTES = 262_144


class NotWritten(UserError):
    status = 503


class Writer:
    def __init__(self, settings: Settings, partitions: int) -> None:
        self.partitions = partitions  # of the events topic
        self._settings = settings
        self._events = topics.EVENTS.name(settings.prefix)

    async def __aenter__(self) -> Self:
        # Not idempotent: that mode retries for ever, and a repeated report or entry does no harm. Order still holds,
        # since aiokafka keeps one batch in flight for each partition.
        self._producer = AIOKafkaProducer(
            **client_options(self._settings),
            acks="all",
            request_timeout_ms=WRITE_TIMEOUT_S * 1000,
            max_batch_size=MAX_BATCH_BYTES,
        )
        try:
            await self._producer.start()
            await self._producer.partitions_for(self._events)  # so that the first gate does not wait for metadata
        except BaseException:
            await self._producer.stop()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._producer.stop()

    def partition(self, key: bytes) -> int:
        return int(murmur2(key) & 0x7FFFFFFF) % self.partitions

    async def event(self, key: bytes, partition: int, event: Record) -> asyncio.Future[object]:
        """Queues an event behind those before it. The future ends when Kafka holds it."""
        written: asyncio.Future[object] = await self._producer.send(self._events, event.to_json(), key, partition)
        return written

    async def write(self, topic: topics.Topic, key: str, record: Record) -> int:
        """Returns the record's offset once Kafka holds it."""
        name = topic.name(self._settings.prefix)
        try:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                return int((await self._producer.send_and_wait(name, record.to_json(), key.encode())).offset)
        except (KafkaError, TimeoutError) as error:
            metrics.WRITE_FAILURES.inc()
            log.warning("a write to %s failed: %r", name, error)
            raise NotWritten(
                f"Kafka did not confirm the write ({type(error).__name__}). Run `goalguard doctor`, "
                "and see `goalguard audit` before trying again: it may still have arrived."
            ) from None

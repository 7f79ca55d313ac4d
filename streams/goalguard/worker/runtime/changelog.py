"""One partition of a table's changelog, which only its present owner can write.

Each snapshot is a transaction that ends with the position in the source topic that it covers. So state and position
never disagree, even for a state of many rows or one that has been deleted.
"""

import asyncio
import logging
from collections import deque
from typing import NamedTuple

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import ProducerFenced

from goalguard.errors import UserError
from goalguard.kafka.connection import client_options, compression, consuming
from goalguard.kafka.partition_writer import MAX_BATCH_BYTES, write
from goalguard.settings import Settings
from goalguard_schemas.changelog import POSITION, Position

RETRY_MS = 20  # the broker asks for a retry while it ends the transaction before

log = logging.getLogger(__name__)


class SideRecords(NamedTuple):
    """Records for the same partition of another topic, which are written in a snapshot's transaction."""

    topic: str
    records: deque[tuple[bytes, bytes]]


async def locate(settings: Settings, source: TopicPartition, position: Position) -> int:
    """The offset of the last record applied. It differs from the saved one if the source has lost records."""
    async with consuming(settings) as consumer:
        start = int((await consumer.beginning_offsets([source]))[source])
        end = int((await consumer.end_offsets([source]))[source])
        where = {"topic": source.topic, "partition": source.partition}
        if position.offset >= end:
            # Trusting the offset would skip every new record until the topic had grown that long again.
            log.error("the topic was made anew or cut short; going on from the time of the last record", extra=where)
            newer = (await consumer.offsets_for_times({source: position.timestamp + 1}))[source]
            return int(newer.offset if newer else end) - 1
        if position.offset + 1 < start:
            log.error("%d records expired before a worker read them", start - position.offset - 1, extra=where)
        return max(position.offset, start - 1)


class Changelog:
    def __init__(self, settings: Settings, topic: str, partition: int) -> None:
        self._settings = settings
        self._partition = TopicPartition(topic, partition)
        self._name = f"{topic}-{partition}"
        self._producer = AIOKafkaProducer(
            **client_options(settings),
            transactional_id=self._name,
            compression_type=compression(settings),
            max_batch_size=MAX_BATCH_BYTES,
            retry_backoff_ms=RETRY_MS,
        )

    async def claim(self) -> None:
        """From now on the broker refuses every earlier owner's writes, and what one left unfinished is void."""
        await self._producer.start()

    async def read(self) -> dict[bytes, bytes]:
        """The latest committed value of each key."""
        latest: dict[bytes, bytes] = {}
        async with consuming(
            self._settings, isolation_level="read_committed", auto_offset_reset="earliest", fetch_max_wait_ms=RETRY_MS
        ) as consumer:
            consumer.assign([self._partition])
            end = (await consumer.end_offsets([self._partition]))[self._partition]
            while await consumer.position(self._partition) < end:
                for record in (await consumer.getmany(timeout_ms=RETRY_MS)).get(self._partition, ()):
                    if record.value is None:
                        latest.pop(record.key, None)
                    else:
                        latest[record.key] = record.value
        return latest

    async def write(
        self, rows: deque[tuple[bytes, bytes | None]], position: Position, side_records: SideRecords | None = None
    ) -> None:
        topic, partition = self._partition
        rows.append((POSITION, position.to_json()))
        try:
            await self._producer.begin_transaction()
            writes = [write(self._producer, topic, partition, rows)]
            if side_records:
                writes.append(write(self._producer, side_records.topic, partition, side_records.records))
            await asyncio.gather(*writes)  # together, so that they share their requests
            await self._producer.commit_transaction()
        except ProducerFenced:
            raise UserError(f"Another worker has taken over {self._name}. Exiting, to rejoin on restart.") from None

    async def close(self) -> None:
        await self._producer.stop()

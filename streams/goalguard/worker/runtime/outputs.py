"""Writes what the steps put out, in order for each partition. A failure ends the process, so there are no gaps."""

import asyncio

from aiokafka import AIOKafkaProducer

from goalguard.kafka.connection import client_options, compression
from goalguard.kafka.partition_writer import MAX_BATCH_BYTES, BatchTimer, PartitionWriter
from goalguard.settings import Settings
from goalguard.worker.runtime.fatal import die

# Longer than a gateway's, since each batch of claims sets off two more round trips: its leases, and their answers.
ROUTINE_GAP_S = 2.0
MAX_WAITING_RECORDS = 10_000
MAX_RECORD_BYTES = 900_000  # a broker takes about 1 MB unless told otherwise


class Outputs:
    def __init__(self, settings: Settings) -> None:
        self._producer = AIOKafkaProducer(
            **client_options(settings),
            enable_idempotence=True,
            compression_type=compression(settings),
            max_batch_size=MAX_BATCH_BYTES,
        )
        self._writers: dict[tuple[str, int], PartitionWriter] = {}
        self._latest: dict[PartitionWriter, asyncio.Future[None]] = {}  # for each writer's last record
        self._batch_timer = BatchTimer()

    async def start(self) -> None:
        await self._producer.start()

    def send(self, topic: str, partition: int, key: bytes, value: bytes, *, routine: bool = False) -> None:
        writer = self._writers.get((topic, partition))
        if writer is None:
            writer = self._writers[topic, partition] = PartitionWriter(
                self._producer, topic, partition, self._batch_timer
            )
        written = writer.add(key, value, ROUTINE_GAP_S if routine else 0)
        if written is not self._latest.get(writer):
            self._latest[writer] = written
            written.add_done_callback(_check)

    def hurry(self) -> None:
        """Sends the records that were being held to fill a batch."""
        self._batch_timer.flush()

    async def room(self) -> None:
        """Waits while too many records are still to be written, so that the worker reads no more."""
        if sum(writer.backlog for writer in self._writers.values()) > MAX_WAITING_RECORDS:
            await self.written()

    async def written(self) -> None:
        """Returns once Kafka holds all that was sent before the call."""
        self.hurry()
        pending = [written for written in self._latest.values() if not written.done()]
        if pending:
            await asyncio.wait(pending)


def _check(written: asyncio.Future[None]) -> None:
    if error := written.exception():
        die(error)

"""Writes what the steps put out, in order for each partition. A failure ends the process, so there are no gaps."""

import asyncio

from aiokafka import AIOKafkaProducer

from goalguard.kafka.connection import client_options
from goalguard.kafka.partition_writer import MAX_BATCH_BYTES, PartitionWriter
from goalguard.settings import Settings
from goalguard.worker.runtime.fatal import die

MAX_WAITING_RECORDS = 10_000
MAX_RECORD_BYTES = 900_000  # a broker takes about 1 MB unless told otherwise


class Outputs:
    def __init__(self, settings: Settings) -> None:
        self._producer = AIOKafkaProducer(
            **client_options(settings), enable_idempotence=True, max_batch_size=MAX_BATCH_BYTES
        )
        self._lanes: dict[tuple[str, int], PartitionWriter] = {}
        self._latest: dict[PartitionWriter, asyncio.Future[None]] = {}  # for each lane's last record

    async def start(self) -> None:
        await self._producer.start()

    def send(self, topic: str, partition: int, key: bytes, value: bytes) -> None:
        if (lane := self._lanes.get((topic, partition))) is None:
            lane = self._lanes[topic, partition] = PartitionWriter(self._producer, topic, partition)
        written = lane.add(key, value)
        if written is not self._latest.get(lane):
            self._latest[lane] = written
            written.add_done_callback(_check)

    async def room(self) -> None:
        if sum(lane.backlog for lane in self._lanes.values()) > MAX_WAITING_RECORDS:
            await self.written()

    async def written(self) -> None:
        """Returns once Kafka holds all that was sent before the call."""
        if pending := [written for written in self._latest.values() if not written.done()]:
            await asyncio.wait(pending)


def _check(written: asyncio.Future[None]) -> None:
    if error := written.exception():
        die(error)

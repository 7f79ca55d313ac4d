"""Asks where partitions end, over a connection that does nothing else.

A broker answers a connection's requests in order. A consumer that asked for itself would wait until its fetch had run
out, and so could not afford the long fetches that make an idle process cost nothing.
"""

from collections.abc import Iterable

from aiokafka import AIOKafkaConsumer, TopicPartition

from goalguard.kafka.connection import client_options
from goalguard.settings import Settings

# A fetch returns as soon as there is a record. Its length matters only when a partition has moved to another broker.
LONG_FETCH_MS = 5_000
# For a consumer that runs for good. Its fetcher is woken by whatever concerns it, yet by default it also polls five
# times a second. A process has several consumers, and in a small fleet that is a good part of all its work.
NO_POLLING = {"consumer_timeout_ms": LONG_FETCH_MS}


class EndOffsets:
    def __init__(self, settings: Settings) -> None:
        self._consumer = AIOKafkaConsumer(**client_options(settings), isolation_level="read_committed")

    async def start(self) -> None:
        await self._consumer.start()

    async def stop(self) -> None:
        await self._consumer.stop()

    async def of(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        return dict(await self._consumer.end_offsets(list(partitions)))

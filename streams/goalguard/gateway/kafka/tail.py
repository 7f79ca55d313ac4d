"""Reads every partition of a topic with no consumer group, so that each gateway sees every record."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition

from goalguard.kafka.connection import LONG_FETCH_MS, NO_POLLING, consuming
from goalguard.settings import Settings
from goalguard_schemas.topics import Topic

MAX_RECORDS_AT_ONCE = 500
WAIT_MS = 60_000


class Tail:
    def __init__(self, consumer: AIOKafkaConsumer, behind: dict[TopicPartition, int]) -> None:
        self._consumer = consumer
        self._behind = behind

    async def past(self) -> AsyncIterator[tuple[bytes, bytes]]:
        """What the topic held when it was opened."""
        for partition, end in self._behind.items():
            while await self._consumer.position(partition) < end:
                for pair in await self.read():
                    yield pair

    async def follow(self, handle: Callable[[bytes, bytes], None]) -> None:
        while True:
            for key, value in await self.read():
                handle(key, value)

    async def read(self) -> list[tuple[bytes, bytes]]:
        """The keys and values of the next records."""
        fetched = await self._consumer.getmany(timeout_ms=WAIT_MS, max_records=MAX_RECORDS_AT_ONCE)
        records = [record for records in fetched.values() for record in records]
        if len(records) == MAX_RECORDS_AT_ONCE:
            await asyncio.sleep(0)  # the consumer never pauses while it has records in hand, and gates would wait
        return [(record.key, record.value) for record in records if record.key and record.value]


@asynccontextmanager
async def tail(settings: Settings, topic: Topic, partitions: int, since: int | None = None) -> AsyncIterator[Tail]:
    """From that time, or else from the end as it is on entry."""
    assigned = [TopicPartition(topic.name(settings.prefix), number) for number in range(partitions)]
    async with consuming(settings, enable_auto_commit=False, fetch_max_wait_ms=LONG_FETCH_MS, **NO_POLLING) as consumer:
        consumer.assign(assigned)
        ends = await consumer.end_offsets(assigned)
        found = {} if since is None else await consumer.offsets_for_times(dict.fromkeys(ends, since))
        for partition, end in ends.items():
            consumer.seek(partition, found[partition].offset if found.get(partition) else end)
        yield Tail(consumer, ends)

"""Reading the source topics, and handing whole fetches to the agents."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import ConsumerStoppedError, KafkaError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from faust.types.tuples import Message
from mode import Service
from typing_extensions import override

from goalguard.kafka.connection import NO_POLLING, client_options
from goalguard.worker.runtime.fatal import die, spawn
from goalguard.worker.runtime.partition import Partition

if TYPE_CHECKING:
    from goalguard.worker.internals.app import App

HEARTBEAT_MS = 1500  # a worker hears of a rebalance only in the answer to one
REBALANCE_TIMEOUT_MS = 30_000
FETCH_WAIT_MS = 1000  # a partition that has just been loaded waits for the fetch under way
MAX_FETCH_RECORDS = 256  # the agents apply a fetch without a break

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Fetch:
    """An agent's event: all that one fetch brought from its topic."""

    records: list[tuple[Partition[Any], list[ConsumerRecord]]]
    done: asyncio.Event

    async def apply(self) -> None:
        try:
            for partition, records in self.records:
                await partition.apply(records)
        except Exception as error:
            die(error)  # Faust would restart the agent and go on to the next fetch
        self.done.set()


class Client(driver.AIOKafkaConsumerThread):
    """Faust's consumer thread, without the thread."""

    app: "App"

    @override
    async def start(self) -> None:
        await Service.start(self)

    @override
    async def maybe_start(self) -> bool:
        return await Service.maybe_start(self)

    @override
    async def on_start(self) -> None:
        await super().on_start()
        # After an error, aiokafka stops taking part in the group until a fetch has raised it. Before the first
        # assignment nothing fetches, so the worker would wait in silence.
        self._ensure_consumer()._coordinator._push_error_to_user = die

    @override
    async def call_thread(self, fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = fun(*args, **kwargs)
        return await result if isinstance(result, Awaitable) else result

    @override
    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        return AIOKafkaConsumer(
            **client_options(self.app.context.settings),
            group_id=self.app.conf.id,
            group_instance_id=self.app.conf.consumer_group_instance_id,
            partition_assignment_strategy=[self.app.assignor],
            session_timeout_ms=self.app.context.settings.kafka_session_timeout_ms,
            heartbeat_interval_ms=HEARTBEAT_MS,
            rebalance_timeout_ms=REBALANCE_TIMEOUT_MS,
            fetch_max_wait_ms=FETCH_WAIT_MS,
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            **NO_POLLING,
        )


class Consumer(driver.Consumer):
    app: "App"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.joined = False
        self._active: dict[TopicPartition, Partition[Any]] = {}
        self._resumptions: list[asyncio.Task[None]] = []
        self._handed = asyncio.Event()
        self._committed: dict[TopicPartition, int] = {}

    @property
    def kafka(self) -> AIOKafkaConsumer:
        return self._thread._ensure_consumer()

    @override
    def _new_consumer_thread(self) -> Client:
        return Client(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)

    @override
    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self.hand_over()
        await super().on_partitions_revoked(revoked)

    @override
    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.kafka.pause(*self.kafka.assignment())  # unread changelog records would hold up every other fetch
        await super().on_partitions_assigned(assigned, generation_id)

    def resume_when_loaded(self) -> None:
        self.joined = True
        self._resumptions = [spawn(self._resume(partition)) for partition in self.app.partitions()]

    async def hand_over(self) -> None:
        """Stops reading and saves everything, so that the next owner has nothing to redo."""
        self.joined = False
        self._active.clear()
        self._handed.set()  # Faust is about to empty the agents' queues
        for task in self._resumptions:
            task.cancel()
        await asyncio.gather(*(partition.pause() for partition in self.app.partitions()))
        await self.publish_offsets()

    async def leave(self) -> None:
        await self.hand_over()
        self.kafka._coordinator._group_instance_id = None  # a static member would not tell the group that it has left
        await self.kafka.stop()

    def unread(self, partition: Partition[Any], end: int) -> int:
        """Records up to `end` that wait to be applied. Markers of others' transactions take offsets too."""
        subscription = self.kafka._subscription.subscription
        state = subscription and subscription.assignment and subscription.assignment.state_value(partition.source)
        if not partition.is_paused and state and state.has_valid_position and partition.applied >= partition.fetched:
            return max(0, end - int(state.position))
        return max(0, end - partition.applied - 1)

    async def publish_offsets(self) -> None:
        """For tools that show a group's lag. The position that counts is in the changelog."""
        offsets = {p.source: p.saved + 1 for p in self.app.partitions() if p.saved >= 0}
        moved = dict(offsets.items() - self._committed.items())
        if moved:
            try:
                await self.kafka.commit(moved)
                self._committed = offsets
            except KafkaError as error:
                log.info("the group's offsets were not published, and will be tried again: %r", error)

    async def _resume(self, partition: Partition[Any]) -> None:
        await partition.loaded()
        self.kafka.seek(partition.source, partition.applied + 1)
        self.kafka.resume(partition.source)
        self._active[partition.source] = partition
        partition.is_paused = False

    @override
    async def _drain_messages(self, fetcher: Any) -> None:
        try:
            while True:
                await self.app.context.outputs.room()
                await self._hand_out(await self.kafka.getmany(timeout_ms=60_000, max_records=MAX_FETCH_RECORDS))
        except ConsumerStoppedError:
            log.info("stopped reading")  # only `leave` stops the consumer
        except Exception as error:
            # Also during a rebalance. With this loop gone, the worker would be given partitions and read none.
            die(error)

    async def _hand_out(self, fetched: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        """One fetch at a time is with the agents, so Faust can only ever drop the last, which is then read again."""
        topics: dict[str, list[tuple[Partition[Any], list[ConsumerRecord]]]] = {}
        for tp, records in fetched.items():
            partition = self._active.get(tp)
            if partition:
                partition.fetched = records[-1].offset
                partition.lag = (self.kafka.highwater(tp) or 0) - partition.fetched - 1
                topics.setdefault(tp.topic, []).append((partition, records))
        resumptions = self._resumptions
        for topic, batches in topics.items():
            if not self.joined or self._resumptions is not resumptions:
                return
            self._handed = asyncio.Event()
            last = batches[0][1][-1]
            fetch: Any = Fetch(batches, self._handed)
            message = Message(topic, last.partition, last.offset, 0, 0, None, None, fetch, None, 0, 0)
            message.generation_id = self.app.consumer_generation_id
            await self.callback(message)
            await fetch.done.wait()


class Transport(driver.Transport):
    Consumer = Consumer

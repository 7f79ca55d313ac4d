"""Whether the worker is getting on. A worker can be alive, and in its group, and consume nothing."""

import asyncio
import faulthandler
import time
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from goalguard.errors import UserError
from goalguard.kafka.connection import client_options
from goalguard.worker.internals.app import App
from goalguard.worker.runtime.partition import Partition

CHECK_S = 1.0
UNREADY_AFTER_S = 10.0
EXIT_AFTER_S = 60.0
EXIT_LOADING_AFTER_S = 600.0


class Watchdog:
    def __init__(self, app: App) -> None:
        self.lag: dict[TopicPartition, int] = {}
        self._app = app
        self._reached_at = self._joined_at = time.monotonic()
        self._moved: dict[Partition[Any], tuple[int, float]] = {}  # the saved offset, and when all was last well

    def trouble(self) -> str | None:
        """Why the worker is not ready."""
        if not self._app.source.joined:
            return "joining the group"
        if held := sum(partition.held for partition in self._app.partitions()):
            return f"loading {held} partitions"
        return self._stuck(UNREADY_AFTER_S)

    async def watch(self) -> None:
        # A connection of its own, so that it sees records that the worker's consumer does not.
        async with AIOKafkaConsumer(**client_options(self._app.context.settings)) as observer:
            while True:
                # This timer runs outside Python, so it also ends a worker whose event loop hangs.
                faulthandler.dump_traceback_later(EXIT_AFTER_S, exit=True)
                try:
                    async with asyncio.timeout(UNREADY_AFTER_S / 2):
                        await self._look(observer)
                except (KafkaError, TimeoutError):
                    pass  # `_reached_at` stays where it was
                if stuck := self._stuck(EXIT_AFTER_S):
                    raise UserError(f"Exiting to be restarted: {stuck}.")
                await asyncio.sleep(CHECK_S)

    async def _look(self, observer: AIOKafkaConsumer) -> None:
        source, partitions = self._app.source, self._app.partitions()
        ends = await observer.end_offsets([partition.source for partition in partitions])
        now = self._reached_at = time.monotonic()
        self.lag = {partition.source: source.unread(partition, ends[partition.source]) for partition in partitions}
        before, self._moved = self._moved, {}
        for partition in partitions:
            saved, since = before.get(partition, (-1, now))
            done = not partition.held and not self.lag[partition.source] and partition.saved == partition.applied
            self._moved[partition] = partition.saved, now if done or partition.saved != saved else since
        if source.joined:
            self._joined_at = now
            await source.publish_offsets()

    def _stuck(self, limit: float) -> str | None:
        now = time.monotonic()
        if now - self._reached_at > limit:
            return f"Kafka has not answered for {limit:.0f} s"
        if now - self._joined_at > limit:
            return f"out of the group for {limit:.0f} s"
        for partition, (_, since) in self._moved.items():
            allowed = EXIT_LOADING_AFTER_S if partition.held else limit
            if now - since > allowed:
                return f"no progress on {partition.source.topic} {partition.source.partition} for {allowed:.0f} s"
        return None

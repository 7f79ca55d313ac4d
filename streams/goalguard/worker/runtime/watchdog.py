"""Checks that the worker makes progress. A worker can be alive, and in its group, and consume nothing."""

import asyncio
import faulthandler
import logging
import time
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from goalguard.errors import UserError
from goalguard.kafka.connection import consuming
from goalguard.worker.internals.app import App
from goalguard.worker.runtime.partition import Partition
from goalguard.worker.runtime.upkeep import LONGEST_WAIT_S

CHECK_S = 3.0
UNREADY_AFTER_S = 10.0
EXIT_AFTER_S = 60.0
EXIT_LOADING_AFTER_S = 600.0

log = logging.getLogger(__name__)


class _Progress(NamedTuple):
    """A partition's offsets, each with the last time at which it moved or had no reason to."""

    applied: int
    applied_at: float
    saved: int
    saved_at: float


class Watchdog:
    def __init__(self, app: App) -> None:
        self.lag: dict[TopicPartition, int] = {}
        self._app = app
        self._reached_at = self._joined_at = time.monotonic()
        self._progress: dict[Partition[Any], _Progress] = {}

    def trouble(self) -> str | None:
        """Why the worker is not ready."""
        unreadable = self._app.context.control.trouble()
        if unreadable:
            return unreadable
        if not self._app.source.joined:
            return "joining the group"
        loading = sum(partition.is_paused for partition in self._app.partitions())
        if loading:
            return f"loading {loading} partitions"
        return self._stuck(UNREADY_AFTER_S)

    async def watch(self) -> None:
        # A connection of its own, so that it sees records that the worker's consumer does not.
        async with consuming(self._app.context.settings) as observer:
            while True:
                # This timer runs outside Python, so it also ends a worker whose event loop hangs.
                faulthandler.dump_traceback_later(EXIT_AFTER_S, exit=True)
                try:
                    async with asyncio.timeout(UNREADY_AFTER_S / 2):
                        await self._look(observer)
                except (KafkaError, TimeoutError) as error:
                    log.warning("Kafka did not give the partitions' ends: %r", error)
                stuck = self._stuck(EXIT_AFTER_S)
                if stuck:
                    raise UserError(f"Exiting to be restarted: {stuck}.")
                await asyncio.sleep(CHECK_S)

    async def _look(self, observer: AIOKafkaConsumer) -> None:
        source, partitions = self._app.source, self._app.partitions()
        ends = await observer.end_offsets([partition.source for partition in partitions])
        now = self._reached_at = time.monotonic()
        self.lag = {partition.source: source.unread(partition, ends[partition.source]) for partition in partitions}
        self._progress = {partition: self._progress_of(partition, now) for partition in partitions}
        if source.joined:
            self._joined_at = now
            await source.publish_offsets()

    def _progress_of(self, partition: Partition[Any], now: float) -> _Progress:
        applied, applied_at, saved, saved_at = self._progress.get(partition, _Progress(-1, now, -1, now))
        if partition.applied != applied or not (partition.is_paused or self.lag[partition.source]):
            applied_at = now
        if partition.saved != saved or partition.saved == partition.applied:
            saved_at = now
        return _Progress(partition.applied, applied_at, partition.saved, saved_at)

    def _stuck(self, limit: float) -> str | None:
        now = time.monotonic()
        if now - self._reached_at > limit:
            return f"Kafka has not answered for {limit:.0f} s"
        if now - self._joined_at > limit:
            return f"out of the group for {limit:.0f} s"
        for partition, progress in self._progress.items():
            allowed = EXIT_LOADING_AFTER_S if partition.is_paused else limit
            if now - progress.applied_at > allowed or now - progress.saved_at > allowed + LONGEST_WAIT_S:
                return f"no progress on {partition.source.topic} {partition.source.partition} for {allowed:.0f} s"
        return None

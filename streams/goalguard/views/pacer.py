"""Tells the view agent's lanes when to read, so that the agent costs next to nothing while nobody looks.

The cost of following Kafka is in the number of requests, not of records. So the lanes fetch nothing on their own. The
pacer asks once where all their partitions end, and only a lane that is behind then reads. It asks several times a
second while someone is reading the read model, and otherwise just often enough to watch for spikes and keep the lock.
A reader who arrives wakes it at once.
"""

import asyncio
import time
from collections.abc import Sequence

from goalguard.clock import now_ms
from goalguard.kafka.connection import consuming
from goalguard.settings import Settings
from goalguard.views.projector import Ends, Projector
from goalguard.views.store import Store
from goalguard.views.writer_lock import WriterLock, heed_cancellation

QUICK_S = 0.3
SLOW_S = 3
WATCHED_S = 3  # after the last read. The console reads every second.


async def pace(settings: Settings, store: Store, lock: WriterLock, lanes: Sequence[Projector]) -> None:
    partitions = list({partition for lane in lanes for partition in lane.watched})
    watched_until = time.monotonic() + WATCHED_S
    async with consuming(settings, isolation_level="read_committed") as consumer:
        while True:
            target = Ends(now_ms(), await consumer.end_offsets(partitions))
            notes = {field: value for lane in lanes for field, value in lane.offer(target).items()}
            async with lock.write() as pipe:  # even with no notes, as this renews the lock
                if notes:
                    pipe.hset(store.progress, mapping=notes)
            await asyncio.sleep(QUICK_S)
            if await _someone_read(store, wait=time.monotonic() > watched_until):
                watched_until = time.monotonic() + WATCHED_S
            heed_cancellation()


async def _someone_read(store: Store, *, wait: bool) -> bool:
    """Takes the mark that `Store.read_progress` leaves."""
    if wait:
        return bool(await store.redis.bzpopmin(store.wanted, SLOW_S))
    return bool(await store.redis.zpopmin(store.wanted))

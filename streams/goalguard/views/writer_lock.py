"""Lets one view agent write, among those of all gateways."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from redis.exceptions import WatchError

from goalguard.clock import now_ms
from goalguard.views.progress import TABLES
from goalguard.views.store import SCAN_ROWS, Store
from goalguard_schemas.topics import SESSIONS_TABLE

LOCK_MS = 8_000  # an agent that cannot reach Kafka writes nothing, and so gives way to one that can
RETRY_S = 1
# Kafka drops tombstones after a time, and an agent that missed one would keep the row.
MAX_ABSENCE_MS = int(SESSIONS_TABLE.config["delete.retention.ms"]) // 2
LAYOUT = "4"  # raise it when a key or row changes shape: the next agent then rebuilds


class LockLost(Exception):
    """Another agent took over, or Redis was wiped. Nothing of the failed write was applied."""


def heed_cancellation() -> None:
    """Before Python 3.12, the `wait_for` inside redis-py drops a cancellation that comes just as a send ends."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


class WriterLock:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._id = secrets.token_hex(8)
        self._turn = asyncio.Lock()

    async def acquire(self) -> dict[str, str]:
        """Waits for the lock, and returns the progress to go on from."""
        store, redis = self._store, self._store.redis
        while not await redis.set(store.lock, self._id, nx=True, px=LOCK_MS):
            if await redis.get(store.lock) == self._id:
                break
            heed_cancellation()
            await asyncio.sleep(RETRY_S)
        layout, read = await redis.hmget(store.progress, ["layout", TABLES])
        if layout != LAYOUT or (read and int(read) < now_ms() - MAX_ABSENCE_MS):
            await self._clear()
        progress: dict[str, str] = await redis.hgetall(store.progress)
        heed_cancellation()
        return progress

    async def release(self) -> None:
        async with self.write() as pipe:
            pipe.delete(self._store.lock)

    @asynccontextmanager
    async def write(self, *, continuing: bool = True) -> AsyncIterator[Any]:
        """A transaction that renews the lock, and applies only if it was held throughout."""
        store = self._store
        async with self._turn, store.redis.pipeline() as pipe:
            await pipe.watch(store.lock, store.progress)
            if await pipe.get(store.lock) != self._id or (continuing and not await pipe.exists(store.progress)):
                raise LockLost
            pipe.multi()
            pipe.pexpire(store.lock, LOCK_MS)
            yield pipe
            try:
                await pipe.execute()
            except WatchError:
                raise LockLost from None

    async def _clear(self) -> None:
        """Rows without their offsets cannot be trusted."""
        store, cursor = self._store, 0
        async with self.write(continuing=False) as pipe:
            pipe.delete(store.progress)
        while True:
            cursor, keys = await store.redis.scan(cursor, match=f"{store.prefix}*", count=SCAN_ROWS)
            async with self.write(continuing=False) as pipe:
                if stale := set(keys) - {store.lock}:
                    pipe.unlink(*stale)
                if not cursor:
                    pipe.hset(store.progress, mapping={"layout": LAYOUT, "build": secrets.token_hex(8)})
                    return

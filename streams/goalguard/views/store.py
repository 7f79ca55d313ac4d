"""The connection to Redis and the names of the read model's keys.

Picodollars overflow Redis's integers and lose digits in its scores, so amounts are stored as text and added up in
Python. A score only ever orders.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, TypeVar

from goalguard.errors import UserError
from goalguard.settings import Settings

T = TypeVar("T")

SCAN_ROWS = 200  # the gateway parses no more than this between two turns of its loop
BAD_URL = (
    "GOALGUARD_REDIS is not a Redis address, or has an unknown option. "
    "Write redis://:PASSWORD@HOST:PORT, or rediss:// for TLS."
)


class Store:
    def __init__(self, settings: Settings, timeout_s: float) -> None:
        # These are imported late, since the incident report uses the views' timeline and needs no Redis.
        from redis.asyncio import Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        if not settings.redis:
            raise UserError("The view agent needs GOALGUARD_REDIS.")
        try:
            # redis-py types every reply as bytes or text, awaitable or not.
            self.redis: Any = Redis.from_url(
                settings.redis.get_secret_value(),
                decode_responses=True,
                socket_timeout=timeout_s,
                socket_connect_timeout=timeout_s,
                retry=Retry(NoBackoff(), 0),
            )
            # This dials nothing, but refuses an unknown option in the URL.
            self.redis.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, ValueError):
            raise UserError(BAD_URL) from None
        self.prefix = f"{settings.prefix}:"
        self.metric_labels = settings.metric_labels.split()
        self.lock = self.key("lease")  # the id of the active view agent
        self.progress = self.key("progress")  # hash: offsets, and how far in time each lane has read
        self.wanted = self.key("wanted")  # sorted set: has a member once someone has read, until the agent takes it
        self.sessions = self.key("sessions")  # hash: session key -> row
        self.session_labels = self.key("session-labels")  # hash: session key -> the label sets that hold it
        self.session_order = self.key("session-order")  # sorted set: by state, then age
        self.session_names = self.key("session-names")  # sorted set: keys and ids, for prefix look-up
        self.session_texts = self.key("session-texts")  # hash: session key -> what a search looks in
        self.session_heard = self.key("session-heard")  # sorted set: sessions that owe heartbeats, by the last one
        self.spend_written = self.key("spend-written")  # sorted set: buckets of spend, by when they last changed
        self.spend_latest = self.key("spend-latest")  # sorted set: the last minutes' charges, by time
        self.spend_estimated = self.key("spend-estimated")  # sorted set: one member, at the last hour with an estimate
        self.spend_total = self.key("spend-total")  # hash: all spend so far, by model and the metrics' labels
        self.stops = self.key("stops")  # sorted set: the blocks that rules decided on, by time
        self.resumes = self.key("resumes")  # sorted set: people's resumes, by time
        self.dead_letters = self.key("dead-letters")  # sorted set, by time

    def key(self, *parts: str | int) -> str:
        return self.prefix + ":".join(map(str, parts))

    async def read_progress(self) -> dict[str, str]:
        """The progress hash. This also leaves a mark which tells the view agent that someone is reading."""
        pipe = self.redis.pipeline(transaction=False)
        pipe.zadd(self.wanted, {"": 0})
        pipe.hgetall(self.progress)
        progress: dict[str, str] = (await pipe.execute())[-1]
        return progress

    def label_sets(self, labels: Mapping[str, str]) -> list[str]:
        """For each label, the set of the sessions that carry it."""
        return [self.key("label", f"{name}={value}") for name, value in sorted(labels.items())]

    def narrow(self, pipe: Any, ranking: str, sets: Sequence[str], scratch: str) -> str:
        """Names the part of a sorted set that is in all of `sets`. The same transaction must delete `scratch`."""
        if not sets:
            return ranking
        pipe.zinterstore(scratch, {ranking: 1} | dict.fromkeys(sets, 0))
        return scratch

    async def rows(self, key: str, fields: Sequence[str], parse: Callable[[str], T]) -> AsyncIterator[T]:
        """Those fields of a hash that still exist, in their order."""
        for start in range(0, len(fields), SCAN_ROWS):
            for row in await self.redis.hmget(key, fields[start : start + SCAN_ROWS]):
                if row is not None:
                    yield parse(row)

    async def scan(self, key: str) -> AsyncIterator[dict[str, str]]:
        """A hash in slices, each field once."""
        cursor, seen = 0, set[str]()
        while True:
            cursor, fields = await self.redis.hscan(key, cursor, count=SCAN_ROWS)
            yield {field: value for field, value in fields.items() if field not in seen}
            if not cursor:
                return
            seen.update(fields)

"""Runs the spike rule on the read model's sums, and writes its alerts to the topic that the workers deliver.

It is part of the view agent, since only one of those works at a time, and no worker sees a whole team's spend.
"""

import asyncio
import logging
from collections import Counter

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from goalguard.clock import now_ms
from goalguard.kafka.connection import client_options
from goalguard.ledger import spikes
from goalguard.ledger.windows import HOUR, MINUTE
from goalguard.settings import Settings
from goalguard.views import notices, spend
from goalguard.views.progress import SPEND, STALE_MS, freshness
from goalguard.views.rates import Series, whole_before
from goalguard.views.store import Store
from goalguard.views.writer_lock import heed_cancellation
from goalguard_schemas.ledger import Alert
from goalguard_schemas.topics import ALERTS

CHECK_S = 10
REMIND_MS = HOUR

log = logging.getLogger(__name__)


async def watch(settings: Settings, store: Store) -> None:
    series = Series()
    while True:
        progress = await store.redis.hgetall(store.progress)
        # Until the spend topic has been read to its end, the past would look quieter than it was.
        if SPEND in progress:
            view = freshness(progress, now_ms())
            # The latest seconds have not all arrived. But one worker that is down must not hide the others' spikes.
            if alerts := await due(store, series, max(view.as_of, view.now - STALE_MS)):
                await _send(settings, alerts)
        heed_cancellation()
        await asyncio.sleep(CHECK_S)


async def due(store: Store, series: Series, now: int) -> list[Alert]:
    """An alert for each spike of which nobody has been told in the last hour."""
    latest = [await _by_team(store, until) for until in (now - MINUTE, now)]
    if not spikes.above_floor(latest):
        return []
    before = now - 2 * MINUTE
    minutes = await series.read(store, {}, spikes.TEAM, whole_before(before, MINUTE, spikes.PAST_MINUTES))
    hours = await series.read(store, {}, spikes.TEAM, whole_before(before, HOUR, spikes.PAST_HOURS))
    told = [alert.labels for alert in await notices.of_kind(store, "spike", now - REMIND_MS)]
    return [spikes.alert(spike, now) for spike in spikes.find(latest, minutes, hours) if spike.labels not in told]


async def _by_team(store: Store, until: int) -> Counter[str]:
    sums = Counter[str]()
    async for charge in spend.latest(store, until - MINUTE, until):
        sums[charge.value_of(spikes.TEAM)] += charge.picos
    return sums


async def _send(settings: Settings, alerts: list[Alert]) -> None:
    """Spikes are rare, so no connection is kept for them. After a failure the next check finds them again."""
    producer = AIOKafkaProducer(**client_options(settings), acks="all")
    try:
        await producer.start()
        for alert in alerts:
            await producer.send_and_wait(ALERTS.name(settings.prefix), alert.to_json(), alert.key.encode())
    except KafkaError as error:
        log.error("a spike alert cannot be written; run `goalguard doctor`: %r", error)
    finally:
        await producer.stop()

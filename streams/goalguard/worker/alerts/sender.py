"""Takes the alerts topic to one destination.

Each destination has a consumer group, so one worker serves it at a time and a dead one delays no other. Only the
first record of a key is delivered, so a worker that takes over rereads the topic to learn which keys have appeared. The
group's offset says how far delivery has got.
"""

import asyncio
import logging
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError
from prometheus_client import Counter
from pydantic import ValidationError

from goalguard.clock import now_ms
from goalguard.kafka.connection import client_options
from goalguard.settings import Settings
from goalguard.worker.alerts import retry_after
from goalguard.worker.alerts.destinations import Destination
from goalguard_schemas.ledger import Alert
from goalguard_schemas.topics import ALERTS

RETRY_AFTER_S = (1, 2, 5, 15, 30, 60)
MAX_AGE_MS = 3_600_000  # so a new destination is not sent weeks of alerts, nor one that was down a long queue
MAX_KEYS = 100_000
HEARTBEAT_MS = 1000
REJOIN_AFTER_S = 15
STOP_S = 5

DELIVERIES = Counter("goalguard_alert_deliveries", "Alerts by what came of them.", ["outcome"])
for _outcome in "delivered", "failed", "stale":
    DELIVERIES.labels(_outcome)

log = logging.getLogger(__name__)


class AlertSender(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, settings: Settings, destination: Destination) -> None:
        self._settings = settings
        self._destination = destination
        self._topic = TopicPartition(ALERTS.name(settings.prefix), 0)
        self._first: OrderedDict[str, int] = OrderedDict()  # the offset of each key's first record
        self._done = 0  # every record before this offset has been dealt with
        self._generation = 0  # changes whenever the topic may have gone to another worker
        self._sending = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1)  # not the loop's own pool, in which Kafka's clients look up hosts

    async def run(self) -> None:
        """Delivers until the worker ends. No failure here may end the worker, which has gates to answer."""
        while True:
            try:
                await self._follow()
                return
            except Exception as error:
                log.error("alerts are held up: %r", error, extra={"to": self._destination.name})
            await asyncio.sleep(REJOIN_AFTER_S)

    async def stop(self) -> None:
        """Leaves the group just before the process exits, so that another worker takes over at once."""
        try:
            async with asyncio.timeout(STOP_S):
                await self.on_partitions_revoked(())
                await self._consumer.stop()
        except TimeoutError:
            log.warning("stopped during a delivery, which may be repeated", extra={"to": self._destination.name})

    async def _follow(self) -> None:
        self._consumer = AIOKafkaConsumer(
            **client_options(self._settings),
            group_id=f"{self._settings.prefix}-alerts-{self._destination.id}",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            session_timeout_ms=self._settings.kafka_session_timeout_ms,
            heartbeat_interval_ms=HEARTBEAT_MS,
        )
        self._consumer.subscribe([self._topic.topic], listener=self)
        try:
            await self._consumer.start()
            async for record in self._consumer:
                alert = self._first_of_its_key(record)
                if alert and record.offset >= self._done and self._destination.wants(alert):
                    await self._deliver(alert, record)
        finally:
            await self._consumer.stop()

    async def on_partitions_revoked(self, revoked: object) -> None:
        """Waits for a delivery under way to be recorded, or the next worker would repeat it."""
        async with self._sending:
            self._generation += 1
            self._done = 2**63  # deliver nothing until the topic is assigned again

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        if self._topic in assigned:
            self._consumer.pause(self._topic)
            self._done = await self._consumer.committed(self._topic) or 0
            await self._consumer.seek_to_beginning(self._topic)
            self._consumer.resume(self._topic)

    def _first_of_its_key(self, record: ConsumerRecord) -> Alert | None:
        try:
            alert = Alert.model_validate_json(record.value or b"")
        except ValidationError:
            log.error("alert %d cannot be read, and is skipped", record.offset)
            return None
        first = self._first.setdefault(alert.key, record.offset)
        if len(self._first) > MAX_KEYS:
            self._first.popitem(last=False)
        return alert if first == record.offset else None

    async def _deliver(self, alert: Alert, record: ConsumerRecord) -> None:
        turn = self._generation
        if now_ms() - record.timestamp > MAX_AGE_MS:
            await self._finish(record, "stale")
            return
        for wait_s in *RETRY_AFTER_S, None:
            async with self._sending:
                if turn != self._generation:
                    return
                delivered, asked_s = await asyncio.get_running_loop().run_in_executor(
                    self._thread, retry_after.attempt, lambda: self._destination.send(alert)
                )
                if delivered:
                    await self._finish(record, "delivered")
                    return
                if wait_s is None:
                    log.error("gave up on an alert", extra={"alert": alert.key, "to": self._destination.name})
                    await self._finish(record, "failed")
                    return
            await asyncio.sleep(max(wait_s, asked_s))

    async def _finish(self, record: ConsumerRecord, outcome: str) -> None:
        DELIVERIES.labels(outcome).inc()
        try:
            await self._consumer.commit({self._topic: record.offset + 1})
        except KafkaError as error:
            log.warning("an alert may be sent again, as its delivery was not recorded: %r", error)

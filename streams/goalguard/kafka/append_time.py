"""Goes by the time at which Kafka appended a record, where that of its writer is wrong."""

import time
from typing import Any

from aiokafka import ConsumerRecord
from aiokafka.structs import RecordMetadata

from goalguard import clock
from goalguard_schemas.events import Order, Reported, Tick

LOG_APPEND_TIME = 1  # the timestamp type of a record that the broker stamped
MAX_TRAVEL_MS = 10_000  # how long a record may take from its writer to Kafka


def follow_kafkas_clock(receipt: RecordMetadata, began: float) -> None:
    """Learns Kafka's time from the receipt for a write that began at that moment on the monotonic clock."""
    if receipt.timestamp_type == LOG_APPEND_TIME:
        clock.follow(receipt.timestamp, round((time.monotonic() - began) * 1000))


def restamp(event: Any, record: ConsumerRecord) -> None:
    """Moves the times of `event`, which was parsed from `record`, by the error of its writer's clock.

    Workers and replay both do so, and so agree. Claims and leases are left alone: they carry the time of the step
    that made them, and may be written much later.
    """
    if record.timestamp_type != LOG_APPEND_TIME or not isinstance(event, Reported | Order | Tick):
        return
    ahead = event.received - record.timestamp
    if -MAX_TRAVEL_MS <= ahead <= clock.TOLERANCE_MS:
        return
    event.received = record.timestamp
    if isinstance(event, Reported):
        event.at = max(event.at - ahead, 0)

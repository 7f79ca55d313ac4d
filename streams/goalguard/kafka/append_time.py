"""Puts a record whose writer's clock is wrong on Kafka's clock. Workers and replay both do so, and so agree."""

from typing import Any

from aiokafka import ConsumerRecord

from goalguard.clock import TOLERANCE_MS
from goalguard_schemas.events import Order, Reported, Tick

LOG_APPEND_TIME = 1  # the timestamp type of a record that the broker stamped
MAX_TRAVEL_MS = 10_000  # how long a record may take from its writer to Kafka


def restamp(event: Any, record: ConsumerRecord) -> None:
    """Moves the times of `event`, which was parsed from `record`, by the error of its writer's clock.

    Claims and leases are left alone. They carry the time of the step that made them, and may be written much later.
    """
    if record.timestamp_type != LOG_APPEND_TIME or not isinstance(event, Reported | Order | Tick):
        return
    ahead = event.received - record.timestamp
    if -MAX_TRAVEL_MS <= ahead <= TOLERANCE_MS:
        return
    event.received = record.timestamp
    if isinstance(event, Reported):
        event.at = max(event.at - ahead, 0)

"""What every peer shares with the worker: the policy from the control topic, and the same care for the collector."""

import asyncio
import sys

from goalguard.kafka.control_feed import ControlFeed
from goalguard.settings import Settings
from goalguard.worker.runtime.garbage import stop_collector
from goalguard_schemas import topics
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import EVENT
from goalguard_schemas.ledger import Alert, Spend

KAFKA, PREFIX = sys.argv[1:3]
GROUP = f"{PREFIX}-workers"
EVENTS = topics.EVENTS.name(PREFIX)
DESTINATIONS = {
    Answer: topics.DECISIONS.name(PREFIX),
    Spend: topics.SPEND.name(PREFIX),
    Alert: topics.ALERTS.name(PREFIX),
}
parse = EVENT.validator.validate_json


async def _history():
    async with ControlFeed(Settings(kafka=KAFKA, prefix=PREFIX)) as feed:
        return feed.history


HISTORY = asyncio.run(_history())
stop_collector()

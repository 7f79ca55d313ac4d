"""Both of the worker's agents on Quix Streams, with its RocksDB store and changelog, and raw bytes throughout.

Like the worker, it keeps every state decoded, compresses what it writes, and saves as rarely. It has no timers.
"""

import asyncio
import sys

from quixstreams import Application
from quixstreams.models import Serializer

from goalguard.kafka.control_feed import ControlFeed
from goalguard.settings import Settings
from goalguard.worker.app import POOLS, SESSIONS
from goalguard.worker.runtime.garbage import stop_collector
from goalguard.worker.runtime.upkeep import LONGEST_WAIT_S
from goalguard_schemas import topics
from goalguard_schemas.ledger import Spend

KAFKA, PREFIX = sys.argv[1:3]


class ToJson(Serializer):
    def __call__(self, value, ctx):
        return value.to_json()


async def read_history():
    async with ControlFeed(Settings(kafka=KAFKA, prefix=PREFIX)) as feed:
        return feed.history


def add_agent(spec, history):
    decoded = {}

    def run_step(value, key, _timestamp, _headers, store):
        decoded[key], outputs = spec.step(decoded.get(key), spec.parse(value), history)
        if decoded[key] is not None:
            for row, content in spec.dump(key, decoded[key]):
                if content is None:
                    store.delete(row.decode())
                else:
                    store.set_bytes(row.decode(), content)
        return outputs

    destinations = {kind: TOPICS[topic] for kind, topic in {**spec.destinations, Spend: topics.SPEND}.items()}
    outputs = app.dataframe(TOPICS[spec.source]).apply(run_step, stateful=True, expand=True, metadata=True)
    outputs.to_topic(lambda output, *_: destinations[type(output)], key=lambda output: output.key.encode())


app = Application(
    broker_address=KAFKA,
    consumer_group=f"{PREFIX}-workers",
    auto_offset_reset="earliest",
    commit_interval=LONGEST_WAIT_S,
    loglevel="WARNING",
    producer_extra_config={"linger.ms": 20, "compression.type": "zstd"},
)
TOPICS = {
    topic: app.topic(topic.name(PREFIX), value_deserializer="bytes", value_serializer=ToJson())
    for topic in (topics.EVENTS, topics.LEDGER, topics.DECISIONS, topics.SPEND, topics.ALERTS)
}
HISTORY = asyncio.run(read_history())
add_agent(SESSIONS, HISTORY)
add_agent(POOLS, HISTORY)
stop_collector()
app.run()

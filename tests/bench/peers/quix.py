"""The real rules on Quix Streams: its RocksDB store and changelog, raw bytes, and its default checkpoints."""

from quixstreams import Application
from quixstreams.models import Serializer

from goalguard.guard import rows
from goalguard.guard.step import step
from tests.bench.peers.rules import DESTINATIONS, EVENTS, GROUP, HISTORY, KAFKA, parse


class ToJson(Serializer):
    def __call__(self, value, ctx):
        return value.to_json()


def guard(value, store):
    row = store.get_bytes("session")
    session, outputs = step(row and rows.load(row), parse(value), HISTORY)
    store.set_bytes("session", rows.dump(session))
    return outputs


app = Application(
    broker_address=KAFKA,
    consumer_group=GROUP,
    auto_offset_reset="earliest",
    loglevel="WARNING",
    producer_extra_config={"linger.ms": 20},
)
destinations = {kind: app.topic(name, value_serializer=ToJson()) for kind, name in DESTINATIONS.items()}
outputs = app.dataframe(app.topic(EVENTS, value_deserializer="bytes")).apply(guard, stateful=True, expand=True)
outputs.to_topic(lambda output, *_: destinations[type(output)], key=lambda output: output.key.encode())
app.run()

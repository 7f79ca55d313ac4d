"""The real rules in Faust as its guide writes it: `table[key] = state` and `await topic.send`, tuned as documented."""

import asyncio

import faust
import uvloop
from faust.serializers import codecs

from goalguard.guard import rows
from goalguard.guard.step import step
from tests.bench.peers.rules import DESTINATIONS, EVENTS, GROUP, HISTORY, KAFKA, PREFIX, parse


class SessionCodec(codecs.Codec):
    _dumps, _loads = staticmethod(rows.dump), staticmethod(rows.load)


codecs.register("session", SessionCodec())
asyncio.set_event_loop(loop := uvloop.new_event_loop())
app = faust.App(
    GROUP,
    broker=f"kafka://{KAFKA}",
    store="memory://",
    key_serializer="raw",
    value_serializer="raw",
    web_enabled=False,
    topic_allow_declare=False,
    topic_disable_leader=True,
    table_standby_replicas=0,
    cython_optimizations=True,
    producer_linger=0.01,
    producer_max_batch_size=512 * 1024,
)
sessions = app.Table("sessions", changelog_topic=app.topic(f"{PREFIX}-sessions-changelog", acks=False))
sessions.key_serializer, sessions.value_serializer = "raw", "session"
destinations = {kind: app.topic(name) for kind, name in DESTINATIONS.items()}


@app.agent(app.topic(EVENTS))
async def guard(stream):
    async for key, value in stream.items():
        sessions[key], outputs = step(sessions.get(key), parse(value), HISTORY)
        for output in outputs:
            await destinations[type(output)].send(key=output.key.encode(), value=output.to_json())


faust.Worker(app, loop=loop, loglevel="WARNING", quiet=True, redirect_stdouts=False).execute_from_commandline()

"""A gate's hops with nothing on them. With a port it is the gateway's; without, it is the worker's.

A frame that starts with L goes round by the ledger topic first, as a gate does that needs a lease.
"""

import gc
import sys

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from websockets.asyncio.server import serve

KAFKA, PREFIX, *PORT = sys.argv[1:]
EVENTS, LEDGER, DECISIONS = f"{PREFIX}-events", f"{PREFIX}-ledger", f"{PREFIX}-decisions"


async def read(*topics):
    async with AIOKafkaConsumer(*topics, bootstrap_servers=KAFKA, auto_offset_reset="earliest") as consumer:
        while True:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                for record in records:
                    yield record


async def worker(producer):
    async for record in read(EVENTS, LEDGER):
        if record.topic == LEDGER:
            await producer.send(EVENTS, record.value.removeprefix(b"L"), record.key, record.partition)
        elif record.value.startswith(b"L"):
            await producer.send(LEDGER, record.value, record.key, record.partition)
        elif b'"gate":{' in record.value:
            await producer.send(DECISIONS, record.value, record.key, record.partition)


async def gateway(producer):
    sockets, partitions = [], len(await producer.partitions_for(EVENTS))

    async def relay(socket):
        key = len(sockets)
        sockets.append(socket)
        async for frame in socket:
            await producer.send(EVENTS, frame.encode(), b"%d" % key, hash(frame) % partitions)

    async with serve(relay, "127.0.0.1", int(PORT[0]), compression=None):
        async for record in read(DECISIONS):
            await sockets[int(record.key)].send(record.value, text=True)


async def main():
    gc.freeze()
    async with AIOKafkaProducer(bootstrap_servers=KAFKA, acks="all") as producer:
        await (gateway if PORT else worker)(producer)


uvloop.run(main())

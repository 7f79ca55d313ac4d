"""A gate's hops with nothing on them. With a port it is the gateway's two; without, it is the worker's."""

import gc
import sys

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from websockets.asyncio.server import serve

KAFKA, PREFIX, *PORT = sys.argv[1:]
EVENTS, DECISIONS = f"{PREFIX}-events", f"{PREFIX}-decisions"


def consume(topic):
    return AIOKafkaConsumer(topic, bootstrap_servers=KAFKA, auto_offset_reset="earliest")


async def worker(producer):
    async with consume(EVENTS) as consumer:
        while True:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                for record in records:
                    if b'"gate":{' in record.value or b'"heartbeat":true' in record.value:
                        await producer.send(DECISIONS, record.value, record.key, record.partition)


async def gateway(producer):
    sockets, partitions = [], len(await producer.partitions_for(EVENTS))

    async def relay(socket):
        key = len(sockets)
        sockets.append(socket)
        async for frame in socket:
            await producer.send(EVENTS, frame.encode(), b"%d" % key, hash(frame) % partitions)

    async with consume(DECISIONS) as consumer, serve(relay, "127.0.0.1", int(PORT[0]), compression=None):
        while True:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                for record in records:
                    await sockets[int(record.key)].send(record.value, text=True)


async def main():
    gc.freeze()
    async with AIOKafkaProducer(bootstrap_servers=KAFKA, acks="all") as producer:
        await (gateway if PORT else worker)(producer)


uvloop.run(main())

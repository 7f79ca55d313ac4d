"""The real rules in a bare aiokafka loop, which keeps nothing durable and commits nothing."""

import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from goalguard.guard.step import step
from goalguard_schemas.ledger import Alert
from tests.bench.peers.rules import DESTINATIONS, EVENTS, HISTORY, KAFKA, parse


async def main():
    sessions = {}
    producer = AIOKafkaProducer(bootstrap_servers=KAFKA, acks="all", max_batch_size=512 * 1024)
    async with producer, AIOKafkaConsumer(EVENTS, bootstrap_servers=KAFKA, auto_offset_reset="earliest") as consumer:
        while True:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                for record in records:
                    sessions[record.key], outputs = step(sessions.get(record.key), parse(record.value), HISTORY)
                    for output in outputs:
                        partition = 0 if type(output) is Alert else record.partition  # which saves hashing the key
                        await producer.send(
                            DESTINATIONS[type(output)], output.to_json(), output.key.encode(), partition
                        )


uvloop.run(main())

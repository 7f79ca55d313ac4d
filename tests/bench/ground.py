"""Fresh topics with a policy, for the parts that write records themselves and watch single processes."""

import asyncio
import json
import sys
import time
from collections import defaultdict, deque
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from goalguard.kafka import provision
from goalguard.kafka.partition_writer import partition_of, write
from goalguard.kafka.plan import PARTITIONS
from goalguard.local.ports import free_port, is_listening
from goalguard.local.process import ManagedProcess
from goalguard.local.programs import Program
from goalguard_schemas import topics
from tests import services
from tests.bench import workload

WAIT_S = 240


def by_partition(records):
    found = defaultdict(deque)
    for key, value in records:
        found[partition_of(key, PARTITIONS)].append((key, value))
    return found


@asynccontextmanager
async def ground(bench, python=sys.executable):
    settings, broker = bench.fresh_settings(), bench.broker
    await provision.create(settings, PARTITIONS)
    producer = AIOKafkaProducer(bootstrap_servers=broker.address, acks="all", max_batch_size=512 * 1024)
    async with producer, AIOKafkaConsumer(bootstrap_servers=broker.address) as observer:
        made = Ground(broker, settings, producer, observer, python)
        try:
            # Without the fields that have defaults, some of which an earlier commit would refuse.
            entry = workload.policy_entry().model_dump(mode="json", exclude_unset=True) | {"type": "policy"}
            await producer.send_and_wait(made.name(topics.CONTROL), json.dumps(entry).encode(), b"bench")
            yield made
        finally:
            for part in made.parts:
                part.kill()
    services.remove(settings)


class Ground:
    def __init__(self, broker, settings, producer, observer, python):
        self.broker, self.settings, self.producer, self.observer = broker, settings, producer, observer
        self.parts = []
        self._python = python

    def name(self, topic):
        return topic.name(self.settings.prefix)

    def partitions(self, topic):
        return [TopicPartition(self.name(topic), number) for number in range(PARTITIONS)]

    def program(self, command):
        program = Program(command, free_port(), services.environment(self.settings), self._log(command))
        program.command = (self._python, *program.command[1:])
        return self._start(program)

    def script(self, module, *args, port=None):
        command = self._python, "-P", "-m", f"tests.bench.{module}", self.broker.address, self.settings.prefix, *args
        log = self._log(module)
        (folder := log.with_suffix("")).mkdir()
        ready = (lambda: is_listening(port)) if port else (lambda: True)
        return self._start(ManagedProcess(module, command, log, cwd=folder, ready=ready))

    async def ready(self, *parts):
        for part in parts:
            await asyncio.to_thread(part.wait_ready, WAIT_S)

    async def workers(self, count):
        """Returns once they share the partitions."""
        workers = [self.program("worker") for _ in range(count)]
        await self.ready(*workers)
        await asyncio.sleep(2 * (count > 1))  # the first may not yet have heard that the last has joined
        await self.ready(*workers)
        return workers

    async def write(self, topic, partitioned):
        name = self.name(topic)
        await asyncio.gather(*(write(self.producer, name, number, deque(part)) for number, part in partitioned.items()))

    async def length(self, *of):
        partitions = [partition for topic in of for partition in self.partitions(topic)]
        return sum((await self.observer.end_offsets(partitions)).values())

    async def until(self, condition):
        deadline = time.monotonic() + WAIT_S
        while not await condition():
            for part in self.parts:
                if not part.alive:
                    raise part.failure(part.ending())
            assert time.monotonic() < deadline, f"waited {WAIT_S} s"
            await asyncio.sleep(0.1)

    async def until_longer(self, topic, count):
        async def is_longer():
            return await self.length(topic) >= count

        await self.until(is_longer)

    async def committed(self):
        """Returns once the group has committed all its input, which every contender does only when it is durable."""
        group = {"group_id": f"{self.settings.prefix}-workers", "enable_auto_commit": False}
        async with AIOKafkaConsumer(bootstrap_servers=self.broker.address, **group) as consumer:

            async def done():
                ends = await self.observer.end_offsets(self.partitions(topics.EVENTS) + self.partitions(topics.LEDGER))
                for partition, end in ends.items():
                    if end and await consumer.committed(partition) != end:
                        return False
                return ends == await self.observer.end_offsets(list(ends))

            await self.until(done)

    def _log(self, name):
        return self.broker.log.parent / f"{self.settings.prefix}-{name}-{len(self.parts)}.log"

    def _start(self, part):
        self.parts.append(part)
        part.start()
        return part

"""What each measurement stands on: fresh topics, a policy, and processes to watch."""

import asyncio
import sys
import time
from collections import defaultdict, deque
from contextlib import asynccontextmanager

import psutil
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from goalguard.kafka import provision
from goalguard.kafka.partition_writer import partition_of, write
from goalguard.local.ports import free_port, is_listening
from goalguard.local.process import ManagedProcess
from goalguard.local.programs import Program
from goalguard_schemas import topics
from tests import services
from tests.bench import workload

PARTITIONS = provision.PARTITIONS
WAIT_S = 600


def say(text):
    print(text, flush=True)


def cpu_s(*parts):
    return sum(sum(psutil.Process(part.pid).cpu_times()[:2]) for part in parts)


def resident(part):
    return psutil.Process(part.pid).memory_info().rss


def percentile(values, share):
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def by_partition(records):
    found = defaultdict(deque)
    for key, value in records:
        found[partition_of(key, PARTITIONS)].append((key, value))
    return found


@asynccontextmanager
async def ground(broker, policy=workload.LIMITS):
    settings = services.fresh_settings(broker.address)
    await provision.create(settings, PARTITIONS)
    producer = AIOKafkaProducer(bootstrap_servers=broker.address, acks="all", max_batch_size=512 * 1024)
    async with producer, AIOKafkaConsumer(bootstrap_servers=broker.address) as observer:
        made = Ground(broker, settings, producer, observer)
        try:
            entry = workload.policy_entry(policy)
            await producer.send_and_wait(made.name(topics.CONTROL), entry.to_json(), b"bench")
            yield made
        finally:
            for part in made.parts:
                part.kill()
    services.remove(settings)


class Ground:
    def __init__(self, broker, settings, producer, observer):
        self.broker, self.settings, self.producer, self.observer = broker, settings, producer, observer
        self.parts = []

    def name(self, topic):
        return topic.name(self.settings.prefix)

    def partitions(self, topic):
        return [TopicPartition(self.name(topic), number) for number in range(PARTITIONS)]

    def program(self, command):
        return self._start(Program(command, free_port(), services.environment(self.settings), self._log(command)))

    def script(self, module, *args, port=None):
        command = (
            sys.executable,
            "-P",
            "-m",
            f"tests.bench.{module}",
            self.broker.address,
            self.settings.prefix,
            *args,
        )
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

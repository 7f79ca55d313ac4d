"""Drives real workers through the topics alone, as any other producer could."""

import asyncio
import os
import secrets
import sys
from functools import partial
from pathlib import Path

import httpx
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from goalguard.auth import issue
from goalguard.clock import now_ms
from goalguard.guard import rows as session_rows
from goalguard.kafka.connection import client_options
from goalguard.ledger import state as ledger_state
from goalguard.local.ports import free_port
from goalguard.local.programs import Program
from goalguard.policy.files import parse
from goalguard_schemas import topics
from goalguard_schemas.base import session_key
from goalguard_schemas.changelog import POSITION, Position
from goalguard_schemas.control import PolicyApplied
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Reported
from goalguard_schemas.reports import Report
from tests import polling
from tests.kafka_admin import configure
from tests.services import PARTITIONS, environment, read_topic

WAIT_S = int(os.environ.get("GOALGUARD_TEST_WAIT_S", 120))
MODEL = "test/model"

until = partial(polling.until, timeout_s=WAIT_S)


class Driver:
    def __init__(self, settings, folder):
        self.settings, self.folder = settings, folder
        self.control = 0
        self.answers = []
        self.workers = []

    async def __aenter__(self):
        options = client_options(self.settings)
        self.producer = AIOKafkaProducer(**options, enable_idempotence=True)
        self.consumer = AIOKafkaConsumer(**options, auto_offset_reset="earliest")
        await self.producer.start()
        await self.consumer.start()
        self.consumer.assign(self.partitions(topics.DECISIONS))
        self._listening = asyncio.create_task(self._listen())
        return self

    async def __aexit__(self, *_):
        for worker in self.workers:
            worker.kill()
            print(f"--- {worker.log}\n{worker.tail(30)}")
        self._listening.cancel()
        await self.producer.stop()
        await self.consumer.stop()

    async def renew_producer(self):
        await self.producer.stop()
        self.producer = AIOKafkaProducer(**client_options(self.settings), enable_idempotence=True)
        await self.producer.start()

    async def trust_writers_clocks(self, topic):
        """Leaves the topic's timestamps to its writers, as Kafka does unless it is told otherwise."""
        await configure(self.settings, topic, {"message.timestamp.type": "CreateTime"})

    def start(self, *alterations, like=None, **env):
        """A worker, changed as `altered.py` describes. `like` is an earlier one, whose port it takes."""
        if like:
            like.kill()
        log = self.folder / f"worker-{len(self.workers) + 1}.log"
        worker = Program("worker", like.port if like else free_port(), environment(self.settings) | env, log)
        alterations += tuple(os.environ.get("GOALGUARD_TEST_WITHOUT", "").split())
        if alterations:
            worker.command = (sys.executable, Path(__file__).with_name("altered.py"), str(worker.port), *alterations)
        worker.cwd = log.with_suffix("")
        worker.cwd.mkdir()
        worker.start()
        self.workers.append(worker)
        return worker

    async def ready(self, *workers):
        for worker in workers:
            await asyncio.to_thread(worker.wait_ready, WAIT_S)

    async def sharing(self, *workers):
        """Returns once each of them serves some of the partitions."""

        def shared():
            owned = [self.metrics(worker).count('goalguard_worker_lag_records{partition="') for worker in workers]
            return all(owned) and sum(owned) == 2 * PARTITIONS and all(worker.ready() for worker in workers)

        await self.ready(*workers)
        await until(shared, "the workers to share the partitions")

    def token(self, role="viewer", **options):
        return issue(self.settings.secret.get_secret_value(), role=role, name="tester", **options)

    def metrics(self, worker):
        headers = {"authorization": f"Bearer {self.token()}"}
        return httpx.get(f"{worker.url}/metrics", headers=headers, timeout=WAIT_S).raise_for_status().text

    def partitions(self, topic):
        return [TopicPartition(topic.name(self.settings.prefix), number) for number in range(PARTITIONS)]

    async def send(self, topic, key, value, partition=None):
        key = key.encode() if isinstance(key, str) else key
        return await self.producer.send(topic.name(self.settings.prefix), value, key, partition)

    async def act(self, kind, **fields):
        entry = kind(id=secrets.token_hex(4), who="tester", at=now_ms(), reason="test", **fields)
        self.control = (await (await self.send(topics.CONTROL, entry.id, entry.to_json()))).offset + 1

    async def apply(self, policy):
        await self.act(PolicyApplied, policy=parse(policy), text=policy)

    def sessions(self, count, **labels):
        return [Session(self, labels) for _ in range(count)]

    async def records(self, topic):
        return await read_topic(self.settings, topic)

    async def table(self, topic):
        latest = {record.key: record.value for record in await self.records(topic) if record.key != POSITION}
        return {key.decode(): value for key, value in latest.items() if value is not None}

    async def saved_sessions(self):
        return {key: session_rows.load(row) for key, row in (await self.table(topics.SESSIONS_TABLE)).items()}

    async def saved_pools(self):
        return ledger_state.restore(await self.table(topics.POOLS_TABLE))

    async def settle(self):
        """Returns once both tables cover all that their sources hold."""
        await self.producer.flush()
        await until(self._settled, "the workers to save all that they were sent")

    async def _settled(self):
        tables = {topics.EVENTS: topics.SESSIONS_TABLE, topics.LEDGER: topics.POOLS_TABLE}
        saved = {partition: 0 for source in tables for partition in self.partitions(source)}
        for source, table in tables.items():
            for record in await self.records(table):
                if record.key == POSITION:
                    offset = Position.model_validate_json(record.value).offset
                    saved[self.partitions(source)[record.partition]] = offset + 1
        return saved == await self.consumer.end_offsets(list(saved))

    async def _listen(self):
        async for record in self.consumer:
            self.answers.append(Answer.model_validate_json(record.value))


class Session:
    """A busy session with a goal. `level` is what each report states."""

    def __init__(self, driver, labels):
        self.driver, self.labels = driver, labels
        self.name = secrets.token_hex(4)
        self.key = session_key("host", self.name, 1)
        self.seq = self.tokens = 0
        self.goal = {"id": "goal", "revision": 1, "phase": "active", "armed": True, "rounds": 0}
        self.level = {"busy": True}

    def event(self, tokens=0, received=None, **fields):
        self.seq += 1
        self.tokens += tokens
        self.level["last_call"] = tokens or self.level.get("last_call", 0)
        usage = {MODEL: (self.tokens, 0, 0, 0)}
        head = {"session": self.name, "created_at": 1, "meter": "meter", "seq": self.seq, "clock": self.seq}
        report = Report(**head | {"goal": self.goal, "usage": usage} | self.level | fields)
        now = received or now_ms()
        return Reported(
            received=now, at=now, control=self.driver.control, instance="host", labels=self.labels, report=report
        )

    async def send(self, event):
        return await self.driver.send(topics.EVENTS, self.key, event.to_json())

    async def report(self, tokens=0, **fields):
        return await self.send(self.event(tokens, **fields))

    async def answer(self, test, what="an answer"):
        def first():
            return next((answer for answer in self.driver.answers if answer.key == self.key and test(answer)), None)

        return await until(first, what)

    async def heartbeat(self, tokens=0, **fields):
        await self.report(tokens, heartbeat=True, **fields)
        return await self.answer(lambda answer: answer.seq == self.seq)

    async def gate(self, kind="round", tokens=0):
        await self.report(tokens, gate={"id": self.seq + 1, "kind": kind})
        return await self.answer(lambda answer: answer.gate == self.seq, f"an answer at the {kind} gate")

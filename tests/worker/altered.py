"""`python altered.py PORT NAME[=VALUE]...` runs a worker with faults put in, or with parts of it switched off."""

import asyncio
import dataclasses
import os
import secrets
import signal
import sys
import time

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.errors import KafkaError
from faust.transport.drivers import aiokafka as stock

from goalguard import logs
from goalguard.kafka import partition_writer
from goalguard.worker import app as topology
from goalguard.worker import serve
from goalguard.worker.alerts import sender
from goalguard.worker.internals import app, consumer, tables
from goalguard.worker.runtime import changelog, outputs, partition, watchdog


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def with_options(module, client, **options):
    def make(**given):
        return client(**given | {name: value() for name, value in options.items()})

    setattr(module, client.__name__, make)


def around_step(act):
    step = topology.SESSIONS.step

    def altered(session, event, history):
        result = step(session, event, history)
        act(event)
        return result

    topology.SESSIONS = dataclasses.replace(topology.SESSIONS, step=altered)


# Faults


def killed(point):
    """SIGKILL at one point of the first snapshot of one table, such as `sessions:committed`."""
    table, moment = point.split(":")
    write, commit = changelog.Changelog.write, AIOKafkaProducer.commit_transaction

    async def dying_write(self, *snapshot):
        if table in self._name and moment == "unsaved":
            kill()
        await write(self, *snapshot)
        if table in self._name and moment == "committed":
            kill()

    async def dying_commit(self):
        if table in self._txn_manager.transactional_id and moment == "uncommitted":
            kill()
        await commit(self)

    changelog.Changelog.write, AIOKafkaProducer.commit_transaction = dying_write, dying_commit


def slow_outputs():
    """Outputs take longer than a snapshot does, as when their broker is the slow one."""
    drain = partition_writer.PartitionWriter._drain

    async def slow(self):
        await asyncio.sleep(1.5)
        await drain(self)

    partition_writer.PartitionWriter._drain = slow


def saves_late():
    """Only a rebalance or a stop brings a snapshot."""
    partition.Partition.save_if_older = lambda *_: None


def step_throws():
    """On a report with 13 acts, after it has changed the state."""

    def throw(event):
        if event.type == "report" and event.report.acts == 13:
            raise ZeroDivisionError("unlucky")

    around_step(throw)


def step_hangs():
    around_step(lambda event: time.sleep(3600) if event.type == "report" and event.report.acts == 13 else None)


def consumes_nothing():
    AIOKafkaConsumer.resume = lambda *_: None


def rebalance_throws():
    async def throw(*_):
        raise ZeroDivisionError("unlucky")

    tables.FencedStore.on_rebalance = throw


def join_throws():
    async def throw(*_):
        raise KafkaError("unlucky")

    GroupCoordinator._do_rejoin_group = throw


def fetch_throws_in_rebalance():
    """The fetch under way fails as the worker gives up its partitions."""
    getmany, hand_over = AIOKafkaConsumer.getmany, consumer.Consumer.hand_over
    fetching = []

    async def failing_getmany(self, *args, **options):
        if not self._group_id:
            return await getmany(self, *args, **options)
        fetching.append(asyncio.ensure_future(getmany(self, *args, **options)))
        await asyncio.wait(fetching[-1:])
        if fetching[-1].cancelled():
            raise KafkaError("unlucky")
        return fetching[-1].result()

    async def failing_hand_over(self):
        if fetching:
            fetching[-1].cancel()
        await hand_over(self)

    AIOKafkaConsumer.getmany, consumer.Consumer.hand_over = failing_getmany, failing_hand_over


def changelog_fetch_kills():
    hand_out = consumer.Consumer._hand_out

    async def watching(self, fetched):
        if any(source.topic.endswith("-changelog") for source in fetched):
            kill()
        await hand_out(self, fetched)

    consumer.Consumer._hand_out = watching


def patience(seconds):
    watchdog.EXIT_AFTER_S = float(seconds)
    watchdog.UNREADY_AFTER_S = min(watchdog.UNREADY_AFTER_S, float(seconds) / 3)


def quick_retries():
    sender.RETRY_AFTER_S = (0.05, 0.05)


# Each of these switches one safeguard off. `prove_patches.py` shows that a test then fails.


def no_fence():
    with_options(changelog, AIOKafkaProducer, transactional_id=lambda: secrets.token_hex(8))


def no_committed_read():
    consuming = changelog.consuming
    changelog.consuming = lambda settings, **given: consuming(
        settings, **given | {"isolation_level": "read_uncommitted"}
    )


def no_wait_for_outputs():
    async def nothing(self):
        pass

    outputs.Outputs.written = nothing


def no_own_position():
    class GroupsOffsets(AIOKafkaConsumer):
        def seek(self, *_):
            pass

    consumer.AIOKafkaConsumer = GroupsOffsets


def no_own_recovery():
    del tables.Tables.on_start, tables.Tables.on_rebalance
    app.App.on_rebalance_end = lambda self: self.source.resume_when_loaded()
    tables.FencedStore.persisted_offset = lambda *_: None


def no_whole_fetches():
    del consumer.Consumer._drain_messages


def no_pause():
    del consumer.Consumer.on_partitions_assigned


def no_hand_over():
    async def only_stop(self):
        self.is_paused = True

    partition.Partition.pause = only_stop


def no_leave():
    async def leave(self):
        await self.hand_over()
        await self.kafka.stop()

    consumer.Consumer.leave = leave


def no_own_loop():
    class Threaded(stock.AIOKafkaConsumerThread):
        _create_worker_consumer = consumer.Client._create_worker_consumer

    class Proxy:
        """Makes the worker's direct calls on the consumer in the consumer's thread."""

        def __init__(self, thread):
            self._thread = thread

        def __getattr__(self, name):
            loop, value = self._thread.thread_loop, getattr(self._thread._consumer, name)
            if asyncio.iscoroutinefunction(value):
                return lambda *a, **k: asyncio.wrap_future(asyncio.run_coroutine_threadsafe(value(*a, **k), loop))
            if name in ("pause", "seek", "resume"):
                return lambda *a: loop.call_soon_threadsafe(value, *a)
            return value

    consumer.Consumer._new_consumer_thread = lambda self: Threaded(self, loop=self.loop, beacon=self.beacon)
    consumer.Consumer.kafka = property(lambda self: Proxy(self._thread))


def no_exit_on_crash():
    del app.App.crash


def no_diskless():
    del app.App._create_directories


if __name__ == "__main__":
    for alteration in sys.argv[2:]:
        name, *value = alteration.split("=")
        globals()[name](*value)
    logs.configure("worker")
    serve.run("127.0.0.1", int(sys.argv[1]))

"""Faults of harness hosts and their traffic. What must show on the topics goes in `world.planted`, for the checker."""

import asyncio
import json
from contextlib import suppress

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from goalguard.demo.fleet import person
from goalguard.demo.fleet.outbox import MAX_WAITING
from tests.chaos.world import PARTITIONS, until

HOUR_MS = 3_600_000
SMALL_OUTBOX = 3
BAD_FRAMES = (
    "{",
    "[]",
    '{"type": "report"}',
    '{"type": "report", "report": {"session": "s", "createdAt": 1, "meter": "m", "clock": 0, "seq": -1}}',
    '{"type": "synced", "control": 1e999}',
    '{"type": "lease", "upTo": {"tokens": 1000000000}}',
)
BAD_RECORDS = (b"", b"\xff\xfe", b"null", b'{"type": "report", "v": 1}', b'{"type": "claim", "v": 2}', b"[" * 5000)


async def drop_connections(world, random):
    victims = await _connected(world, random, 0.2)
    await _cut_off(victims, 0)
    return f"{len(victims)} cut with no goodbye"


async def reconnect_all(world, random):
    await _connected(world, random, 1)
    await _cut_off(world.fleet.instances, random.uniform(1, 3))
    return f"{len(world.fleet.instances)} instances at the same moment"


async def go_offline(world, random):
    def alone():
        return sum(any(session.meter.alone for session in instance.sessions) for instance in victims)

    victims = await _connected(world, random, 0.1, lambda instance: instance.habits.contact_s < 5)
    for instance in victims:
        instance.go_offline()
    await until(alone, "hosts to act alone")
    await asyncio.sleep(random.uniform(1, 4))
    count = alone()
    await _come_back(victims)
    return f"{count} went on alone"


async def kill_harnesses(world, random):
    victims = await _connected(world, random, 0.1)
    for instance in victims[::2]:  # so that these die with reports that only their disk holds
        instance.go_offline()
    await _keep_busy(victims[::2], lambda: any(i.outbox.waiting for i in victims), "a report to wait")
    unsent = sum(len(instance.outbox.waiting) for instance in victims)
    for instance in victims:
        instance.kill()
    await asyncio.sleep(random.uniform(0.2, 3))
    for instance in victims:
        instance.start()
    await _come_back(victims)
    return f"{len(victims)} with {unsent} reports unacknowledged"


async def fill_outboxes(world, random):
    victims = await _connected(world, random, 0.1, lambda instance: instance.habits.contact_s < 5)
    before = sum(instance.outbox.dropped for instance in victims)
    for instance in victims:
        instance.outbox.capacity = SMALL_OUTBOX
        instance.go_offline()
    await _keep_busy(victims, lambda: sum(i.outbox.dropped for i in victims) > before + 2, "outboxes to overflow")
    await asyncio.sleep(random.uniform(0, 2))
    for instance in victims:
        instance.outbox.capacity = MAX_WAITING
    await _come_back(victims)
    return f"{sum(instance.outbox.dropped for instance in victims) - before} reports dropped on {len(victims)} hosts"


async def skew_clocks(world, random):
    """The clock is set while reports wait, which is the one time that a host's clock says anything to the guard."""
    victims = await _connected(world, random, 0.06)
    for instance in victims:
        instance.go_offline()
    await _keep_busy(victims, lambda: any(i.outbox.waiting for i in victims), "a report to wait")
    victims.sort(key=lambda instance: not instance.outbox.waiting)
    for number, instance in enumerate(victims):
        instance.skew_ms += (-1) ** number * random.randint(2, 6) * HOUR_MS
    world.planted["skewed"].append(list(next(reversed(victims[0].outbox.waiting))))
    await _come_back(victims)
    return f"{len(victims)} set hours ahead or back"


async def resend_reports(world, random):
    victims = await _connected(world, random, 0.2, lambda instance: instance.outbox.delivered)
    for instance in victims:
        letters = list(instance.outbox.delivered)
        # Through the outbox, so that they arrive even if a gateway dies meanwhile.
        for letter in random.sample(letters, len(letters)):
            instance.outbox.add(letter)
            instance.link.send(letter)
            world.planted["resent"].append([letter.report.meter, letter.report.seq])
    await until(lambda: all(instance.link.connected for instance in victims), "their delivery")
    return f"the latest reports of {len(victims)} instances, again and out of order"


async def send_bad_frames(world, random):
    async def refused():
        [instance] = await _connected(world, random, 0)
        world.planted["bad senders"].append(instance.id)
        before, link = instance.counts["refused"], instance.counts["connections"]
        for frame in BAD_FRAMES:
            instance.link.send(frame)

        def all_refused():
            return instance.counts["refused"] == before + len(BAD_FRAMES)

        await until(lambda: all_refused() or instance.counts["connections"] != link, "the gateway to refuse them")
        return all_refused()

    await until(refused, "a connection that lasts")
    return f"{len(BAD_FRAMES)} refused"


async def write_bad_records(world, random):
    async def write(topic, key, value):
        with suppress(KafkaError):
            name, partition = f"{world.settings.prefix}-{topic}", random.randrange(PARTITIONS)
            async with AIOKafkaProducer(bootstrap_servers=world.settings.kafka, acks="all") as producer:
                return await producer.send_and_wait(name, value, key, partition, headers=[("planted", b"")])
        return None

    key = random.choice(world.fleet.sessions).key.encode()
    misfiled = json.dumps({"type": "tick", "key": "another/key/1", "received": 1, "control": 0}).encode()
    records = [(random.choice(("events", "ledger")), value) for value in (*BAD_RECORDS, misfiled)]
    for topic, value in records:
        await until(lambda topic=topic, value=value: write(topic, key, value), "Kafka to take a record")
    world.planted["bad records"] += [topic for topic, _ in records]
    return f"{len(records)} on the events and ledger topics, under a live session's key"


async def _connected(world, random, share, wanted=lambda _: True):
    """That share of the fleet, or at least one, chosen among those connected."""
    instances = world.fleet.instances
    size = max(round(share * len(instances)), 1)

    def enough():
        found = [instance for instance in instances if instance.link.connected and wanted(instance)]
        return len(found) >= size and found

    return random.sample(await until(enough, f"{size} connected instances"), size)


async def _keep_busy(instances, condition, what):
    """Hosts whose goals are all stopped have nothing to report, so people type to them if nothing else happens."""
    fleet = instances[0].fleet
    with suppress(TimeoutError):
        await fleet.until(condition, 3)

    def met():
        for session in [] if condition() else [session for instance in instances for session in instance.sessions]:
            person.type_message(session)
        return condition()

    await until(met, what)


async def _cut_off(instances, seconds):
    for instance in instances:
        instance.go_offline()
    await asyncio.sleep(seconds)
    await _come_back(instances)


async def _come_back(instances):
    assert not any(instance.link.connected for instance in instances), "some were never cut off"
    before = {instance: instance.counts["connections"] for instance in instances}
    for instance in instances:
        instance.go_online()
    await until(lambda: all(i.counts["connections"] > count for i, count in before.items()), "them to connect again")

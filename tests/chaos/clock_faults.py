"""Wrong clocks in the cluster. Those of hosts are in `host_faults`."""

import asyncio
from contextlib import suppress

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from goalguard.clock import now_ms
from goalguard.formats.quantities import show_duration
from goalguard.ledger.windows import DAY, HOUR, MINUTE
from goalguard_schemas.events import Tick
from tests.chaos.world import until

ERRORS = (3 * MINUTE, 2 * HOUR, 40 * DAY)


async def step_gateway_clock(world, random):
    return await _step(world, random, random.choice(world.stack.gateways))


async def step_worker_clock(world, random):
    return await _step(world, random, random.choice(world.stack.workers))


async def write_from_the_future(world, random):
    async def write(topic, key):
        tick = Tick(key=key, received=now_ms() + 40 * DAY, control=0)
        with suppress(KafkaError):
            async with AIOKafkaProducer(bootstrap_servers=world.settings.kafka, acks="all") as producer:
                return await producer.send_and_wait(f"{world.settings.prefix}-{topic}", tick.to_json(), key.encode())
        return None

    live = [session for instance in world.fleet.instances for session in instance.sessions]
    await until(lambda: write("events", random.choice(live).key), "Kafka to take a session's tick")
    await until(lambda: write("ledger", "teams/red"), "Kafka to take a pool's tick")
    return "ticks 40 days ahead, for a live session and a budget"


async def _step(world, random, part):
    def answered():
        return sum(bool(hold.action) for session in world.fleet.sessions for hold in session.truth.holds)

    async def reports(error):
        skew = await world.skew_ms(part)
        return skew is not None and abs(skew - error) < MINUTE

    error = random.choice(ERRORS) * random.choice((1, -1))
    world.clocks[part].set(error)
    await until(lambda: reports(error), f"{part.name} to report its skew")
    before = answered()
    await asyncio.sleep(random.uniform(2, 5))
    await until(lambda: answered() > before + 10, "gates to be answered meanwhile")
    world.clocks[part].set(0)
    await until(lambda: reports(0), f"{part.name} to find its clock right again")
    return f"{part.name}, {show_duration(abs(error))} {'ahead' if error > 0 else 'behind'}"

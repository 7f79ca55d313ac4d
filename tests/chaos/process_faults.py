"""Faults of the cluster's processes. Each asserts that it struck something live, heals, and says what it did."""

import asyncio
import signal

from tests.chaos.world import PARTITIONS, until


async def kill_worker(world, random):
    worker, partitions = await _busy_worker(world, random)
    # A worker that is back within its session keeps its partitions; otherwise the other takes them.
    taken_over = random.random() < 0.5
    with world.holding(worker):
        _kill(worker)
        if taken_over:
            await _takeover(world, worker)
    await _rejoined(world)
    return f"{worker.name} with {len(partitions)} partitions, {'taken over' if taken_over else 'restarted at once'}"


async def stall_worker(world, random):
    worker, partitions = await _busy_worker(world, random)
    with world.holding(worker):
        worker.signal(signal.SIGSTOP)
        await _takeover(world, worker)
        assert worker.alive, f"{worker.name} ended before it could be woken"
        await asyncio.sleep(random.uniform(1, 3))  # its successor writes newer state, for it to overwrite
        worker.signal(signal.SIGCONT)
    await _rejoined(world)
    return f"{worker.name} lost {len(partitions)} partitions while stopped, and was woken"


async def roll_workers(world, random):
    await _rejoined(world)
    for worker in world.stack.workers:
        await _restart(world, worker)
    await _rejoined(world)
    return "SIGTERM and a new process for each"


async def kill_gateway(world, random):
    def clients_of(gateway):
        return [
            instance for instance in world.fleet.instances if instance.link.connected and instance.url == gateway.url
        ]

    def busiest():
        gateway = max(world.stack.gateways, key=lambda gateway: len(clients_of(gateway)))
        return gateway.alive and clients_of(gateway) and gateway

    gateway = await until(busiest, "a gateway with connections")
    clients = len(clients_of(gateway))
    with world.holding(gateway):
        _kill(gateway)
        await asyncio.sleep(random.uniform(0.5, 3))
        await until(lambda: not clients_of(gateway), "its connections to end")
    await world.ready(gateway)
    return f"{gateway.name} with {clients} connections"


async def roll_gateways(world, random):
    for gateway in world.stack.gateways:
        await world.ready(gateway)
        await _restart(world, gateway)
    return "SIGTERM and a new process for each"


async def kill_broker(world, random):
    async def leading():
        broker = random.choice(world.brokers)
        led = sum(leader == world.brokers.index(broker) + 1 for leader, _ in await world.replicas(broker))
        return led and (broker, led)

    async def replaced():
        replicas = await world.replicas(world.brokers[node - 2])
        return replicas and all(leader not in (node, -1) for leader, _ in replicas)

    broker, led = await until(leading, "a broker that leads partitions")
    node = world.brokers.index(broker) + 1
    _kill(broker)
    await until(replaced, "other brokers to lead its partitions")
    await _start_broker(world, broker)
    return f"{broker.name}, the leader of {led} partitions"


async def roll_brokers(world, random):
    for broker in world.brokers:
        assert broker.alive, f"{broker.name} was not running"
        await asyncio.to_thread(broker.stop, 60)
        assert broker.exit_code != -signal.SIGKILL, f"{broker.name} did not end on SIGTERM"
        await _start_broker(world, broker)
    return "SIGTERM and a new process for each"


async def kill_redis(world, random):
    await until(lambda: world.redis_state()[1] > 1, "Redis to hold the view")
    run, keys = world.redis_state()
    _kill(world.redis)
    await asyncio.sleep(random.uniform(0.5, 3))
    world.redis.start()
    await world.ready(world.redis)
    assert world.redis_state()[0] != run, "the same Redis still answers"
    return f"{keys:,} keys lost"


def _kill(part):
    part.kill()
    assert part.exit_code == -signal.SIGKILL, f"{part.name} {part.ending()} before it could be killed"


async def _restart(world, part):
    await until(lambda: part.alive, f"{part.name} to run")
    with world.holding(part):
        before = part.pid
        await asyncio.to_thread(part.stop, 60)
        assert part.exit_code != -signal.SIGKILL, f"{part.name} did not end on SIGTERM"
        part.start()
        assert part.pid != before
    await world.ready(part)


async def _start_broker(world, broker):
    broker.start()
    await world.ready(broker)
    await until(lambda: world.all_in_sync(broker), "every partition to have three copies again")


async def _busy_worker(world, random):
    worker = random.choice(world.stack.workers)
    return worker, await until(lambda: world.partitions_of(worker), f"{worker.name} to have partitions")


async def _takeover(world, lost):
    [other] = [worker for worker in world.stack.workers if worker is not lost]

    async def has_all():
        return len(await world.partitions_of(other)) == PARTITIONS and await asyncio.to_thread(other.ready)

    await until(has_all, f"{other.name} to take every partition")


async def _rejoined(world):
    async def shared():
        first, second = [await world.partitions_of(worker) for worker in world.stack.workers]
        return first and second and len(first) + len(second) == len(first | second) == PARTITIONS

    await until(shared, "the workers to share the partitions")
    for worker in world.stack.workers:
        await world.ready(worker)

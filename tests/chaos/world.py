"""The cluster under test, and ways to see from outside what state it is in."""

import asyncio
import re
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial

import httpx
import redis
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from goalguard.local.broker import cluster
from goalguard.local.ports import free_port
from goalguard.local.redis_server import RedisServer
from tests import polling
from tests.clocks import WrongClock
from tests.services import Stack, fresh_settings

PARTITIONS = 4
WAIT_S = 150
POLL_S = 0.25
# So that a broker that comes back leads partitions again, and its next death matters too.
BROKER_PROPERTIES = {"leader.imbalance.check.interval.seconds": "5"}

until = partial(polling.until, timeout_s=WAIT_S, poll_s=POLL_S)


class World:
    def __init__(self, folder, policy):
        self.folder = folder
        self.policy = policy
        self.fleet = None
        self.exits = Counter()  # of parts that ended by themselves
        self.planted = {"resent": [], "skewed": [], "bad senders": [], "bad records": []}
        self._held = set()
        self._cleanup = ExitStack()

    def __enter__(self):
        with self._cleanup as cleanup:
            self.brokers = cluster(self.folder, 3, BROKER_PROPERTIES)
            self.redis = RedisServer(self.folder / "redis", free_port())
            services = [*self.brokers, self.redis]
            for part in services:
                cleanup.callback(part.kill)
            with ThreadPoolExecutor() as threads:
                list(threads.map(lambda part: part.start(), services))
            for part in services:
                part.wait_ready()
            self.settings = fresh_settings(",".join(broker.address for broker in self.brokers), self.redis.url)
            stack = Stack(self.settings, self.folder, policy=self.policy, workers=0, gateways=0, partitions=PARTITIONS)
            self.stack = stack.__enter__()
            cleanup.callback(stack.kill)
            self.clocks = {}
            for number, add in enumerate((stack.add_worker, stack.add_gateway) * 2):
                clock = WrongClock(self.folder / f"clock-{number}")
                self.clocks[add(wait=False, env=clock.env)] = clock
            stack.wait_ready()
            self._http = httpx.AsyncClient(
                headers={"authorization": f"Bearer {stack.token()}"}, timeout=20, trust_env=False
            )
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @contextmanager
    def holding(self, part):
        """A fault has this part, so it is not restarted meanwhile."""
        self._held.add(part)
        try:
            yield
        finally:
            self._held.remove(part)

    async def supervise(self):
        """As Kubernetes would: a worker or gateway exits when it cannot go on safely, and expects a restart."""
        while True:
            for part in self.stack.parts:
                if part not in self._held and not part.alive:
                    if part.exit_code != -signal.SIGKILL:
                        self.exits[f"{part.name} {part.ending()}"] += 1
                    part.start()
            await asyncio.sleep(POLL_S)

    async def api(self, method, path, **options):
        """Tries each gateway until one can answer."""

        async def attempt():
            for gateway in self.stack.gateways:
                with suppress(httpx.TransportError):
                    response = await self._http.request(method, f"{gateway.url}/v1{path}", **options)
                    assert not response.is_client_error, f"{method} {path}: {response.text}"
                    if response.is_success:
                        return response.json()
            return None

        return await until(attempt, f"an answer to {method} {path}")

    async def ready(self, part):
        await until(lambda: asyncio.to_thread(part.ready), f"{part.name} to be ready")

    async def partitions_of(self, worker):
        """The events partitions that a worker says it has."""
        with suppress(httpx.TransportError):
            text = (await self._http.get(f"{worker.url}/metrics")).text
            return set(re.findall(r'^goalguard_worker_lag_records\{partition="(\d+)",topic="events"', text, re.M))
        return set()

    async def skew_ms(self, part):
        """How far a worker or gateway says that its clock is ahead of Kafka's; None if it cannot say."""
        with suppress(httpx.TransportError):
            if part in self.stack.gateways:
                return (await self._http.post(f"{part.url}/v1/probe")).json()["skewMs"]
            text = (await self._http.get(f"{part.url}/metrics")).text
            return 1000 * float(re.search(r"^goalguard_worker_clock_skew_seconds (\S+)", text, re.M)[1])
        return None

    async def replicas(self, broker):
        """By that broker's account, the leader and the copies in sync of every partition."""
        client = AIOKafkaClient(bootstrap_servers=broker.address, request_timeout_ms=3000)
        try:
            await client.bootstrap()
            response = await client.send(self.brokers.index(broker) + 1, MetadataRequest(None))
            return [(partition[2], partition[4]) for topic in response.topics for partition in topic[3]]
        except KafkaError:
            return []
        finally:
            await client.close()

    async def all_in_sync(self, broker):
        replicas = await self.replicas(broker)
        return replicas and all(len(in_sync) == 3 for _, in_sync in replicas)

    @asynccontextmanager
    async def observed(self):
        """Inside it, offsets can be looked up. The consumer has no partitions, so it never joins the group."""
        options = {"group_id": f"{self.settings.prefix}-workers", "enable_auto_commit": False}
        async with self._http, AIOKafkaConsumer(bootstrap_servers=self.settings.kafka, **options) as self._observer:
            yield

    async def count_events(self):
        with suppress(KafkaError, TimeoutError):
            return sum((await asyncio.wait_for(self._ends("events"), 5)).values())
        return 0

    async def caught_up(self):
        """Workers commit an offset only after the snapshot that covers it, and after all that it gave rise to."""
        ends = await self._ends("events", "ledger")
        saved = [await self._observer.committed(partition) or 0 for partition in ends]
        return saved == list(ends.values()) and ends == await self._ends("events", "ledger")

    async def reported_tokens(self):
        """As `goalguard report` has it, once the view has been rebuilt."""

        async def live():
            return (await self.api("GET", "/status", params={"fresh": "true"}))["view"]["state"] == "live"

        await until(live, "the view to be live")
        return (await self.api("GET", "/report", params={"fresh": "true", "since": "30d"}))["total"]["tokens"]

    async def _ends(self, *topics):
        names = [f"{self.settings.prefix}-{topic}" for topic in topics]
        return await self._observer.end_offsets([TopicPartition(name, n) for name in names for n in range(PARTITIONS)])

    def redis_state(self):
        """Its run id and the number of its keys."""
        with redis.Redis.from_url(self.redis.url) as client:
            return client.info("server")["run_id"], client.dbsize()

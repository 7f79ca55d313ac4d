"""Real Kafka and Redis for the tests, and `Stack`: a worker and a gateway as real processes."""

import asyncio
import os
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import ClassVar

import httpx
import redis
import yaml
from aiokafka import AIOKafkaConsumer, TopicPartition

from goalguard.kafka import provision
from goalguard.kafka.connection import client_options, connected
from goalguard.local.broker import cluster
from goalguard.local.ports import free_port
from goalguard.local.programs import Program
from goalguard.local.redis_server import RedisServer
from goalguard.settings import Settings
from goalguard_schemas.topics import EVENTS, TOPICS
from tests.kafka_admin import delete_topics

PARTITIONS = 4
WAIT_S = 120
COMPOSE = Path(__file__).parents[1] / "infra" / "compose.yaml"


def run(coroutine):
    """Runs a coroutine to its end, whether or not the caller is in an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def wait_for(condition, what="the condition", timeout_s=WAIT_S):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}"
        time.sleep(0.1)
    return value


def start_kafka(folder: Path, cleanup: ExitStack) -> str:
    if address := os.environ.get("GOALGUARD_TEST_KAFKA"):
        return address
    if _docker_answers():
        return _start_kafka_container(cleanup)
    [broker] = cluster(folder)
    cleanup.callback(broker.kill)
    broker.start()
    broker.wait_ready()
    return broker.address


def _start_kafka_container(cleanup):
    """The Compose file's broker. testcontainers' own class for Kafka runs only Confluent's images."""
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    service = yaml.safe_load(COMPOSE.read_text())["services"]["kafka"]
    container, port = DockerContainer(service["image"]), free_port()
    # A broker tells clients its address, so the port must be known before it starts.
    address = f"{container.get_docker_client().host()}:{port}"
    # It listens on that port too, since it reaches its own coordinators at the address that it tells.
    changes = {
        "KAFKA_LISTENERS": f"PLAINTEXT://:{port},CONTROLLER://localhost:9093",
        "KAFKA_ADVERTISED_LISTENERS": f"PLAINTEXT://{address}",
        "KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS": "1",
        "KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS": "1",
    }
    container.with_envs(**service["environment"] | changes).with_bind_ports(port, port)
    container.waiting_for(LogMessageWaitStrategy("Kafka Server started").with_startup_timeout(WAIT_S))
    cleanup.enter_context(container)
    return address


def start_redis(folder: Path, cleanup: ExitStack) -> str:
    if url := os.environ.get("GOALGUARD_TEST_REDIS"):
        return url
    if _docker_answers():
        from testcontainers.community.redis import RedisContainer

        container = cleanup.enter_context(RedisContainer("redis:8"))
        return f"redis://{container.get_container_host_ip()}:{container.get_exposed_port(container.port)}"
    server = RedisServer(folder / "redis", free_port())
    cleanup.callback(server.kill)
    server.start()
    server.wait_ready()
    return server.url


def _docker_answers():
    from docker.errors import DockerException
    from testcontainers.core.docker_client import DockerClient

    try:
        return DockerClient().client.ping()
    except (DockerException, OSError):
        return False


def fresh_settings(kafka, redis_url=None, **more) -> Settings:
    """Settings with a prefix and a secret of their own. No topic exists yet."""
    fresh = {"prefix": f"test{secrets.token_hex(5)}", "secret": secrets.token_hex(32)}
    return Settings(kafka=kafka, redis=redis_url, **fresh | more)


def remove(settings):
    """Deletes a prefix's topics and Redis keys, so that the shared services stay light."""
    run(delete_topics(settings, TOPICS))
    if settings.redis:
        with suppress(redis.ConnectionError), redis.Redis.from_url(settings.redis.get_secret_value()) as client:
            if keys := list(client.scan_iter(f"{settings.prefix}*", count=10_000)):
                client.unlink(*keys)


def environment(settings) -> dict[str, str]:
    """This process's environment, with `settings` as its `GOALGUARD_*` variables."""
    env = dict(os.environ)
    for name, value in settings:
        if value:
            text = value.get_secret_value() if hasattr(value, "get_secret_value") else str(value)
            env[f"GOALGUARD_{name.upper()}"] = text
    return env


def cli(*args, env=None, check=True, input=None, timeout=WAIT_S) -> subprocess.CompletedProcess:
    command = [sys.executable, "-m", "goalguard", *map(str, args)]
    result = subprocess.run(command, env=env, input=input or "", capture_output=True, text=True, timeout=timeout)
    assert not (check and result.returncode), f"goalguard {args} failed:\n{result.stdout}\n{result.stderr}"
    return result


async def read_topic(settings, topic):
    """Every committed record now on a topic, as aiokafka's records, partition by partition."""
    name = topic.name(settings.prefix)
    async with connected(settings) as client:
        count = (await provision.describe(client, settings.prefix))[topic].partitions
    options = {"auto_offset_reset": "earliest", "isolation_level": "read_committed", "fetch_max_wait_ms": 50}
    records = []
    async with AIOKafkaConsumer(**client_options(settings), **options) as consumer:
        partitions = [TopicPartition(name, number) for number in range(count)]
        consumer.assign(partitions)
        for partition, end in (await consumer.end_offsets(partitions)).items():
            while await consumer.position(partition) < end:
                records += (await consumer.getmany(partition, timeout_ms=100)).get(partition, [])
    return records


async def until_saved(settings):
    """Returns once the workers' snapshots, and so the spend topic, cover every event that is now on the topic."""
    async with connected(settings) as client:
        count = (await provision.describe(client, settings.prefix))[EVENTS].partitions
    partitions = [TopicPartition(EVENTS.name(settings.prefix), number) for number in range(count)]
    group = {"group_id": f"{settings.prefix}-workers", "enable_auto_commit": False}
    async with AIOKafkaConsumer(**client_options(settings), **group) as consumer, asyncio.timeout(WAIT_S):
        for partition, end in (await consumer.end_offsets(partitions)).items():
            while (await consumer.committed(partition) or 0) < end:
                await asyncio.sleep(0.1)


class Stack:
    """Workers and gateways on a prefix of their own. Use it in `with`. Nothing restarts a part but the test.

    Each of `workers` and `gateways` is a `ManagedProcess`: `kill()`, `stop()`, `signal(n)`, `start()`,
    `wait_ready()`, `alive`, `pid`, `url`, `log`. A part keeps its port over a restart.
    """

    running: ClassVar[list["Stack"]] = []  # a failed test shows their logs

    def __init__(self, settings, folder, *, policy=None, workers=1, gateways=1, partitions=PARTITIONS, env=None):
        self.settings = settings
        self.folder = Path(folder)
        self.workers: list[Program] = []
        self.gateways: list[Program] = []
        self._wanted = workers, gateways, partitions
        self._extra_env = {"GOALGUARD_HOME": str(self.folder / "home")} | (env or {})
        self._gateway_options = ()
        self.folder.mkdir(parents=True, exist_ok=True)
        if policy is not None:
            (self.folder / "first-policy.yaml").write_text(policy)
            self._gateway_options = ("--policy", self.folder / "first-policy.yaml")

    def __enter__(self):
        workers, gateways, partitions = self._wanted
        run(provision.create(self.settings, partitions))
        Stack.running.append(self)
        try:
            for _ in range(workers):
                self.add_worker(wait=False)
            for _ in range(gateways):
                self.add_gateway(wait=False)
            if workers:
                self.wait_ready()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    def __exit__(self, _kind=None, error=None, _trace=None):
        if error:
            error.add_note(self.logs())
        Stack.running.remove(self)
        self.kill()
        remove(self.settings)

    @property
    def parts(self):
        return [*self.workers, *self.gateways]

    @property
    def worker(self):
        return self.workers[0]

    @property
    def gateway(self):
        return self.gateways[0]

    @property
    def url(self):
        return self.gateway.url

    @property
    def env(self):
        """The environment in which the CLI reaches this stack as an admin."""
        access = {"GOALGUARD_URL": self.url, "GOALGUARD_TOKEN": self.token()} if self.gateways else {}
        return environment(self.settings) | access | self._extra_env

    def add_worker(self, wait=True, env=None):
        return self._add("worker", self.workers, (), wait, env)

    def add_gateway(self, wait=True, env=None):
        return self._add("gateway", self.gateways, self._gateway_options, wait, env)

    def wait_ready(self):
        for part in self.parts:
            part.wait_ready(WAIT_S)

    def kill(self):
        for part in self.parts:
            part.kill()

    def restart(self, *parts):
        """SIGKILLs those parts (by default all) if they still run, starts them, and waits until they are ready."""
        for part in parts or self.parts:
            part.start()
        for part in parts or self.parts:
            part.wait_ready(WAIT_S)

    def token(self, role="admin", name="tester", labels=None, ttl_ms=None):
        from goalguard.auth import issue

        return issue(self.settings.secret.get_secret_value(), role=role, name=name, labels=labels or {}, ttl_ms=ttl_ms)

    def cli(self, *args, check=True, input=None, env=None):
        return cli(*args, env=self.env | (env or {}), check=check, input=input)

    def api(self, method, path, *, token=None, **options) -> httpx.Response:
        """One call to `/v1` + `path`, as an admin unless a token is given."""
        headers = {"authorization": f"Bearer {token or self.token()}"}
        return httpx.request(method, f"{self.url}/v1{path}", headers=headers, timeout=WAIT_S, **options)

    def apply(self, policy_text):
        path = self.folder / "policy.yaml"
        path.write_text(policy_text)
        self.cli("policy", "apply", path)

    def records(self, topic):
        return run(read_topic(self.settings, topic))

    def logs(self):
        return "\n".join(f"--- {part.log}\n{part.tail(40)}" for part in self.parts)

    def _add(self, command, group, options, wait, env):
        log = self.folder / f"{command}-{len(group) + 1}.log"
        part = Program(command, free_port(), environment(self.settings) | self._extra_env | (env or {}), log, *options)
        group.append(part)
        part.start()
        if wait:
            part.wait_ready(WAIT_S)
        return part

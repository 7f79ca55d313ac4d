"""goalguard on a broker with the logins and limits of managed services."""

import asyncio
import json
import shlex
import time
from collections import deque

import httpx
import pytest
import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.protocol.admin import CreateTopicsRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.memory_records import MemoryRecords

from goalguard.doctor import kafka as doctor
from goalguard.errors import UserError
from goalguard.kafka import provision, trials
from goalguard.kafka.connection import client_options, connected
from goalguard.kafka.partition_writer import MAX_BATCH_BYTES, write
from goalguard.local.broker import cluster
from goalguard.settings import Settings
from goalguard.worker.runtime.changelog import Changelog
from goalguard_schemas.topics import EVENTS, POOLS_TABLE
from tests.gateway.host import Host
from tests.services import WAIT_S, Stack, cli, environment, fresh_settings, read_topic, wait_for
from tests.stack import identity
from tests.stack.managed import MIN_SESSION_MS, PREFIX, variables

WORKER, GATEWAY = f"{PREFIX}-worker", f"{PREFIX}-gateway"
TLS_SHUTDOWN_S = 30


@pytest.fixture
def provider(managed, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(managed.ca))
    with identity.identity_provider(managed.authority) as server:
        yield server


def by_url(managed, provider, user, secret=identity.SECRET):
    source = {"kafka_token_url": provider.url, "kafka_token_scope": identity.SCOPE}
    return managed.login(user, "OAUTHBEARER", secret) | source | {"kafka_token_extensions": "logicalCluster=lkc-1"}


def by_command(managed, *command):
    login = {"kafka_mechanism": "OAUTHBEARER", "kafka_token_command": shlex.join(command)}
    return {"kafka": managed.sasl, "kafka_ca": managed.ca, "kafka_session_timeout_ms": MIN_SESSION_MS} | login


async def test_a_token_from_a_command_logs_in(managed):
    login = by_command(managed, "echo", identity.token(WORKER, WAIT_S))
    assert await provision.verify(Settings(prefix=PREFIX, **login)) == 2


async def test_each_fault_of_a_token_has_its_own_cause(managed, provider):
    expired = identity.token(WORKER, -60)
    causes = {
        "Kafka refused the token": by_command(managed, "echo", expired),
        "exit code 3: not signed in": by_command(managed, "sh", "-c", "echo not signed in >&2; exit 3"),
        "must print the token and nothing else": by_command(managed, "echo", "Token:", expired),
        "cannot be run": by_command(managed, str(managed.folder / "absent")),
        r"no token \(401 Unauthorized\)": by_url(managed, provider, WORKER, "not-the-one"),
    }
    for cause, login in causes.items():
        with pytest.raises(UserError, match=cause) as raised:
            await provision.verify(Settings(prefix=PREFIX, **login))
        assert expired not in str(raised.value)
        assert "not-the-one" not in str(raised.value)


async def test_no_request_fails_when_a_token_expires(managed, provider):
    # A single request is never retried, so a connection that the broker drops would show.
    async with connected(Settings(**by_url(managed, provider, WORKER))) as client:
        until = time.monotonic() + identity.LIFETIME_S + 1
        while time.monotonic() < until:
            await client.send(client.get_random_node(), MetadataRequest([]))
            await asyncio.sleep(0.1)
    assert 2 <= len(provider.issued) <= 4


def test_the_whole_product_outlives_its_tokens(managed, provider, own_redis, tmp_path):
    settings = fresh_settings(managed.broker.address, own_redis, prefix=PREFIX)
    patient = {"GOALGUARD_KAFKA_REQUEST_TIMEOUT_MS": "60000"}
    with Stack(settings, tmp_path, workers=0, gateways=0, partitions=2, env=patient) as stack:
        stack.add_worker(wait=False, env=variables(by_url(managed, provider, WORKER)))
        stack.add_gateway(wait=False, env=variables(by_url(managed, provider, GATEWAY)))
        stack.wait_ready()
        with Host(stack.url, stack.token("instance")) as host:
            session, tokens = host.session().goal(), 0
            until = time.monotonic() + identity.LIFETIME_S + 1
            while time.monotonic() < until:
                tokens += 1
                session.level["usage"] = {"own/model": [tokens, 0, 0, 0]}
                assert session.gate().decision.action == "allow"
                time.sleep(0.5)
            wait_for(lambda: stack.api("GET", "/report").json().get("total", {}).get("tokens") == tokens, "the view")
        found = stack.cli("doctor", "--part", "worker", "--json", env=variables(by_url(managed, provider, WORKER)))
        statuses = {finding["check"]: finding["status"] for finding in json.loads(found.stdout)["findings"]}
        assert statuses["transactions"] == "ok"
        assert all(part.alive and httpx.get(f"{part.url}/readyz").is_success for part in stack.parts)


def test_loading_a_changelog_over_tls_does_not_wait_for_the_brokers_goodbye(managed):
    async def load(number):
        changelog = Changelog(Settings(prefix=PREFIX, **managed.login(WORKER)), POOLS_TABLE.name(PREFIX), number)
        async with asyncio.timeout(TLS_SHUTDOWN_S - 1):
            await changelog.claim()
            assert isinstance(await changelog.read(), dict)
            await changelog.close()

    uvloop.run(provision.create(managed.as_admin, 2))  # a stack removes them
    for number in 0, 1, 0, 1:
        uvloop.run(load(number))


def test_refused_topic_settings_can_be_adjusted(managed):
    env = environment(fresh_settings(managed.broker.address, prefix="strict"))
    create = "topics", "create", "--partitions", 1
    refused = cli(*create, env=env, check=False).stderr
    assert all(words in refused for words in ("segment.ms cannot be set", "must be at most", "--config NAME=VALUE"))
    assert "Created strict-spend" in cli(*create, "--config", "segment.ms=", "--max-retention-days", 90, env=env).stdout


async def test_a_refused_session_timeout_is_named(managed):
    settings = fresh_settings(managed.broker.address)
    await provision.create(settings, 1)
    await trials.transaction_problem(settings)  # which waits until Kafka has a coordinator for groups
    [problem] = [finding for finding in await doctor.check(settings, "worker") if finding.status != "ok"]
    assert "Set GOALGUARD_KAFKA_SESSION_TIMEOUT_MS" in problem.message
    assert problem.message in cli("worker", env=environment(settings), check=False).stderr


async def test_full_batches_for_many_partitions_fit_the_brokers_requests(managed):
    settings = fresh_settings(managed.broker.address)
    await provision.create(settings, 4)
    name, records = EVENTS.name(settings.prefix), [(b"key", bytes(100_000))] * 10
    async with AIOKafkaProducer(**client_options(settings, 5000), max_batch_size=MAX_BATCH_BYTES) as producer:
        await asyncio.gather(*(write(producer, name, number, deque(records)) for number in range(4)))
    assert len(await read_topic(settings, EVENTS)) == 40


async def test_a_marker_that_compaction_has_emptied_is_read_past(managed):
    settings, partition = managed.as_admin, TopicPartition("eager", 0)
    eager = {"cleanup.policy": "compact", "segment.ms": "1", "delete.retention.ms": "0"}
    async with connected(settings) as client:
        topic = "eager", 1, 1, (), [*eager.items(), ("min.cleanable.dirty.ratio", "0")]
        await client.send(client.get_random_node(), CreateTopicsRequest([topic], WAIT_S * 1000, False))

    async def has_an_empty_marker(client):
        answer = await client.send(client.get_random_node(), FetchRequest(0, 0, 2**20, 0, [("eager", [(0, 0, 2**20)])]))
        batches = iter(MemoryRecords(answer.topics[0][1][0][-1]).next_batch, None)
        return any(batch.is_control_batch and not list(batch) for batch in batches)

    # A new owner aborts what the old one left open. Kafka keeps that marker's batch, to remember the new epoch.
    owner = client_options(settings) | {"transactional_id": "eager"}
    async with AIOKafkaProducer(**owner) as old:
        await old.begin_transaction()
        await old.send_and_wait("eager", b"old", b"key")
    async with AIOKafkaProducer(**owner):
        pass
    async with AIOKafkaProducer(**client_options(settings)) as second, connected(settings) as client:
        while not await has_an_empty_marker(client):
            await second.send_and_wait("eager", b"new", b"key")
            await asyncio.sleep(0.1)
    options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(**client_options(settings), **options) as consumer:
        consumer.assign([partition])
        assert (await consumer.getone()).value == b"new"


async def test_doctor_finds_a_cluster_that_cannot_do_transactions(tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "TIMEOUT_MS", 1000)  # no wait would be long enough
    [broker] = cluster(tmp_path, properties={"transaction.state.log.replication.factor": "3"})
    try:
        broker.start()
        broker.wait_ready()
        settings = fresh_settings(broker.address)
        await provision.create(settings, 1)
        [problem] = [finding for finding in await doctor.check(settings, None) if finding.status != "ok"]
    finally:
        broker.kill()
    assert (problem.check, problem.status) == ("transactions", "problem")

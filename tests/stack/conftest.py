import json
import os

import pytest

from goalguard.kafka import provision
from goalguard.local.ports import free_port
from goalguard.local.redis_server import RedisServer
from tests.kafka_admin import grant
from tests.services import cli, run
from tests.stack.managed import PREFIX, ManagedKafka


@pytest.fixture(scope="module")
def acls():
    return json.loads(cli("topics", "plan", "--json", env=os.environ | {"GOALGUARD_PREFIX": PREFIX}).stdout)["acls"]


@pytest.fixture(scope="module")
def managed(tmp_path_factory, acls):
    cluster = ManagedKafka(tmp_path_factory.mktemp("managed"))
    try:
        cluster.broker.start()
        cluster.broker.wait_ready()
        run(provision.create(cluster.as_admin, 2))
        run(grant(cluster.as_admin, acls))
        yield cluster
    finally:
        cluster.broker.kill()


@pytest.fixture
def own_redis(tmp_path_factory):
    """A Redis for one test. The managed brokers share a prefix, so their keys would meet in the usual one."""
    server = RedisServer(tmp_path_factory.mktemp("redis"), free_port())
    try:
        server.start()
        server.wait_ready()
        yield server.url
    finally:
        server.kill()

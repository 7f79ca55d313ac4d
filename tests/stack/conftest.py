import json
import os

import pytest

from goalguard.kafka import provision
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

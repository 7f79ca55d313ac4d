"""One stack serves all these tests, and one harness each module. Each test sets the policy that it needs."""

import pytest

from tests.harness.desk import Desk, set_policy
from tests.harness.network import Network


@pytest.fixture(scope="session")
def guard(make_stack):
    with make_stack() as stack:
        yield stack


@pytest.fixture(autouse=True)
def limits(guard):
    """`limits(maxTokens=...)` replaces the policy. Each test starts with the defaults."""
    set_policy(guard, limits={})
    return lambda **keys: set_policy(guard, limits=keys)


@pytest.fixture(scope="module")
def desk_options():
    return {}


@pytest.fixture(scope="module")
def shared_network(guard):
    network = Network(guard.url)
    yield network
    network.close()


@pytest.fixture
def network(shared_network):
    yield shared_network
    shared_network.restore()


@pytest.fixture(scope="module")
def shared_desk(guard, shared_network, desk_options, tmp_path_factory):
    with Desk(guard, tmp_path_factory.mktemp("desk"), url=shared_network.url, **desk_options) as desk:
        yield desk


@pytest.fixture
def desk(shared_desk, shared_network):
    yield shared_desk
    shared_network.restore()
    shared_desk.tidy()


@pytest.fixture
def own_desk(guard, network, tmp_path):
    """For a test that restarts or reconfigures its harness: `with own_desk() as desk`."""
    return lambda **options: Desk(guard, tmp_path, **{"url": network.url} | options)

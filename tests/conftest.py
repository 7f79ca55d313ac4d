"""Fixtures for real Kafka and Redis. One of each serves the whole run, and each test has its own prefix."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from goalguard.kafka import provision
from tests import services

_KEPT = ("GOALGUARD_TEST_", "GOALGUARD_CACHE", "GOALGUARD_MAVEN_MIRROR")
_cleanup = ExitStack()


def _scratch():
    return Path(_cleanup.enter_context(tempfile.TemporaryDirectory(prefix="goalguard-tests-")))


def pytest_configure(config):
    # No test may find the developer's own stack or credentials.
    for name in [name for name in os.environ if name.startswith("GOALGUARD_") and not name.startswith(_KEPT)]:
        del os.environ[name]
    os.environ["GOALGUARD_HOME"] = str(_scratch())
    if config.getoption("numprocesses", None) and not hasattr(config, "workerinput"):
        # xdist's workers inherit the controller's environment, and so share its services.
        os.environ["GOALGUARD_TEST_KAFKA"] = services.start_kafka(_scratch(), _cleanup)
        os.environ["GOALGUARD_TEST_REDIS"] = services.start_redis(_scratch(), _cleanup)


def pytest_unconfigure():
    _cleanup.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(f"Logs of {stack.settings.prefix}", stack.logs()) for stack in services.Stack.running]
    return report


@pytest.fixture(scope="session")
def kafka():
    """The bootstrap address."""
    return services.start_kafka(_scratch(), _cleanup)


@pytest.fixture(scope="session")
def redis_url():
    return services.start_redis(_scratch(), _cleanup)


@pytest.fixture
def settings(kafka, redis_url):
    """Settings with a fresh prefix, whose topics exist."""
    fresh = services.fresh_settings(kafka, redis_url)
    services.run(provision.create(fresh, services.PARTITIONS))
    yield fresh
    services.remove(fresh)


@pytest.fixture(scope="session")
def make_stack(kafka, redis_url, tmp_path_factory):
    """`with make_stack(policy=..., workers=2) as stack`. With `redis=False` no view agent runs."""

    def make(*, redis=True, **options):
        fresh = services.fresh_settings(kafka, redis_url if redis else None)
        return services.Stack(fresh, tmp_path_factory.mktemp("stack"), **options)

    return make


@pytest.fixture(scope="module")
def stack(make_stack):
    """One worker and one gateway with the starter policy, shared by a module."""
    with make_stack() as running:
        yield running

"""Hand-driven hosts on the test module's `stack`."""

import secrets

import pytest

from tests.gateway.host import Host


@pytest.fixture
def host(stack):
    """`host(team="a")` connects one. It is disconnected when the test ends."""
    hosts = []

    def connect(name=None, **labels):
        hosts.append(Host(stack.url, stack.token("instance", name or f"host-{secrets.token_hex(4)}", labels)))
        return hosts[-1]

    yield connect
    for each in hosts:
        each.socket.close()

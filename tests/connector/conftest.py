from contextlib import closing

import pytest

from tests.connector.world import Node


@pytest.fixture(scope="session")
def node():
    with closing(Node()) as process:
        yield process

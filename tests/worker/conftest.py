import pytest

from tests.worker.driver import Driver


@pytest.fixture
async def driver(settings, tmp_path):
    async with Driver(settings, tmp_path) as driving:
        yield driving

"""Whether any worker is running. A fleet that only waits sends no events, so their answers cannot show it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from aiokafka import AIOKafkaClient, errors
from aiokafka.client import CoordinationType
from aiokafka.protocol.admin import DescribeGroupsRequest

from goalguard.errors import UserError
from goalguard.gateway.kafka.probe import Probe
from goalguard.kafka.connection import connected
from goalguard.settings import Settings
from goalguard_schemas.wire import HEARTBEAT_MS

CHECK_S = HEARTBEAT_MS / 1000
RECHECK_S = 1

log = logging.getLogger(__name__)


class Workers:
    """Kafka drops a dead worker from the group within its session timeout, and asking about that writes nothing."""

    def __init__(self, settings: Settings, probe: Probe) -> None:
        self.are_down = False  # Kafka says that the group is empty, and no worker has been heard since
        self._probe = probe
        self._settings = settings
        self._group = f"{settings.prefix}-workers"
        self._heard_at = -CHECK_S
        self._warned = False

    def heard(self) -> None:
        """An answer has come from a worker, which saves asking."""
        self._heard_at, self.are_down = time.monotonic(), False

    def ask_for_snapshots(self) -> None:
        self._probe.ask_for_snapshots()

    async def watch(self, running: Callable[[], Awaitable[None]]) -> None:
        """Calls `running` every few seconds, for as long as a worker is known to run."""
        while True:
            try:
                async with connected(self._settings) as client:
                    while True:
                        if await self._check(client):
                            await running()
                        await asyncio.sleep(RECHECK_S if self.are_down else CHECK_S)
            except (UserError, errors.KafkaError, TimeoutError):
                self.are_down = False  # nothing is known, and the gateway's other parts report Kafka's trouble
                await asyncio.sleep(CHECK_S)

    async def _check(self, client: AIOKafkaClient) -> bool:
        asked = time.monotonic()
        if asked - self._heard_at < CHECK_S:
            return True
        try:
            async with asyncio.timeout(CHECK_S):
                has_members = await self._has_members(client)
        except errors.GroupAuthorizationFailedError:
            if not self._warned:
                log.warning("no right to describe the group %s, so connectors send more heartbeats", self._group)
            self._warned = True
            return False
        self.are_down = not has_members and self._heard_at < asked
        return has_members

    async def _has_members(self, client: AIOKafkaClient) -> bool:
        node = await client.coordinator_lookup(CoordinationType.GROUP, self._group)
        [group] = (await client.send(node, DescribeGroupsRequest([self._group]))).to_object()["groups"]
        if group["error_code"]:
            raise errors.for_code(group["error_code"])
        return bool(group["members"])

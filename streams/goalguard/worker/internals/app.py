"""The Faust app, with its parts replaced."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any

import faust
from faust.app import BootStrategy
from typing_extensions import override

from goalguard.worker.internals.consumer import Consumer, Fetch, Transport
from goalguard.worker.internals.tables import FencedStore, Tables
from goalguard.worker.runtime.agent_spec import AgentSpec
from goalguard.worker.runtime.context import Context
from goalguard.worker.runtime.fatal import die
from goalguard.worker.runtime.partition import Partition

NEVER_S = 10**9


class Boot(BootStrategy):
    @override
    def kafka_producer(self) -> list[Any]:
        """Faust's producer is left out. It is not idempotent, and only logs a failed write."""
        return []


class App(faust.App):
    BootStrategy = Boot

    def __init__(self, context: Context, member: str | None) -> None:
        """A worker that restarts as the same `member` gets its partitions back at once."""
        super().__init__(
            f"{context.settings.prefix}-workers",
            canonical_url="goalguard://worker",
            consumer_group_instance_id=member,
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_wait_empty=False,
            broker_commit_interval=NEVER_S,  # it also paces a check that would report the unread changelogs as stuck
            TableManager=Tables,
            loop=asyncio.get_running_loop(),
        )
        self.context = context
        self.stores: list[FencedStore[Any]] = []
        self.transport = Transport(self.conf.broker_consumer, self)

    @property
    def source(self) -> Consumer:
        assert isinstance(self.consumer, Consumer)
        return self.consumer

    def partitions(self) -> list[Partition[Any]]:
        return [partition for store in self.stores for partition in store.partitions.values()]

    def add_agent(self, spec: AgentSpec[Any], agent: Callable[[AsyncIterable[Fetch]], Awaitable[None]]) -> None:
        """An agent on the spec's source topic, with a table on its changelog."""
        prefix = self.context.settings.prefix
        raw: dict[str, Any] = {"key_type": bytes, "value_type": bytes, "acks": False}
        changelog = self.topic(spec.changelog.name(prefix), **raw)
        table: Any = self.Table(spec.name, changelog_topic=changelog, key_type=bytes, value_type=bytes)
        table._data = FencedStore(spec, table)
        self.stores.append(table._data)
        self.agent(self.topic(spec.source.name(prefix), **raw), name=spec.name)(agent)

    @override
    async def crash(self, reason: BaseException) -> None:
        die(reason)

    @override
    def _create_directories(self) -> None:
        """A worker keeps nothing on disk."""

"""Follows the control topic into a `History`."""

import asyncio
import logging
from typing import Self

from aiokafka import AIOKafkaConsumer, TopicPartition
from pydantic import ValidationError

from goalguard.control import History
from goalguard.kafka.connection import client_options
from goalguard.settings import Settings
from goalguard_schemas.control import ENTRY
from goalguard_schemas.topics import CONTROL

log = logging.getLogger(__name__)


class ControlFeed:
    """Inside `async with`, `history` holds all that was there on entry, and keeps up."""

    def __init__(self, settings: Settings) -> None:
        self.history = History()
        self._settings = settings
        self._partition = TopicPartition(CONTROL.name(settings.prefix), 0)
        self._grew = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._consumer = AIOKafkaConsumer(**client_options(self._settings), auto_offset_reset="earliest")
        # A question to the broker would wait behind the consumer's long poll, so it has a connection of its own.
        self._enquirer = AIOKafkaConsumer(**client_options(self._settings))
        try:
            await self._consumer.start()
            await self._enquirer.start()
            self._consumer.assign([self._partition])
            self.task = asyncio.create_task(self._follow())
            self.task.add_done_callback(lambda _: self._grew.set())
            await self.reach(await self.end())
        except BaseException:
            await self._stop()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.task.cancel()
        await self._stop()

    async def _stop(self) -> None:
        await self._consumer.stop()
        await self._enquirer.stop()

    async def end(self) -> int:
        """The newest version that the broker holds."""
        return int((await self._enquirer.end_offsets([self._partition]))[self._partition])

    async def reach(self, version: int) -> None:
        while self.history.version < version:
            if self.task.done():
                self.task.result()
            await self._grew.wait()

    async def _follow(self) -> None:
        while True:
            record = await self._consumer.getone()
            try:
                self.history.add(record.offset + 1, ENTRY.validate_json(record.value or b""))
            except ValidationError as error:
                log.error("control entry %d cannot be read, and is skipped: %s", record.offset + 1, error)
                self.history.version = record.offset + 1
            self._grew.set()
            self._grew = asyncio.Event()

"""Follows the control topic into a `History`.

An entry that cannot be read may be a halt or a stricter policy, written by a newer release. The process goes on with
what it knows, as stopping would guard nothing, but it is not ready until that entry has stopped mattering.
"""

import asyncio
import json
import logging
from contextlib import AsyncExitStack
from typing import NamedTuple, Self

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError
from pydantic import ValidationError

from goalguard.control import History
from goalguard.errors import UserError
from goalguard.kafka.connection import LONG_FETCH_MS, NO_POLLING, consuming
from goalguard.settings import Settings
from goalguard_schemas.control import ENTRY, STARTER, Entry, PolicyApplied, Release
from goalguard_schemas.topics import CONTROL

log = logging.getLogger(__name__)


class Rewound(UserError):
    """The topic ends before what has been read of it."""


class _Unreadable(NamedTuple):
    version: int
    key: bytes | None
    halt: str | None  # its id, if that much can be read and it is a halt

    def is_overtaken_by(self, entry: Entry) -> bool:
        """An unreadable halt matters until it is released. Any other entry matters until a new policy is applied."""
        if self.halt is not None:
            return isinstance(entry, Release) and entry.halt == self.halt
        return isinstance(entry, PolicyApplied) and entry.id != STARTER


class ControlFeed:
    """Inside `async with`, `history` holds all that was there on entry, and keeps up."""

    def __init__(self, settings: Settings) -> None:
        self.history = History()
        self._settings = settings
        self._partition = TopicPartition(CONTROL.name(settings.prefix), 0)
        self._grew = asyncio.Event()
        self._unreadable: list[_Unreadable] = []

    async def __aenter__(self) -> Self:
        settings = self._settings
        async with AsyncExitStack() as stack:
            # This one only asks where the topic ends. A broker answers a connection's requests in order, so the
            # reading consumer would have to wait until its fetch had run out. It could then not afford the long fetches
            # that make an idle process cost nothing.
            self._ends = await stack.enter_async_context(consuming(settings, isolation_level="read_committed"))
            reader = consuming(settings, auto_offset_reset="none", fetch_max_wait_ms=LONG_FETCH_MS, **NO_POLLING)
            self._consumer = await stack.enter_async_context(reader)
            self._consumer.assign([self._partition])
            await self._consumer.seek_to_beginning()
            self.task = asyncio.create_task(self._follow())
            self.task.add_done_callback(lambda _: self._grew.set())
            stack.callback(self.task.cancel)
            await self.reach(await self.end())
            self._cleanup = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    def trouble(self) -> str | None:
        """Why this process may be enforcing less than operators have asked for, if it may."""
        if not self._unreadable:
            return None
        first = self._unreadable[0]
        remedy = "apply a policy" if first.halt is None else "have a process that can read that halt release it"
        return (
            f"Control entry {first.version} cannot be read, so a policy or halt may not be enforced. Upgrade this "
            f"process, or {remedy}. If the entry is junk, write a tombstone for its key."
        )

    async def end(self) -> int:
        """The newest version that the broker holds."""
        return int((await self._ends.end_offsets([self._partition]))[self._partition])

    async def reach(self, version: int) -> None:
        while self.history.version < version:
            if self.task.done():
                self.task.result()
            await self._grew.wait()

    async def _follow(self) -> None:
        while True:
            try:
                self._add(await self._consumer.getone())
            except OffsetOutOfRangeError:
                raise Rewound(
                    f"Kafka has lost data: the control topic no longer reaches version {self.history.version}. "
                    "Start this process again, so that it goes on from what is left."
                ) from None
            self._grew.set()
            self._grew = asyncio.Event()

    def _add(self, record: ConsumerRecord) -> None:
        version = self.history.version = record.offset + 1
        if record.value is None:
            self._unreadable = [each for each in self._unreadable if each.key != record.key]
            return
        try:
            entry = ENTRY.validate_json(record.value)
        except ValidationError as error:
            log.error("control entry %d cannot be read: %s", version, error, extra={"key": repr(record.key)})
            self._unreadable.append(_Unreadable(version, record.key, _halt_id(record.value)))
            return
        self.history.add(version, entry)
        self._unreadable = [each for each in self._unreadable if not each.is_overtaken_by(entry)]


def _halt_id(value: bytes) -> str | None:
    try:
        fields = json.loads(value)
        return str(fields["id"]) if fields["type"] == "halt" else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None

"""One partition of an agent's source topic, with its part of the table.

Theory of operation
===================

A partition feeds its source's records through a pure step, one at a time and in order. It has three offsets:

    saved  <=  applied  <=  fetched
      |           |            the last record that the consumer has handed over
      |           the last record that the states in memory hold
      the last record that the changelog's latest snapshot holds

and goes through these states:

    claiming --> loading --> reading <--> paused --> dropped
                                          (a rebalance; if it keeps the partition, nothing is loaded again)

To claim is to open the partition's transactional producer, after which Kafka refuses every earlier owner's writes. To
load is to read the changelog, whose last snapshot says which record comes next.

These always hold:

* A snapshot is one transaction: the changed rows, the spend records, and the position that they cover. So they never
  disagree, and a worker that stalled and woke can overwrite none of them.
* Other outputs leave without a transaction, as a harness may be waiting for them. A snapshot waits until Kafka holds
  all that its records put out, so none is lost.
* The step is pure. Whoever redoes the records after `saved` therefore writes the very same outputs again, and their
  readers merge the repeats by number.
* A record that cannot be read, or on which the step fails, becomes a dead letter and changes nothing. Any other
  failure ends the process, because memory may then be ahead of Kafka.

For example, with a snapshot at offset 40:

    worker A   applies 41, and sends answer 7         applies 42, and is killed before answer 8 has left
    worker B   claims, loads the snapshot at 40, and applies 41 and 42: it sends answer 7 again, and answer 8
               waits until Kafka holds both, then saves at 42
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, Generic

from aiokafka import ConsumerRecord, TopicPartition
from pydantic import ValidationError

from goalguard.errors import UserError
from goalguard.kafka.append_time import restamp
from goalguard.kafka.partition_writer import partition_of
from goalguard.ledger.windows import MINUTE
from goalguard.worker.runtime.agent_spec import AgentSpec, Output, State
from goalguard.worker.runtime.changelog import Changelog, SideRecords, locate
from goalguard.worker.runtime.context import Context
from goalguard.worker.runtime.dead_letters import BadRecord, DeadLetters
from goalguard.worker.runtime.fatal import die, spawn
from goalguard.worker.runtime.outputs import MAX_RECORD_BYTES
from goalguard.worker.runtime.table_partition import TablePartition
from goalguard.worker.runtime.ticks import Ticks
from goalguard_schemas.base import PROBE
from goalguard_schemas.changelog import POSITION, Position
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Tick
from goalguard_schemas.ledger import Claim, Spend

IDLE_SNAPSHOT_S = 3600  # a broker forgets a transactional id that goes unused
TRIM_S = 60  # a state that has changed in this time stays decoded, as decoding it again costs most of a step
MAX_UNSAVED_RECORDS = 20_000
BEHIND_RECORDS = 1000  # a partition with so many records unread has a backlog

_PROBE = PROBE.encode()

log = logging.getLogger(__name__)


class Partition(Generic[State]):
    def __init__(self, spec: AgentSpec[State], number: int, context: Context) -> None:
        prefix, history = context.settings.prefix, context.control.history
        self.source = TopicPartition(spec.source.name(prefix), number)
        self.states = TablePartition(spec, history, self._unsavable)
        self.is_paused = True  # until it is loaded, and during a rebalance
        self.fetched = self.applied = self.saved = -1  # offsets in the source
        self.timestamp = 0  # of the last record applied
        self.lag = 0
        self.has_urgent_change = False  # something that people watch for has changed since the last snapshot
        self._spec = spec
        self._context = context
        self._destinations = {kind: (topic.name(prefix), topic.single) for kind, topic in spec.destinations.items()}
        self._changelog = Changelog(context.settings, spec.changelog.name(prefix), number)
        self._dead_letters = DeadLetters(context, spec.source, number)
        self._ticks = Ticks(spec, self.states, history, partial(context.outputs.send, self.source.topic, number))
        # The latest record of a key has its total, and that of each minute says when it grew.
        self._spend: dict[tuple[str, int], Spend] = {}
        self._saving = asyncio.Lock()
        self._unsaved_since: float | None = None  # when the oldest record that no snapshot has taken was applied
        self._saved_at = self._trimmed_at = time.monotonic()
        self._claiming = spawn(self._changelog.claim())
        self._loading = spawn(self._load())

    @property
    def unsaved_s(self) -> float:
        """How long the oldest change that no snapshot has taken has been waiting for one."""
        return 0 if self._unsaved_since is None else time.monotonic() - self._unsaved_since

    async def loaded(self) -> None:
        await asyncio.shield(self._loading)

    async def pause(self) -> None:
        """Makes the partition ready for another worker to take."""
        self.is_paused = True
        await asyncio.shield(self._claiming)  # a claim that arrived after the next owner's would fence that owner
        await self.save()

    def drop(self) -> None:
        self._loading.cancel()
        spawn(self._changelog.close())

    async def apply(self, records: Sequence[ConsumerRecord]) -> None:
        """Steps through the records. It stops early if the partition is paused, and the rest are then read again."""
        history, parse = self._context.control.history, self._spec.parse
        for record in records:
            if self.is_paused:
                return
            if record.offset <= self.applied:
                continue
            try:
                event = parse(record.value or b"")
                self._check_key(record.key, event.key)
                if event.control > history.version:
                    await self._reach(event.control)
                    if self.is_paused:
                        return
            except (ValidationError, BadRecord) as error:
                self._dead_letters.skip(record, error)
            else:
                restamp(event, record)
                self._step(record, event)
            self.applied, self.timestamp = record.offset, record.timestamp
            if self._unsaved_since is None:
                self._unsaved_since = time.monotonic()
        self._context.records[self._spec.source.suffix] += len(records)
        if self.applied - self.saved > MAX_UNSAVED_RECORDS:
            await self.save()

    async def save(self, *, even_unchanged: bool = False) -> None:
        """Takes a snapshot of all that has been applied, and returns once it is committed."""
        async with self._saving:
            if self.applied == self.saved and not even_unchanged:
                return
            position = Position(offset=self.applied, timestamp=self.timestamp, partitions=self._context.partitions)
            self._unsaved_since, self.has_urgent_change = None, False
            try:
                spend = self._take_spend()
                changes = await self.states.snapshot()
                await self._context.outputs.written()
                await self._changelog.write(changes, position, spend)
            except Exception as error:
                die(error)  # during a rebalance, aiokafka would log it and carry on
            self.saved, self._saved_at = position.offset, time.monotonic()

    def save_if_older(self, wait_s: float) -> None:
        """Begins a snapshot, if a change has been waiting so long for one."""
        if self.is_paused or self._saving.locked():
            return
        if self.unsaved_s > wait_s:
            spawn(self.save())
        elif time.monotonic() - self._saved_at >= IDLE_SNAPSHOT_S:
            spawn(self.save(even_unchanged=True))

    async def send_ticks_and_trim(self) -> None:
        """Sends the ticks that are due, and now and then frees the decoded states that are not in use."""
        if self.is_paused or self.lag > BEHIND_RECORDS:
            return  # with a backlog, a deadline may have been met by a record that is yet to be read
        await self._ticks.run()
        if time.monotonic() - self._trimmed_at >= TRIM_S:
            self.states.trim()
            self._trimmed_at = time.monotonic()

    async def _load(self) -> None:
        await asyncio.shield(self._claiming)
        rows = await self._changelog.read()
        if POSITION in rows:
            position = Position.model_validate_json(rows.pop(POSITION))
            if position.partitions != self._context.partitions:
                raise UserError(
                    f"The {self._spec.name} table was written with {position.partitions} partitions, and the topics "
                    f"now have {self._context.partitions}, which would split every total. Use a new GOALGUARD_PREFIX."
                )
            self.applied = self.saved = await locate(self._context.settings, self.source, position)
            self.timestamp = position.timestamp
        self.states.fill(rows)
        self._ticks.unread += self.states.known()
        log.info("loaded %s %d", self._spec.name, self.source.partition, extra={"keys": len(self.states)})

    def _check_key(self, key: bytes | None, content: str) -> None:
        if key != content.encode():
            raise BadRecord(f"its key is {key!r}, but its content is for {content!r}")
        if key not in self.states:
            if content.startswith("#"):
                raise BadRecord("keys that start with # are the worker's own")
            if (right := partition_of(key, self._context.partitions)) != self.source.partition:
                raise BadRecord(f"its key belongs on partition {right}; the producer must partition by murmur2")

    async def _reach(self, version: int) -> None:
        if version > await self._context.control.end():
            raise BadRecord(f"control version {version} does not exist")
        await self._context.control.reach(version)

    def _step(self, record: ConsumerRecord, event: Any) -> None:
        key, spec, failed = record.key, self._spec, False
        try:
            state = self.states.open(key)
            before = None if state is None else spec.urgent_part(state)
            state, outputs = self.states.step(key, event)
            encoded = [(output, output.to_json()) for output in outputs if type(output) is not Spend]
            for output, value in encoded:
                if len(value) > MAX_RECORD_BYTES:
                    raise BadRecord(f"its {type(output).__name__} would have more than {MAX_RECORD_BYTES} bytes")
        except Exception as error:
            failed = True
            self.states.undo(key)
            self._dead_letters.skip(record, error)
        else:
            self.states.keep(key, record)
            self._ticks.changed.add(key)
            for output, value in encoded:
                self._send(key, output, value)
            for output in outputs:
                if type(output) is Spend:
                    self._spend[output.key, (output.at or 0) // MINUTE] = output
            if state is not None:
                self._note_urgency(key, state, before)
        if type(event) is Tick:
            self._ticks.arrived(key, failed=failed)
            if key.startswith(_PROBE):
                self._context.watch()

    def _note_urgency(self, key: bytes, state: State, before: object) -> None:
        if self._spec.urgent_part(state) != before:
            self.has_urgent_change = True
        if self._spec.is_awaited(state):
            self._context.outputs.hurry()  # the claim that it waits for may have been made by an earlier step

    def _send(self, source_key: bytes, output: Output, value: bytes) -> None:
        context, key = self._context, output.key.encode()
        topic, single = self._destinations[type(output)]
        if single:
            number = 0
        elif key == source_key:
            number = self.source.partition
        else:
            number = partition_of(key, context.partitions)
        context.outputs.send(topic, number, key, value, routine=_is_routine(output))
        if type(output) is Answer and output.decision and not output.restated:
            decision = output.decision
            context.decisions[decision.action, decision.code, decision.dry_run] += 1

    def _take_spend(self) -> SideRecords | None:
        """The spend records for the next snapshot. A key's all come from one partition, as compaction needs."""
        if not self._spend or self._spec.spend is None:
            return None
        in_order = sorted(self._spend.values(), key=lambda spend: sum(spend.tokens))  # a key's largest goes last
        self._spend = {}
        topic = self._spec.spend.name(self._context.settings.prefix)
        return SideRecords(topic, deque((spend.key.encode(), spend.to_json()) for spend in in_order))

    def _unsavable(self, key: bytes, error: Exception) -> None:
        cause = f"the state of {key.decode()} cannot be saved, and goes back to its last snapshot: {error!r}"
        self._dead_letters.write(self.applied, cause, None, error)


def _is_routine(output: Output) -> bool:
    """Whether nobody waits for it: an allowance that was not asked for, or a claim that asks for no figures."""
    if type(output) is Answer:
        return output.decision is None and output.status is None
    return type(output) is Claim and (output.want is not None or bool(output.charged))

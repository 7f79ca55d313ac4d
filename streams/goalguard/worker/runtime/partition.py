"""One partition of an agent's source topic, with its part of the table.

Outputs leave at once, and spend with each snapshot. A snapshot waits until Kafka holds them, and only it moves the
position. So a worker killed at any point is followed by one that redoes the same records on the same state.
"""

import asyncio
import base64
import logging
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, Generic

from aiokafka import ConsumerRecord, TopicPartition
from pydantic import ValidationError

from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.kafka.partition_writer import partition_of
from goalguard.ledger.windows import MINUTE
from goalguard.worker.runtime.agent_spec import AgentSpec, Output, State
from goalguard.worker.runtime.changelog import Changelog, locate
from goalguard.worker.runtime.context import Context
from goalguard.worker.runtime.fatal import die, spawn
from goalguard.worker.runtime.outputs import MAX_RECORD_BYTES
from goalguard.worker.runtime.table_partition import TablePartition
from goalguard.worker.runtime.ticks import Ticks
from goalguard_schemas import topics
from goalguard_schemas.changelog import POSITION, Position
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Lease, Tick
from goalguard_schemas.fleet import DeadLetter
from goalguard_schemas.ledger import Alert, Claim, Spend

TICK_S = 0.1
SNAPSHOT_S = 1.0
BEHIND_SNAPSHOT_S = 5.0  # with a backlog, fewer snapshots let it end sooner
BEHIND_RECORDS = 1000
IDLE_SNAPSHOT_S = 3600  # a broker forgets a transactional id that goes unused
TRIM_S = 60  # a state that has changed in this time stays decoded, as decoding it again costs most of a step
MAX_UNSAVED_RECORDS = 20_000
MAX_CAUSE_CHARS = 500
MAX_DEAD_LETTER_BYTES = 4096

DESTINATIONS = {
    Answer: topics.DECISIONS,
    Claim: topics.LEDGER,
    Alert: topics.ALERTS,
    Lease: topics.EVENTS,
}

log = logging.getLogger(__name__)


class BadRecord(Exception):
    pass


class Partition(Generic[State]):
    def __init__(self, logic: AgentSpec[State], number: int, context: Context) -> None:
        prefix, history = context.settings.prefix, context.control.history
        self.source = TopicPartition(logic.source.name(prefix), number)
        self.states = TablePartition(logic, history, self._unsavable)
        self.held = True  # until it is loaded, and during a rebalance
        self.fetched = self.applied = self.saved = -1  # offsets in the source
        self.timestamp = 0  # of the last record applied
        self.lag = 0
        self._logic = logic
        self._context = context
        self._destinations = {kind: (topic.name(prefix), topic.single) for kind, topic in DESTINATIONS.items()}
        self._changelog = Changelog(context.settings, logic.changelog.name(prefix), number)
        self._ticks = Ticks(logic, self.states, history, partial(context.outputs.send, self.source.topic, number))
        # Nobody waits for these. The latest of a key has its total, and that of each minute says when it grew.
        self._spend: dict[tuple[str, int], Spend] = {}
        self._saving = asyncio.Lock()
        self._saved_at = time.monotonic()
        self._claiming = spawn(self._changelog.claim())
        self._loading = spawn(self._load())
        self._upkeep = spawn(self._keep_up())

    async def loaded(self) -> None:
        await asyncio.shield(self._loading)

    async def hold(self) -> None:
        """Makes the partition ready for another worker to take."""
        self.held = True
        await asyncio.shield(self._claiming)  # a claim that arrived after the next owner's would fence that owner
        await self.save()

    def drop(self) -> None:
        self._loading.cancel()
        self._upkeep.cancel()
        spawn(self._changelog.close())

    async def apply(self, records: Sequence[ConsumerRecord]) -> None:
        history, parse = self._context.control.history, self._logic.parse
        for record in records:
            if self.held:
                return
            if record.offset <= self.applied:
                continue
            try:
                event = parse(record.value or b"")
                self._check_key(record.key, event.key)
                if event.control > history.version:
                    await self._reach(event.control)
                    if self.held:
                        return
            except (ValidationError, BadRecord) as error:
                self._skip(record, error)
            else:
                self._step(record, event)
            self.applied, self.timestamp = record.offset, record.timestamp
        self._context.records[self._logic.source.suffix] += len(records)
        if self.applied - self.saved > MAX_UNSAVED_RECORDS:
            await self.save()

    async def save(self, *, even_unchanged: bool = False) -> None:
        async with self._saving:
            if self.applied == self.saved and not even_unchanged:
                return
            position = Position(offset=self.applied, timestamp=self.timestamp, partitions=self._context.partitions)
            try:
                self._send_spend()
                changes = await self.states.snapshot()
                await self._context.outputs.written()
                await self._changelog.write(changes, position)
            except Exception as error:
                die(error)  # during a rebalance, aiokafka would log it and carry on
            self.saved, self._saved_at = position.offset, time.monotonic()

    async def _load(self) -> None:
        await asyncio.shield(self._claiming)
        rows = await self._changelog.read()
        if POSITION in rows:
            position = Position.model_validate_json(rows.pop(POSITION))
            if position.partitions != self._context.partitions:
                raise UserError(
                    f"The {self._logic.name} table was written with {position.partitions} partitions, and the topics "
                    f"now have {self._context.partitions}, which would split every total. Use a new GOALGUARD_PREFIX."
                )
            self.applied = self.saved = await locate(self._context.settings, self.source, position)
            self.timestamp = position.timestamp
        self.states.fill(rows)
        self._ticks.unread += self.states.known()
        log.info("loaded %s %d", self._logic.name, self.source.partition, extra={"keys": len(self.states)})

    async def _keep_up(self) -> None:
        # Each partition has its own moment, so that their snapshots do not all fall on the same gates.
        moment = SNAPSHOT_S * self.source.partition / self._context.partitions
        trimmed_at = time.monotonic()
        while True:
            await asyncio.sleep(TICK_S - (time.monotonic() - moment) % TICK_S)
            now = time.monotonic()
            age = now - self._saved_at
            if self.held or (self.lag > BEHIND_RECORDS and age < BEHIND_SNAPSHOT_S):
                continue
            if age > (now - moment) % SNAPSHOT_S:
                await self.save(even_unchanged=age >= IDLE_SNAPSHOT_S)
            await self._ticks.run()
            if now - trimmed_at >= TRIM_S:
                self.states.trim()
                trimmed_at = now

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
        key, failed = record.key, False
        try:
            outputs = self.states.step(key, event)
            encoded = [(output, output.to_json()) for output in outputs if type(output) is not Spend]
            for output, value in encoded:
                if len(value) > MAX_RECORD_BYTES:
                    raise BadRecord(f"its {type(output).__name__} would have more than {MAX_RECORD_BYTES} bytes")
        except Exception as error:
            failed = True
            self.states.undo(key)
            self._skip(record, error)
        else:
            self.states.keep(key, record.value)
            self._ticks.changed.add(key)
            for output, value in encoded:
                self._send(key, output, value)
            for output in outputs:
                if type(output) is Spend:
                    self._spend[output.key, (output.at or 0) // MINUTE] = output
        if type(event) is Tick:
            self._ticks.arrived(key, failed=failed)

    def _send(self, source_key: bytes, output: Output, value: bytes) -> None:
        context, key = self._context, output.key.encode()
        topic, single = self._destinations[type(output)]
        number = 0 if single else self.source.partition if key == source_key else partition_of(key, context.partitions)
        context.outputs.send(topic, number, key, value)
        if type(output) is Answer and (decision := output.decision) and not output.restated:
            context.decisions[decision.action, decision.code, decision.dry_run] += 1

    def _send_spend(self) -> None:
        """All records of a key come from one partition, which is all that compaction needs."""
        topic, send = topics.SPEND.name(self._context.settings.prefix), self._context.outputs.send
        for spend in sorted(self._spend.values(), key=lambda spend: sum(spend.tokens)):  # a key's largest goes last
            send(topic, self.source.partition, spend.key.encode(), spend.to_json())
        self._spend.clear()

    def _skip(self, record: ConsumerRecord, error: Exception) -> None:
        self._dead_letter(record.offset, _cause(error), record.value, error)

    def _unsavable(self, key: bytes, error: Exception) -> None:
        cause = f"the state of {key.decode()} cannot be saved, and goes back to its last snapshot: {error!r}"
        self._dead_letter(self.applied, cause, None, error)

    def _dead_letter(self, offset: int, cause: str, value: bytes | None, error: Exception) -> None:
        letter = DeadLetter(
            key=f"{self.source.topic}/{self.source.partition}/{offset}",
            at=now_ms(),
            cause=cause[:MAX_CAUSE_CHARS],
            value=None if value is None else base64.b64encode(value[:MAX_DEAD_LETTER_BYTES]).decode(),
        )
        trace = None if isinstance(error, ValidationError | BadRecord) else error
        log.error("dead letter: %s", letter.cause, extra={"record": letter.key}, exc_info=trace)
        self._context.dead_letters[self._logic.source.suffix] += 1
        topic = topics.DEAD_LETTERS.name(self._context.settings.prefix)
        self._context.outputs.send(topic, 0, letter.key.encode(), letter.to_json())


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        problems = error.errors(include_url=False, include_input=False)
        return "; ".join(f"{'.'.join(map(str, p['loc'])) or 'the record'}: {p['msg']}" for p in problems)
    return str(error) if isinstance(error, BadRecord) else f"the step failed: {error!r}"

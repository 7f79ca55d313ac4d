"""The topics as a source. It only fetches: no producer, no consumer group, no committed offset."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError
from pydantic import ValidationError

from goalguard.clock import now_ms
from goalguard.control import History
from goalguard.errors import UserError
from goalguard.kafka.append_time import restamp
from goalguard.kafka.connection import consuming
from goalguard.replay.source import PARSERS, Extent, Findings, Item, Progress, Source, Stream, cause, merge
from goalguard.settings import Settings
from goalguard_schemas.control import ENTRY
from goalguard_schemas.ledger import Alert
from goalguard_schemas.topics import ALERTS, CONTROL, DECISIONS, EVENTS, LEDGER

STALL_S = 30
FETCH_BYTES = 512 * 1024  # for each partition, and so the most that is buffered for one
# An output is written after its input. With the ends taken in this order, only a lease can lack its cause.
TOPICS = {"decisions": DECISIONS, "ledger": LEDGER, "events": EVENTS, "control": CONTROL, "alerts": ALERTS}
MAX_ALERTS = 2000

T = TypeVar("T")
Prefilter = Callable[[ConsumerRecord], bool]  # a quick look at the bytes, which may let too much through


class Topics(Source):
    """The records that were there on opening. `narrow` and `keep` leave out more."""

    def __init__(self, settings: Settings, runner: asyncio.Runner, consumer: AIOKafkaConsumer) -> None:
        self.name = f"the {settings.prefix}-* topics"
        self.findings = Findings()
        self.taken_at = now_ms()
        self.keep: dict[Stream, frozenset[str]] = {}  # by Kafka key, so the others are never parsed
        self._runner, self._consumer = runner, consumer
        self._partitions = self._run(self._assign(settings))
        self._first: dict[TopicPartition, int] = {}
        self._end: dict[TopicPartition, int] = {}
        self._positions: dict[TopicPartition, int] = {}  # the consumer's
        for partitions in filter(None, self._partitions.values()):
            self._end |= self._run(consumer.end_offsets(partitions))
            self._first |= self._run(consumer.beginning_offsets(partitions))
        self._retained = dict(self._first)
        self._done = 0
        self.history = self._read_control()
        expired = {stream: starts for stream in PARSERS if (starts := self._expired(stream))}
        self.extent = Extent(expired=expired, partitions=len(self._partitions["events"]))

    def start_at(self, stream: Stream, at: int | None) -> None:
        partitions = self._partitions[stream]
        self._first |= self._offsets_at(stream, at) if at else {each: self._retained[each] for each in partitions}

    def end_at(self, at: int) -> None:
        for stream in PARSERS:
            self._end |= self._offsets_at(stream, at)

    def read(
        self, streams: Iterable[Stream], progress: Progress, worth_parsing: Prefilter | None = None
    ) -> Iterator[Item]:
        parts = [(stream, partition) for stream in streams for partition in self._partitions[stream]]
        total = sum(self._end[partition] - self._first[partition] for _, partition in parts)
        self._done = 0
        return merge([self._items(*part, worth_parsing, lambda: progress(self._done, total)) for part in parts])

    def read_alerts(self, since: int | None, until: int | None) -> None:
        """Keeps the first copy of each alert about a spike or a budget, as only that one was delivered."""
        if not self._partitions["alerts"]:
            self.findings.remarks.add("This Kafka user may not read alerts. `goalguard topics plan` lists the rights.")
            return
        self._first |= self._offsets_at("alerts", since or 0)
        self._end |= self._offsets_at("alerts", until) if until else {}
        found: dict[str, Alert] = {}
        for batch in self._batches(self._partitions["alerts"][0]):
            for message in batch:
                with suppress(ValidationError):  # the workers have skipped it too
                    alert = Alert.model_validate_json(message.value or b"")
                    if alert.kind in ("spike", "budget-80", "budget-100"):
                        found.setdefault(alert.key, alert)
        self.alerts = list(found.values())[-MAX_ALERTS:]

    def _items(
        self, stream: Stream, partition: TopicPartition, worth_parsing: Prefilter | None, advanced: Callable[[], None]
    ) -> Iterator[Item]:
        parse, keep = PARSERS[stream], self.keep.get(stream)
        partition_of = self.extent.partition
        place = f"{partition.topic}, partition {partition.partition}, offset"
        for batch in self._batches(partition):
            self._done += len(batch)
            advanced()
            for message in batch:
                if keep is not None and (message.key or b"").decode(errors="replace") not in keep:
                    continue
                if worth_parsing and not worth_parsing(message):
                    continue
                try:
                    record = parse(message.value or b"")
                except ValidationError as error:
                    self._skipped(place, message.offset, cause(error))
                    continue
                restamp(record, message)
                if record.key.encode() != message.key or partition_of(record.key) != partition.partition:
                    self._skipped(place, message.offset, "its Kafka key or partition is not that of its content")
                elif stream == "decisions":
                    yield record.at, stream, record, place, message.offset
                elif record.control > self.history.version:
                    self._skipped(place, message.offset, f"there is no control version {record.control}")
                else:
                    yield record.received, stream, record, place, message.offset

    def _skipped(self, place: str, offset: int, why: str) -> None:
        self.findings.remarks.add(f"{place} {offset}: {why}. It is skipped, as the workers skip it.")

    def _batches(self, partition: TopicPartition) -> Iterator[list[Any]]:
        position, end = self._first[partition], self._end[partition]
        while position < end:
            batch, position = self._run(self._fetch(partition, position))
            yield [message for message in batch if message.offset < end]
        self._run(self._pause(partition))

    async def _pause(self, partition: TopicPartition) -> None:
        self._consumer.pause(partition)

    async def _fetch(self, partition: TopicPartition, position: int) -> tuple[list[Any], int]:
        if self._positions.get(partition) != position:  # this read has just begun, or another has come in between
            self._consumer.seek(partition, position)
        self._consumer.resume(partition)
        while True:
            batches = await self._consumer.getmany(partition, timeout_ms=500)
            # The position also moves past transaction markers, which are no messages.
            if (reached := await self._consumer.position(partition)) > position:
                self._positions[partition] = reached
                return batches.get(partition, []), reached

    async def _assign(self, settings: Settings) -> dict[str, list[TopicPartition]]:
        # Listing first, because asking for a topic by name may create it.
        cluster = await self._consumer._client.fetch_all_metadata()
        names = {stream: topic.name(settings.prefix) for stream, topic in TOPICS.items()}
        # The replay user of an earlier release has no right to read alerts, and can do all else without them.
        needed = (name for stream, name in names.items() if stream != "alerts")
        if missing := [name for name in needed if not cluster.partitions_for_topic(name)]:
            raise UserError(
                f"Kafka at {settings.kafka} shows no topic {', '.join(missing)}. Check GOALGUARD_PREFIX, "
                "and that this user may read them (`goalguard topics plan` lists the rights)."
            )
        found = {
            stream: [TopicPartition(name, number) for number in sorted(cluster.partitions_for_topic(name) or ())]
            for stream, name in names.items()
        }
        everything = [partition for partitions in found.values() for partition in partitions]
        self._consumer.assign(everything)
        self._consumer.pause(*everything)
        return found

    def _read_control(self) -> History:
        history = History()
        for batch in self._batches(self._partitions["control"][0]):
            for message in batch:
                try:
                    history.add(message.offset + 1, ENTRY.validate_json(message.value or b""))
                except ValidationError as error:
                    history.version = message.offset + 1
                    self.findings.remarks.add(f"Control entry {history.version}: {cause(error)}. It is skipped.")
        return history

    def _offsets_at(self, stream: str, at: int) -> dict[TopicPartition, int]:
        found = self._run(self._consumer.offsets_for_times(dict.fromkeys(self._partitions[stream], at)))
        return {each: min(hit.offset, self._end[each]) if hit else self._end[each] for each, hit in found.items()}

    def _expired(self, stream: Stream) -> dict[int, int]:
        if not (cut := [partition for partition in self._partitions[stream] if self._first[partition]]):
            return {}
        oldest = self._run(self._consumer.offsets_for_times(dict.fromkeys(cut, 0)))
        return {each.partition: hit.timestamp if hit else now_ms() for each, hit in oldest.items()}

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return _wait(self._runner, work)


def _wait(runner: asyncio.Runner, work: Coroutine[Any, Any, T]) -> T:
    try:
        return runner.run(asyncio.wait_for(work, STALL_S))
    except OffsetOutOfRangeError:
        raise UserError("Records expired while they were being read. Run the command again.") from None
    except (KafkaError, OSError) as error:
        reason = str(error) or f"no answer for {STALL_S} s"
        raise UserError(f"Cannot read Kafka: {reason}. Is the stack up? `goalguard doctor` finds the cause.") from None


@contextmanager
def connect(settings: Settings) -> Iterator[Topics]:
    opening = consuming(
        settings,
        group_id=None,
        enable_auto_commit=False,
        auto_offset_reset="none",
        max_partition_fetch_bytes=FETCH_BYTES,
        fetch_max_wait_ms=20,
        consumer_timeout_ms=5,  # how long the fetcher delays a broker's next fetch while records are unread
    )
    with asyncio.Runner() as runner:
        consumer = _wait(runner, opening.__aenter__())
        try:
            yield Topics(settings, runner, consumer)
        finally:
            _wait(runner, opening.__aexit__(None, None, None))

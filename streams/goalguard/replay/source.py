"""What replay reads, wherever it comes from."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from typing import Any, Literal, Protocol

from pydantic import Field, TypeAdapter, ValidationError

from goalguard.control import History, matches
from goalguard.formats.times import show_time
from goalguard.formats.words import show_labels
from goalguard_schemas.base import PROBE, Labels, Model, Time
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import EVENT
from goalguard_schemas.ledger import LEDGER_RECORD, Alert

MAX_NOTES = 50
MAX_CACHED_KEYS = 32_768
PROGRESS_EVERY = 2048

Stream = Literal["events", "ledger", "decisions"]
STREAMS: tuple[Stream, ...] = ("events", "ledger", "decisions")
PARSERS: dict[Stream, Callable[[bytes], Any]] = {
    "events": EVENT.validator.validate_json,
    "ledger": LEDGER_RECORD.validator.validate_json,
    "decisions": TypeAdapter(Answer).validator.validate_json,
}

# A record's time, its stream, the record, and its place in two parts: "events.jsonl, line" and 12.
Item = tuple[int, Stream, Any, str, int]
# It is called with the amount that is done, and the total.
Progress = Callable[[int, int], None]


def merge(runs: Iterable[Iterator[Item]]) -> Iterator[Item]:
    """By time, but never out of a run's own order, which is the order that the workers saw."""
    return heapq.merge(*runs, key=itemgetter(0))


def cause(error: ValidationError) -> str:
    """Never quotes the input: a damaged record could hold anything."""
    if error.error_count() > MAX_NOTES:  # listing them all could take more memory than anything else
        return f"{error.error_count():,} fields are wrong"
    first = error.errors(include_input=False, include_url=False)[0]
    if first["type"] == "json_invalid":
        return "not JSON, or cut short"
    if first["type"] in ("union_tag_invalid", "union_tag_not_found"):
        return "no known record type"
    return f"{'.'.join(str(part)[:40] for part in first['loc']) or 'record'}: {first['msg']}"


class Notes(dict[str, None]):
    """Sentences for the reader, as the keys. Each is kept once, however many passes meet it."""

    def add(self, *notes: str) -> None:
        for note in notes:
            has_room = len(self) < MAX_NOTES or note in self
            self[note if has_room else f"There are more; only the first {MAX_NOTES} are listed."] = None


@dataclass
class Findings:
    damage: Notes = field(default_factory=Notes)  # what could not be read
    gaps: Notes = field(default_factory=Notes)  # history that is not there
    remarks: Notes = field(default_factory=Notes)  # worth knowing, and no fault in the record

    def add(self, other: "Findings") -> None:
        self.damage.add(*other.damage)
        self.gaps.add(*other.gaps)
        self.remarks.add(*other.remarks)


class Scope(Model):
    """What was asked for."""

    labels: Labels = Field(default_factory=dict)
    session: str | None = None
    since: Time | None = None
    until: Time | None = None

    @property
    def has_period(self) -> bool:
        return bool(self.since or self.until)

    def describe(self) -> str:
        """Returns the filters in words, or nothing if there are none."""
        parts = [show_labels(self.labels), self.session and f"session {self.session}"]
        parts += [f"{word} {show_time(at)}" for word, at in (("since", self.since), ("until", self.until)) if at]
        return ", ".join(filter(None, parts))

    def covers(self, at: int) -> bool:
        return (self.since is None or at >= self.since) and (self.until is None or at <= self.until)

    def selects(self, key: str, instance: str, labels: Mapping[str, str]) -> bool:
        """`session` is the start of a key or of a session id."""
        named = not self.session or key.startswith(self.session) or key.partition("/")[2].startswith(self.session)
        return named and matches(self.labels, instance, labels) and not key.startswith(PROBE)


class Extent(Model):
    """Which times and sessions a source covers."""

    expired: dict[Stream, dict[int, Time]] = Field(default_factory=dict)  # by partition: older records are gone
    start: Time = 0  # events and decisions from before then were not needed, and are left out
    end: Time | None = None  # the streams were cut soon after this
    sessions: frozenset[str] | None = None  # if it has only some sessions' events, their keys
    partitions: int = Field(1, ge=1)
    shared_pools: frozenset[str] = frozenset()  # those whose other sessions' claims a token may not see
    # Outputs that were still on their way when the topics were read: the first such number of each series.
    # None on the live topics, where the verifier works them out.
    tail: dict[str, tuple[int, int]] | None = None

    def partition(self, key: str) -> int:
        return _hash(key) % self.partitions

    def whole_from(self, stream: Stream, key: str) -> int:
        """The time before which records of this key may have expired."""
        starts = self.expired.get(stream)
        return starts.get(self.partition(key), 0) if starts else 0


@lru_cache(MAX_CACHED_KEYS)
def _hash(key: str) -> int:
    from aiokafka.partitioner import murmur2  # late, because logs need none of Kafka's client

    return int(murmur2(key.encode()) & 0x7FFFFFFF)


class Source(Protocol):
    name: str
    history: History
    extent: Extent
    findings: Findings
    scope: Scope = Scope()  # what it was cut down to
    alerts: Sequence[Alert] = ()  # of spikes and budgets
    taken_at: int = 0  # when it was read from Kafka, if that is known

    def read(self, streams: Iterable[Stream], progress: Progress) -> Iterator[Item]: ...

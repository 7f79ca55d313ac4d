"""Records as the view agent hands them to each source's writer."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")


class Record(Protocol):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


def parsed(records: Iterable[Record], parse: Callable[[bytes], T]) -> Iterator[T]:
    """Skips tombstones, and what cannot be read: one bad record must not stop the view."""
    for record in records:
        if record.value is not None:
            try:
                yield parse(record.value)
            except ValueError:
                log.warning("%s/%d/%d cannot be read, and is not shown", record.topic, record.partition, record.offset)


def latest(records: Iterable[Record]) -> dict[str, Record]:
    """The last record of each key of a table's changelog, without the pipeline's own."""
    by_key = {(record.key or b"#").decode(errors="replace"): record for record in records}
    return {key: record for key, record in by_key.items() if not key.startswith("#")}

"""Reports that Kafka does not hold yet. The real one is a file, so this one outlives a kill."""

from collections import deque
from dataclasses import dataclass

from goalguard_schemas.reports import Report

MAX_WAITING = 2000
MAX_REMEMBERED = 8


@dataclass(frozen=True, slots=True)
class QueuedReport:
    report: Report
    written: int  # by the host's clock, which may be wrong


class Outbox:
    def __init__(self) -> None:
        self.capacity = MAX_WAITING
        self.waiting: dict[tuple[str, int], QueuedReport] = {}
        self.delivered: deque[QueuedReport] = deque(maxlen=MAX_REMEMBERED)
        self.dropped = 0

    def add(self, queued: QueuedReport) -> None:
        self.waiting[queued.report.meter, queued.report.seq] = queued
        if len(self.waiting) > self.capacity:
            self._drop_detail()

    def remove(self, meter: str, seq: int) -> None:
        if queued := self.waiting.pop((meter, seq), None):
            self.delivered.append(queued)

    def _drop_detail(self) -> None:
        """A meter's last report has its totals, and its first says where it began."""
        last = dict(self.waiting.keys())
        first = dict(reversed(self.waiting.keys()))
        if middle := next(((meter, seq) for meter, seq in self.waiting if first[meter] < seq < last[meter]), None):
            del self.waiting[middle]
            self.dropped += 1

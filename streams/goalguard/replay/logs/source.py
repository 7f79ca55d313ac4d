"""Session logs as a source of events."""

import heapq
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from goalguard.control import History
from goalguard.errors import UserError
from goalguard.replay.logs.folder import Log, roots
from goalguard.replay.logs.reports import events
from goalguard.replay.source import PARSERS, PROGRESS_EVERY, Extent, Findings, Item, Progress, Stream

_PREFIX = 12  # bytes before each event: its time and its length


class Logs:
    """Sessions overlap and share budgets, so they must be read side by side. Each is converted once, into one
    private file, which takes a position for each session where the logs themselves would take open files."""

    def __init__(self, path: Path, labels: dict[str, str], spool: IO[bytes], progress: Progress) -> None:
        self.name, self.history, self.extent, self.findings = str(path), History(), Extent(), Findings()
        self._spool = spool
        self._spans: list[tuple[int, int, int]] = []  # the first time, start and end of each session
        found = roots(path, self.findings)
        if not found and self.findings.gaps:
            raise UserError("\n".join(self.findings.gaps))
        if not found and self.findings.damage:
            raise UserError("\n".join([f"{path} holds no session log that can be read.", *self.findings.damage]))
        if not found:
            raise UserError(
                f"{path} is no bundle, and holds no harness session log."
                "\nThe harness keeps its logs in ~/.dsh/sessions, or in $DSH_HOME/sessions."
            )
        for done, root in enumerate(found):
            progress(done, len(found))
            self._convert(root, labels)
        spool.flush()

    def _convert(self, root: Log, labels: dict[str, str]) -> None:
        start, first = self._spool.tell(), None
        for event in events(root, labels, self.findings):
            text, first = event.to_json(), first or event.received
            self._spool.write(event.received.to_bytes(8) + len(text).to_bytes(4) + text)
        if first:
            self._spans.append((first, start, self._spool.tell()))

    def read(self, streams: Iterable[Stream], progress: Progress) -> Iterator[Item]:
        file, total, done, heap = self._spool.fileno(), self._spool.tell(), 0, sorted(self._spans)
        count = 0
        while heap:
            at, start, end = heap[0]
            size = int.from_bytes(os.pread(file, 4, start + 8))
            data = os.pread(file, size + 8, start + _PREFIX)
            if (following := start + _PREFIX + size) < end:
                heapq.heapreplace(heap, (int.from_bytes(data[size:]), following, end))
            else:
                heapq.heappop(heap)
            done, count = done + _PREFIX + size, count + 1
            if not count % PROGRESS_EVERY:
                progress(done, total)
            yield at, "events", PARSERS["events"](data[:size]), "report", count


@contextmanager
def open_logs(path: Path, labels: dict[str, str], progress: Progress) -> Iterator[Logs]:
    with tempfile.TemporaryFile() as spool:
        yield Logs(path, labels, spool, progress)

"""Session logs as a source of events: one session at a time, or all of them side by side."""

import heapq
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

from goalguard.control import History
from goalguard.errors import UserError
from goalguard.replay import processes
from goalguard.replay.logs.folder import Log, roots
from goalguard.replay.logs.reporter import Headroom
from goalguard.replay.logs.reports import events
from goalguard.replay.source import PARSERS, PROGRESS_EVERY, Extent, Findings, Item, Progress, Source, Stream
from goalguard_schemas.policy import Policy

_PREFIX = struct.Struct("<QI")  # before each event in the spool: its time and its length

Result = TypeVar("Result")


class Logs(Source):
    """All the sessions under a path."""

    def __init__(self, path: Path, labels: dict[str, str]) -> None:
        self.name, self.history, self.extent, self.findings = str(path), History(), Extent(), Findings()
        self._labels = labels
        self.roots = roots(path, self.findings)
        if not self.roots and self.findings.gaps:
            raise UserError("\n".join(self.findings.gaps))
        if not self.roots and self.findings.damage:
            raise UserError("\n".join([f"{path} holds no session log that can be read.", *self.findings.damage]))
        if not self.roots:
            raise UserError(
                f"{path} is no bundle, and holds no harness session log."
                "\nThe harness keeps its logs in ~/.dsh/sessions, or in $DSH_HOME/sessions."
            )

    def each_alone(
        self, job: Callable[[Source], Result], progress: Progress, only_for: Policy | None = None
    ) -> Iterator[Result]:
        """Yields what the job makes of each session, in the order of `roots`. It may run in another process.

        A job that wants only a policy's decisions and the sums, and not the time of each charge, names that policy in
        `only_for`. It is then given fewer reports.
        """
        size = sum(log.size for root in self.roots for log in root.tree())
        run = partial(_run, job, self._labels, only_for)
        for result, findings in processes.spread(run, self.roots, size, progress):
            self.findings.add(findings)
            yield result

    def read(self, streams: Iterable[Stream], progress: Progress) -> Iterator[Item]:
        """Yields the events of all sessions in the order of time, as a budget that they share must see them.

        Thousands of sessions can overlap, which is more than can be open at once. So each is first converted into one
        private file, the spool, where it takes only a position.
        """
        with tempfile.TemporaryFile() as spool:
            spans = []
            for packed in filter(None, self.each_alone(_pack, progress)):
                spans.append((_PREFIX.unpack_from(packed)[0], spool.tell(), spool.tell() + len(packed)))
                spool.write(packed)
            yield from _in_order(spool, sorted(spans), progress)


class _OneSession(Source):
    """A root session with its subagents."""

    def __init__(self, root: Log, labels: dict[str, str], headroom: Headroom | None) -> None:
        self.name, self.history, self.extent, self.findings = str(root.path), History(), Extent(), Findings()
        self._root, self._labels, self._headroom = root, labels, headroom

    def read(self, streams: Iterable[Stream], progress: Progress) -> Iterator[Item]:
        for number, event in enumerate(events(self._root, self._labels, self.findings, self._headroom), 1):
            yield event.received, "events", event, "report", number


def _run(
    job: Callable[[Source], Result], labels: dict[str, str], only_for: Policy | None, root: Log
) -> tuple[Result, Findings]:
    session = _OneSession(root, labels, Headroom(only_for, labels) if only_for else None)
    return job(session), session.findings


def _pack(session: Source) -> bytes:
    texts = ((at, event.to_json()) for at, _, event, _, _ in session.read(["events"], lambda *_: None))
    return b"".join(_PREFIX.pack(at, len(text)) + text for at, text in texts)


def _in_order(spool: IO[bytes], heap: list[tuple[int, int, int]], progress: Progress) -> Iterator[Item]:
    """`heap` has, for each session, the time and position of its next event, and where its events end."""
    total, done, number = spool.tell(), 0, 0
    while heap:
        at, start, end = heap[0]
        spool.seek(start)
        _, size = _PREFIX.unpack(spool.read(_PREFIX.size))
        text = spool.read(size)
        following = start + _PREFIX.size + size
        if following < end:
            heapq.heapreplace(heap, (_PREFIX.unpack(spool.read(_PREFIX.size))[0], following, end))
        else:
            heapq.heappop(heap)
        done, number = done + _PREFIX.size + size, number + 1
        if not number % PROGRESS_EVERY:
            progress(done, total)
        yield at, "events", PARSERS["events"](text), "report", number

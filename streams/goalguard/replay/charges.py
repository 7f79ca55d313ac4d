"""Every charge in the period, with its time. They are kept on disk, so a long period takes little memory."""

import sqlite3
import weakref
from collections.abc import Container, Iterator
from typing import NamedTuple

from goalguard.ledger.windows import MINUTE

BATCH = 4096


class Charge(NamedTuple):
    at: int
    session: str
    goal: str | None
    picos: float  # SQLite's integers would overflow at $9 million
    after_stop: float  # the part of that which followed the first block of its goal or request


class Stopped(NamedTuple):
    """The first block of a goal or request."""

    at: int
    session: str
    goal: str | None
    rule: str  # in words, with its limit


class Charges:
    def __init__(self) -> None:
        self.labels: dict[str, dict[str, str]] = {}  # of each session in the period, by its key
        self.stops: list[Stopped] = []
        self.completed: set[tuple[str, str | None]] = set()  # the goals that completed, each with its session
        self._batch: list[tuple[int, str, str | None, float, float]] = []
        self._disk = sqlite3.connect("")  # a private file, which is gone once closed
        weakref.finalize(self, self._disk.close)
        self._disk.execute("create table charges (at, session, goal, picos, after_stop)")

    def add(self, at: int, session: str, goal: str | None, picos: int, after_stop: int) -> None:
        self._batch.append((at, session, goal, float(picos), float(after_stop)))
        if len(self._batch) >= BATCH:
            self._flush()

    def between(self, start: int, end: int, sessions: Container[str]) -> Iterator[Charge]:
        """Yields those sessions' charges, from `start` to `end` inclusive. It goes back in time if `end` is earlier."""
        self._flush()
        query = f"select * from charges where at between ? and ? order by at {'desc' if end < start else 'asc'}"
        return (Charge(*row) for row in self._disk.execute(query, sorted((start, end))) if row[1] in sessions)

    def total(self, start: int, end: int, sessions: Container[str]) -> int:
        return round(sum(charge.picos for charge in self.between(start, end, sessions)))

    def peak(self, least: int) -> int | None:
        """Returns the time of the last charge in the costliest minute, if that cost at least so much."""
        self._flush()
        query = f"select max(at), total(picos) from charges group by at / {MINUTE} order by 2 desc limit 1"
        return next((at for at, picos in self._disk.execute(query) if picos >= least), None)

    def _flush(self) -> None:
        self._disk.executemany("insert into charges values (?, ?, ?, ?, ?)", self._batch)
        self._batch.clear()

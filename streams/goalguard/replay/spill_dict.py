"""A dict that moves its idle entries to disk. The guard remembers a session for days after its last report."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterator, MutableMapping
from typing import TypeVar

QUIET_MS = 60_000  # on the records' clock; a working session reports every few seconds
MIN_ENTRIES = 128  # fewer are not worth writing to disk

V = TypeVar("V")


class SpillDict(MutableMapping[str, V]):
    """Values may be changed in place until the next `tidy`."""

    def __init__(self) -> None:
        self._busy: dict[str, V] = {}
        self._quiet: dict[str, V] = {}  # not used since the last tidying
        self._disk: sqlite3.Connection | None = None
        self._absent = ""  # the last key found to be nowhere, which is usually about to be set
        self._next = 0

    def tidy(self, now: int) -> None:
        if now < self._next:
            return
        self._next = now + QUIET_MS
        if len(self._busy) + len(self._quiet) < MIN_ENTRIES:
            return
        if self._disk is None:
            self._disk = sqlite3.connect("")  # a private file, which is gone once closed
            weakref.finalize(self, self._disk.close)
            self._disk.execute("create table spilled (key text primary key, value blob)")
        rows = ((key, pickle.dumps(value)) for key, value in self._quiet.items())
        self._disk.executemany("insert into spilled values (?, ?)", rows)
        self._quiet, self._busy = self._busy, {}

    def get(self, key: str, default: V | None = None) -> V | None:  # type: ignore[override]
        """A replay calls this several times for each record, and the inherited one would take twice as long."""
        if (value := self._busy.get(key)) is None:
            if (value := self._take(key)) is None:
                self._absent = key
                return default
            self._busy[key] = value
        return value

    def __getitem__(self, key: str) -> V:
        if (value := self.get(key)) is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: V) -> None:
        if key != self._absent and key not in self._busy:
            self._take(key)
        self._busy[key], self._absent = value, ""

    def __delitem__(self, key: str) -> None:
        if self._busy.pop(key, None) is None and self._take(key) is None:
            raise KeyError(key)
        self._absent = key

    def __iter__(self) -> Iterator[str]:
        stored = [key for (key,) in self._disk.execute("select key from spilled")] if self._disk else []
        return iter([*self._busy, *self._quiet, *stored])

    def __len__(self) -> int:
        stored: int = self._disk.execute("select count(*) from spilled").fetchone()[0] if self._disk else 0
        return len(self._busy) + len(self._quiet) + stored

    def drain(self) -> Iterator[V]:
        """Every value, one at a time."""
        yield from self._busy.values()
        yield from self._quiet.values()
        for (row,) in self._disk.execute("select value from spilled") if self._disk else ():
            yield pickle.loads(row)

    def _take(self, key: str) -> V | None:
        value = self._quiet.pop(key, None)
        if value is not None or self._disk is None:
            return value
        if row := self._disk.execute("select value from spilled where key = ?", (key,)).fetchone():
            self._disk.execute("delete from spilled where key = ?", (key,))
            value = pickle.loads(row[0])
        return value

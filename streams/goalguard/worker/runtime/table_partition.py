"""One partition's states in memory: as last saved, decoded for those in use, and the records in between.

Most sessions in a table have long ended, so a state is kept as its saved bytes and decoded only while it is in use.
A step changes the decoded state in place, which is why the records since the last snapshot are kept too: after a step
that fails, the state is made again from the saved bytes and those records.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic

from aiokafka import ConsumerRecord

from goalguard.control import History
from goalguard.kafka.append_time import restamp
from goalguard.worker.runtime.agent_spec import AgentSpec, Output, Rows, State
from goalguard.worker.runtime.outputs import MAX_RECORD_BYTES

KEYS_PER_SLICE = 8  # between turns of the event loop, so that a gate never waits for a whole snapshot
MANY_ROWS = 16

Changes = deque[tuple[bytes, bytes | None]]


class TablePartition(Generic[State]):
    def __init__(self, spec: AgentSpec[State], history: History, lost: Callable[[bytes, Exception], None]) -> None:
        self._spec = spec
        self._history = history
        self._lost = lost
        self._saved: dict[bytes, Rows | bytes] = {}  # bytes: its only row, under its own key, which saves a dict
        self._decoded: dict[bytes, State | None] = {}  # None: deleted since it was saved
        self._journal: dict[bytes, list[ConsumerRecord]] = {}  # the records applied since the key was saved
        self._deleted: set[bytes] = set()  # their saved rows are void, even if the key has a new state by now
        self._unsaved: set[bytes] = set()  # keys that the snapshot under way has yet to take
        self._idle: set[bytes] = set()  # decoded at the last trim, and not saved since
        self._changes: Changes = deque()

    def __contains__(self, key: bytes) -> bool:
        return key in self._saved or key in self._journal

    def __len__(self) -> int:
        return len(self._saved)

    @property
    def changed_keys(self) -> int:
        """How many states have changed since the last snapshot."""
        return len(self._journal)

    def known(self) -> Iterable[bytes]:
        return self._saved.keys() | self._journal.keys()

    def rows(self) -> Rows:
        return {row: value for key in self._saved for row, value in self._rows_of(key).items()}

    def fill(self, rows: Rows) -> None:
        """Decoding waits until a key is needed, so gates are answered sooner after a takeover."""
        for row, value in rows.items():
            key = self._spec.owner(row)
            owned = self._rows_of(key)
            owned[row] = value
            self._store(key, owned)

    def get(self, key: bytes) -> State | None:
        """Keeps nothing decoded that was not: most saved sessions have long ended."""
        if key in self._decoded:
            return self._decoded[key]
        return self._spec.load(key, self._rows_of(key)) if key in self._saved else None

    def open(self, key: bytes) -> State | None:
        """Like `get`, but the state stays decoded for the step that follows."""
        state = self._decoded[key] = self.get(key)
        return state

    def step(self, key: bytes, event: Any) -> tuple[State | None, Sequence[Output]]:
        """Follow it with `keep` or `undo`."""
        if key in self._unsaved:
            self._take(key)
        state, outputs = self._spec.step(self.get(key), event, self._history)
        self._decoded[key] = state
        if state is None:
            self._deleted.add(key)
        return state, outputs

    def keep(self, key: bytes, record: ConsumerRecord) -> None:
        if key in self._journal:
            self._journal[key].append(record)
        else:
            self._journal[key] = [record]

    def undo(self, key: bytes) -> None:
        """A step changes its state in place, so one that throws leaves it half done. It is pure, so it can be rerun."""
        self._decoded.pop(key, None)
        self._deleted.discard(key)
        for record in self._journal.get(key, ()):
            event = self._spec.parse(record.value)
            restamp(event, record)
            self.step(key, event)

    async def snapshot(self) -> Changes:
        """The rows that differ from the last snapshot, as they stood when this call began."""
        self._unsaved, self._journal = set(self._journal), {}
        self._idle -= self._unsaved
        self._changes = deque()
        while self._unsaved:
            for _ in range(min(KEYS_PER_SLICE, len(self._unsaved))):
                self._take(self._unsaved.pop())
            await asyncio.sleep(0)
        return self._changes

    def trim(self) -> None:
        """Leaves decoded the states that were saved since the last call, have changed, or have many rows."""
        for key in self._idle:
            if key not in self._journal and key not in self._unsaved and len(self._rows_of(key)) < MANY_ROWS:
                self._decoded.pop(key, None)
        self._idle = set(self._decoded)

    def _rows_of(self, key: bytes) -> Rows:
        saved = self._saved.get(key, {})
        return {key: saved} if isinstance(saved, bytes) else saved

    def _store(self, key: bytes, rows: Rows) -> None:
        self._saved[key] = rows[key] if len(rows) == 1 and key in rows else rows

    def _take(self, key: bytes) -> None:
        """Adds one key's changed rows to the snapshot under way."""
        self._unsaved.discard(key)
        rows = self._rows_of(key)
        changed: dict[bytes, bytes | None] = dict.fromkeys(rows) if key in self._deleted else {}
        self._deleted.discard(key)
        try:
            state = self.get(key)
            if state is not None:
                changed.update(self._spec.dump(key, state))
            if any(value and len(value) > MAX_RECORD_BYTES for value in changed.values()):
                raise ValueError(f"a row has more than {MAX_RECORD_BYTES} bytes")
        except Exception as error:
            # Exiting would bring the same records, and the same failure, back for ever.
            self._decoded.pop(key, None)
            self._lost(key, error)
            return
        for row, value in changed.items():
            if value != rows.get(row):
                self._changes.append((row, value))
                if value is None:
                    del rows[row]
                else:
                    rows[row] = value
        if rows:
            self._store(key, rows)
        else:
            self._saved.pop(key, None)
            self._idle.discard(key)
            self._decoded.pop(key, None)

"""The live pipeline's two steps on the recorded events, under the recorded policies."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from goalguard.control import History
from goalguard.guard.step import step as session_step
from goalguard.ledger.step import step as pool_step
from goalguard.replay.review import Review
from goalguard.replay.source import Item, Progress, Source
from goalguard.replay.spill_dict import SpillDict
from goalguard_schemas.base import PROBE
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Reported

MIN_JOURNAL = 32  # records between two snapshots of a state
SNAPSHOT_BYTES_A_RECORD = 256  # a larger state, such as a busy pool's, gets its snapshots less often

State = TypeVar("State")


class Row(Generic[State]):
    """A state, and what is needed to make it again: a snapshot, and the records that it has taken since."""

    __slots__ = ("journal", "snapshot", "state")

    def __init__(self, state: State | None = None) -> None:
        self.state, self.snapshot = state, pickle.dumps(state)
        self.journal: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """A row that is put away on disk needs only its state, which is then a snapshot of itself."""
        return Row, (self.state,)


class Table(Generic[State]):
    """Runs one step for each key, and undoes a step that raises, as a worker does."""

    def __init__(
        self, step: Callable[[State | None, Any, History], tuple[State | None, Sequence[object]]], source: Source
    ) -> None:
        self._step, self._history, self._damage = step, source.history, source.findings.damage
        self._rows: SpillDict[Row[State]] = SpillDict()

    def step(self, key: str, item: Item) -> tuple[State | None, Sequence[object]]:
        at, _, record, place, number = item
        self._rows.tidy(at)
        row = self._rows.get(key)
        if row is None or len(row.journal) >= MIN_JOURNAL + len(row.snapshot) // SNAPSHOT_BYTES_A_RECORD:
            row = self._rows[key] = Row(row.state if row else None)
        try:
            row.state, outputs = self._step(row.state, record, self._history)
        except Exception as error:
            # The incident under review may be this very failure, so the replay goes on. A step changes its state in
            # place, and has left it half done. But it is pure, so the earlier ones can be run again.
            self._damage.add(f"{place} {number}: the step failed on this record ({error!r}); skipped.")
            row.state = pickle.loads(row.snapshot)
            for earlier in row.journal:
                row.state, _ = self._step(row.state, earlier, self._history)
            return None, ()
        row.journal.append(record)
        if row.state is None:
            del self._rows[key]
        return row.state, outputs


class Steps:
    def __init__(self, source: Source, review: Review | None) -> None:
        self._sessions, self._pools, self._review = Table(session_step, source), Table(pool_step, source), review

    def session(self, key: str, item: Item) -> Sequence[object]:
        event = item[2]
        session, outputs = self._sessions.step(key, item)
        if session and (review := self._review):
            if type(event) is Reported:
                spent = session.goal.spent if session.goal else None
                if story := review.reported(event, session, session.report.goal, spent):
                    review.note_resume(story, session)
            for output in outputs:
                if type(output) is Answer and output.decision and not output.restated:
                    review.decided(key, output.at, output.decision, output.cause)
        return outputs

    def pool(self, item: Item) -> Sequence[object]:
        pool, outputs = self._pools.step(item[2].key, item)
        if pool:
            pool.touched.clear()
        return outputs


def replay(source: Source, review: Review, progress: Progress) -> None:
    """The decisions as they were. Leases are events, so the ledger need not be read."""
    steps = Steps(source, review)
    for item in source.read(["events"], progress):
        if not (key := item[2].key).startswith(PROBE):
            steps.session(key, item)

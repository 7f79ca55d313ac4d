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

State = TypeVar("State")


class Table(Generic[State]):
    """Runs one step for each key, and undoes a step that raises, as a worker does."""

    def __init__(
        self, step: Callable[[State | None, Any, History], tuple[State | None, Sequence[object]]], source: Source
    ) -> None:
        self._step, self._source, self._history = step, source, source.history
        self._states: SpillDict[State] = SpillDict()
        self._has_failed = False

    def step(self, key: str, item: Item) -> tuple[State | None, Sequence[object]]:
        """A step changes its state in place, so one that raises leaves it half done.

        Copying each state first would double a replay's time. So that begins only once a step has failed, and the
        state that the first failure spoils is made again from the source.
        """
        at, _, record, place, number = item
        self._states.tidy(at)
        before = self._states.get(key)
        copy = pickle.dumps(before) if self._has_failed else None
        try:
            state, outputs = self._step(before, record, self._history)
        except Exception as error:
            # The incident under review may be this very failure, so the replay goes on.
            self._source.findings.damage.add(f"{place} {number}: the step failed on this record ({error!r}); skipped.")
            self._keep(key, pickle.loads(copy) if copy else self._state_before(key, item))
            self._has_failed = True
            return None, ()
        if state is not before:
            self._keep(key, state)
        return state, outputs

    def _keep(self, key: str, state: State | None) -> None:
        if state is None:
            self._states.pop(key, None)
        else:
            self._states[key] = state

    def _state_before(self, key: str, item: Item) -> State | None:
        state = None
        for _, _, record, *place in self._source.read([item[1]], lambda *_: None):
            if tuple(place) == item[3:]:
                break
            if record.key == key:
                state, _ = self._step(state, record, self._history)
        return state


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

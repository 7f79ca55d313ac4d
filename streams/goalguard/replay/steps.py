"""The live pipeline's two steps on the recorded events, under the recorded policies."""

from collections.abc import Sequence

from goalguard.guard.state import Session
from goalguard.guard.step import step as session_step
from goalguard.ledger.state import Pool
from goalguard.ledger.step import step as pool_step
from goalguard.replay.review import Review
from goalguard.replay.source import Item, Progress, Source
from goalguard.replay.spill_dict import SpillDict
from goalguard_schemas.base import PROBE
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Reported


class Steps:
    def __init__(self, source: Source, review: Review | None) -> None:
        self._sessions: SpillDict[Session] = SpillDict()
        self._pools: SpillDict[Pool] = SpillDict()
        self._history, self._findings, self._review = source.history, source.findings, review

    def session(self, key: str, item: Item) -> Sequence[object]:
        event, sessions = item[2], self._sessions
        sessions.tidy(item[0])
        before = sessions.get(key)
        try:
            session, outputs = session_step(before, event, self._history)
        except Exception as error:
            return self._failed(item, error)
        if session is None:
            sessions.pop(key, None)
            return outputs
        if session is not before:
            sessions[key] = session
        if review := self._review:
            if type(event) is Reported:
                spent = session.goal.spent if session.goal else None
                if story := review.reported(event, session, session.report.goal, spent):
                    review.note_resume(story, session)
            for output in outputs:
                if type(output) is Answer and output.decision and not output.restated:
                    review.decided(key, output.at, output.decision, output.cause)
        return outputs

    def pool(self, item: Item) -> Sequence[object]:
        key = item[2].key
        self._pools.tidy(item[0])
        try:
            pool, outputs = pool_step(self._pools.get(key), item[2], self._history)
        except Exception as error:
            return self._failed(item, error)
        if pool is None:
            self._pools.pop(key, None)
        else:
            pool.touched.clear()
            self._pools[key] = pool
        return outputs

    def _failed(self, item: Item, error: Exception) -> Sequence[object]:
        """The incident under review may be this very failure, so the replay goes on, as a worker does."""
        self._findings.damage.add(f"{item[3]} {item[4]}: the step failed on this record ({error!r}); skipped.")
        return ()


def replay(source: Source, review: Review, progress: Progress) -> None:
    """The decisions as they were. Leases are events, so the ledger need not be read."""
    steps = Steps(source, review)
    for item in source.read(["events"], progress):
        if not (key := item[2].key).startswith(PROBE):
            steps.session(key, item)

"""Tells a quiet fleet from a busy one, by how many sessions have reported lately.

It counts sessions and not reports, because a batch helps only when several sessions share it: one session that is
very fast would wait for itself.
"""

import time

BUSY_SESSIONS = 40
PERIOD_S = 10


class Crowd:
    def __init__(self) -> None:
        self.is_busy = False  # so many sessions have reported in this period, or did in the one before
        self._sessions: set[bytes] = set()
        self._ends_at = 0.0

    def note(self, session: bytes) -> None:
        now = time.monotonic()
        if now >= self._ends_at:
            self.is_busy = len(self._sessions) >= BUSY_SESSIONS and now < self._ends_at + PERIOD_S
            self._sessions, self._ends_at = set(), now + PERIOD_S
        if len(self._sessions) < BUSY_SESSIONS:
            self._sessions.add(session)
        else:
            self.is_busy = True

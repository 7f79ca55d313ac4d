"""Turns deadlines into tick records, so that the steps never need a clock.

A tick goes through the source topic like any other record, so that a replay meets it at the same place. A state whose
time is ahead of the present also gets one at once: some clock was wrong, and the tick sets the state's time back.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic

from goalguard.clock import now_ms
from goalguard.control import History
from goalguard.worker.runtime.agent_spec import AgentSpec, State
from goalguard.worker.runtime.deadlines import Deadlines
from goalguard.worker.runtime.table_partition import KEYS_PER_SLICE, TablePartition
from goalguard_schemas.events import CLOCK_STEP_MS, Tick

RETRY_MS = 250  # the least time between two ticks of one key
FAILED_RETRY_MS = 60_000  # after a tick that became a dead letter
MAX_KEYS_PER_RUN = 20_000
UNREAD_PER_RUN = 80

log = logging.getLogger(__name__)


class Ticks(Generic[State]):
    def __init__(
        self,
        spec: AgentSpec[State],
        states: TablePartition[State],
        history: History,
        send: Callable[[bytes, bytes], None],
    ) -> None:
        self.changed: set[bytes] = set()  # keys whose deadline has to be looked at
        self.unread: list[bytes] = []  # the same for loaded states, which take long to decode
        self._spec = spec
        self._states = states
        self._history = history
        self._send = send
        self._control = history.changed
        self._deadlines = Deadlines()
        self._ran_at = now_ms()
        self._outstanding: set[bytes] = set()  # their tick has been sent, and has yet to be read
        self._not_before: dict[bytes, int] = {}

    def arrived(self, key: bytes, *, failed: bool) -> None:
        self._outstanding.discard(key)
        self._not_before[key] = now_ms() + (FAILED_RETRY_MS if failed else RETRY_MS)
        self.changed.add(key)

    async def run(self) -> None:
        """Sends a tick for each key whose deadline has come, and notes the deadlines of the keys that changed."""
        now = now_ms()
        if now < self._ran_at - CLOCK_STEP_MS:  # the clock was set back
            self._not_before.clear()
            self.unread = list(self._states.known())
        self._ran_at = now
        if self._spec.follows_control and self._control != self._history.changed:
            self._control = self._history.changed
            self.changed.update(self._states.known())
        self.changed.update(self._deadlines.pop_due(now))
        keys = [self.changed.pop() for _ in range(min(len(self.changed), MAX_KEYS_PER_RUN))]
        keys += [self.unread.pop() for _ in range(min(len(self.unread), UNREAD_PER_RUN))]
        for count, key in enumerate(keys, 1):
            self._review(key)
            if not count % KEYS_PER_SLICE:
                await asyncio.sleep(0)

    def _due_at(self, key: bytes, now: int) -> int | None:
        state = self._states.get(key)
        if state is None:
            return None
        if self._spec.time_of(state) > now + CLOCK_STEP_MS:
            return now
        return self._spec.wake_at(state, self._history)

    def _review(self, key: bytes) -> None:
        if key in self._outstanding:
            return
        now = now_ms()
        try:
            at = self._due_at(key, now)
        except Exception:
            log.exception("no deadline can be read from this state", extra={"key": key.decode(errors="replace")})
            at = None
        not_before = self._not_before.pop(key, 0)
        if at is None:
            self._deadlines.forget(key)
        elif at > now:
            self._deadlines.no_later_than(key, at)
        elif not_before > now:
            self._not_before[key] = not_before
            self._deadlines.no_later_than(key, not_before)
        else:
            self._outstanding.add(key)
            self._send(key, Tick(key=key.decode(), received=now, control=self._history.version).to_json())

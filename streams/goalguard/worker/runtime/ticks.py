"""Turns deadlines into tick records, so that the steps never need a clock."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic

from goalguard.clock import now_ms
from goalguard.control import History
from goalguard.worker.runtime.agent_spec import AgentSpec, State
from goalguard.worker.runtime.deadlines import Deadlines
from goalguard.worker.runtime.table_partition import KEYS_PER_SLICE, TablePartition
from goalguard_schemas.events import Tick

RETRY_MS = 250  # the least time between two ticks of one key
FAILED_RETRY_MS = 60_000  # after a tick that became a dead letter
MAX_KEYS_PER_RUN = 20_000
UNREAD_PER_RUN = 32

log = logging.getLogger(__name__)


class Ticks(Generic[State]):
    def __init__(
        self,
        logic: AgentSpec[State],
        states: TablePartition[State],
        history: History,
        send: Callable[[bytes, bytes], None],
    ) -> None:
        self.changed: set[bytes] = set()  # keys whose deadline has to be looked at
        self.unread: list[bytes] = []  # the same for loaded states, which take long to decode
        self._logic = logic
        self._states = states
        self._history = history
        self._send = send
        self._control = history.changed
        self._deadlines = Deadlines()
        self._outstanding: set[bytes] = set()
        self._not_before: dict[bytes, int] = {}

    def arrived(self, key: bytes, *, failed: bool) -> None:
        self._outstanding.discard(key)
        self._not_before[key] = now_ms() + (FAILED_RETRY_MS if failed else RETRY_MS)
        self.changed.add(key)

    async def run(self) -> None:
        if self._logic.follows_control and self._control != self._history.changed:
            self._control = self._history.changed
            self.changed.update(self._states.known())
        self.changed.update(self._deadlines.due(now_ms()))
        keys = [self.changed.pop() for _ in range(min(len(self.changed), MAX_KEYS_PER_RUN))]
        keys += [self.unread.pop() for _ in range(min(len(self.unread), UNREAD_PER_RUN))]
        for count, key in enumerate(keys, 1):
            self._review(key)
            if not count % KEYS_PER_SLICE:
                await asyncio.sleep(0)

    def _review(self, key: bytes) -> None:
        if key in self._outstanding:
            return
        try:
            state = self._states.get(key)
            at = None if state is None else self._logic.wake_at(state, self._history)
        except Exception:
            log.exception("no deadline can be read from this state", extra={"key": key.decode(errors="replace")})
            at = None
        now = now_ms()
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

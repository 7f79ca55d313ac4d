"""What the root agent did in a round, counted as the connector's round.mjs counts it."""

import json

from goalguard.replay.logs.entries import ToolCalled
from goalguard.replay.logs.names import fingerprint
from goalguard_schemas.reports import MAX_FINGERPRINTS, Round

BOOKKEEPING = frozenset({"get_goal", "todo_write", "goal_quiescence_status"})
SHELLS = frozenset({"bash", "pwsh"})  # models reword the `description` of the same command


class RoundLog:
    def __init__(self, number: int) -> None:
        self._number, self._calls, self._tool_ms, self._since = number, 0, 0, 0
        self._fingerprints: list[str] = []
        self._open: dict[str, ToolCalled] = {}
        self._frozen: Round | None = None

    def called(self, call: ToolCalled, at: int) -> None:
        if call.name in BOOKKEEPING:
            return
        if not self._open:
            self._since = at
        self._open[call.call_id] = call
        self._calls += 1

    def returned(self, call_id: str, result: str, at: int) -> None:
        if (call := self._open.pop(call_id, None)) is None:
            return
        if not self._open:
            self._tool_ms += at - self._since
        known, given = self._fingerprints, arguments(call)
        if call.name in SHELLS and isinstance(given, dict):
            given.pop("description", None)
        if (mark := fingerprint(json.dumps([call.name, given, result], sort_keys=True))) not in known:
            known.append(mark if len(known) < MAX_FINGERPRINTS else fingerprint(known.pop() + mark))

    def freeze(self) -> Round:
        """Later turns no longer add to it."""
        if self._frozen is None:
            marks = tuple(self._fingerprints)
            self._frozen = Round(number=self._number, calls=self._calls, fingerprints=marks, tool_ms=self._tool_ms)
        return self._frozen


def arguments(call: ToolCalled) -> object:
    try:
        return json.loads(call.arguments)
    except (ValueError, RecursionError):
        return call.arguments  # the model's arguments were not JSON

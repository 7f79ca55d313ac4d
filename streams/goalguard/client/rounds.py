"""One agent's tool calls, reduced to counts and keyed hashes. This is the twin of the connector's round.mjs."""

from collections.abc import Callable

from goalguard.client.novelty import BOOKKEEPING, Call, Judged, Novelty, Result, understand
from goalguard_schemas.reports import MAX_FINGERPRINTS, Round


class RoundLog:
    def __init__(self, fingerprint: Callable[[str], str]) -> None:
        self._fingerprint = fingerprint
        self.novelty = Novelty(fingerprint)
        self._round: Round | None = None  # only a root agent has rounds
        self._frozen = False
        # The calls that have no result yet: when each began, and whether each of the calls inside it failed.
        self._open: dict[str, tuple[Call, int, list[bool]]] = {}
        self._counted_until = 0

    def start(self, number: int) -> None:
        self._round, self._frozen = Round(number=number, calls=0), False
        self._open.clear()
        self.novelty.start_round()

    def forget(self) -> None:
        """The goal was replaced or cleared."""
        self._round = None

    def freeze(self) -> Round | None:
        """The last round's summary, which later turns no longer add to."""
        self._frozen = True
        return self._round

    def called(self, call_id: str, name: str, arguments: str, at: int) -> None:
        self._open[call_id] = understand(name, arguments), at, []

    def turn_failed(self) -> None:
        """A round that an error ended before its first call says nothing about the agent."""
        if self._round and not self._frozen and not self._round.calls:
            self.forget()

    def dropped(self, call_id: str) -> None:
        """The call was not run, so its result says nothing."""
        self._open.pop(call_id, None)

    def returned(self, call_id: str, result: Result, at: int, script_id: str = "") -> Judged | None:
        """`script_id` is the call of the script that made this one."""
        if call_id not in self._open:
            return None
        call, began, inner = self._open.pop(call_id)
        judged = self.novelty.judge(call, result, at - began, inner)
        if script_id in self._open:
            self._open[script_id][2].append(judged.failed)
        # A script that has only kept the books leaves its round as empty as those calls would.
        if self._round and not self._frozen and call.name not in BOOKKEEPING and (self._round.calls or not inner):
            self._round.calls += not inner
            # Calls that ran side by side count their time once.
            self._round.tool_ms += max(at - max(began, self._counted_until), 0)
            self._counted_until = at
            self._add(self._round, judged, judged.watches or bool(inner))
        return judged

    def _add(self, summary: Round, judged: Judged, watches: bool) -> None:
        known = summary.fingerprints
        summary.polled |= judged.polls
        summary.watched = watches and (summary.watched or not known)
        if judged.mark in known:
            return
        if len(known) < MAX_FINGERPRINTS:
            summary.fingerprints = (*known, judged.mark)
        else:
            summary.fingerprints = (*known[:-1], self._fingerprint(known[-1] + judged.mark))

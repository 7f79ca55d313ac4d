"""Which outputs can be checked at all, given the history that has expired or was left out."""

from goalguard.formats.times import show_time
from goalguard.ledger.windows import MINUTE, bounds
from goalguard.replay.matching import Name
from goalguard.replay.source import Source
from goalguard_schemas.base import PROBE

SETTLE_MS = 5 * MINUTE  # after this long, every reserved share has been claimed again or taken back


class Reach:
    def __init__(self, source: Source) -> None:
        self._extent, self._history, self._gaps = source.extent, source.history, source.findings.gaps
        self._without_start: set[str] = set()

    def wanted(self, name: Name, at: int) -> bool:
        """A pool's records also hold the claims of sessions that were not asked for."""
        extent = self._extent
        asked = extent.sessions is None or name.session in extent.sessions
        return asked and at >= extent.start and not name.session.startswith(PROBE)

    def lost(self, name: Name, at: int) -> bool:
        """Whether its cause, its recorded copy or the state behind it is gone."""
        extent = self._extent
        if name.kind == "lease" and name.pool in extent.shared_pools:
            self._gaps.add(f"Pool {name.pool} is shared beyond the token's labels, so its leases are not checked.")
            return True
        if not extent.expired and not extent.start:
            return False
        events = max(extent.whole_from("events", name.session), extent.start - 1)
        other = ("decisions", name.session) if name.kind == "answer" else ("ledger", name.pool)
        if at <= max(events, extent.whole_from(*other)):  # type: ignore[arg-type]
            return True
        if name.kind == "lease":
            return False
        if name.epoch <= events and name.session not in self._without_start:
            self._without_start.add(name.session)
            self._gaps.add(
                f"Session {name.session} began at {show_time(name.epoch)}, but its events are kept only from "
                f"{show_time(events)}. Its state cannot be rebuilt, so its decisions are not checked."
            )
        return name.session in self._without_start

    def excuses(self, name: Name, at: int, control: int) -> bool:
        """For an output that differs or has no partner: whether a missing start could be the reason."""
        if name.kind != "lease":
            return name.session in self._without_start
        start = self._extent.whole_from("ledger", name.pool)
        budget = self._history.at(control).budget(name.pool.partition("/")[0])
        if not start or budget is None:
            return False
        whole = bounds(budget.window, budget.time_zone, start + SETTLE_MS)[1]
        if at < whole:
            self._gaps.add(
                f"Pool {name.pool} has lost its records from before {show_time(start)}. "
                f"Its leases can be checked only from its first whole window, at {show_time(whole)}."
            )
        return at < whole

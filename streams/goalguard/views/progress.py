"""How far in time the read model can be trusted. The agent writes these fields with the data that they describe."""

from collections import deque
from collections.abc import Mapping
from typing import Literal

from goalguard_schemas.base import Model

STALE_MS = 20_000  # a busy worker may hold a snapshot back for 10 s, and a resting agent looks every 3 s
SNAPSHOT_WAIT_MS = 4_000
MAX_CHECKPOINTS = 600

# Each is the time up to which a lane has read all of its topics. It is absent until the lane first catches up.
TABLES, SPEND, TIMELINES = LANES = ("tables", "spend", "trail")
GUARD = "guard"  # the time up to which the sessions table has applied every event


class Freshness(Model):
    state: Literal["live", "rebuilding", "stale"]
    now: int
    as_of: int
    message: str | None = None
    # What has yet to be read from Kafka after Redis was emptied. An answer has too few of these, or none.
    loading: tuple[Literal["spend", "alerts", "timelines"], ...] = ()

    @property
    def moment(self) -> int:
        """The time for which to work out budgets. At the present, a stale view's rates would fade to zero."""
        return self.as_of if self.state == "stale" else self.now


def freshness(progress: Mapping[str, str], now: int, *, workers_are_down: bool = False) -> Freshness:
    read = int(progress[TABLES])
    as_of = min(read, int(progress.get(GUARD, read)))
    state: Literal["rebuilding", "stale"] = "stale"
    if as_of < now - STALE_MS and now - read > read - as_of:
        message = "The view agent is behind, or cannot reach Kafka or Redis. Guarding does not depend on it."
    elif as_of < now - STALE_MS or workers_are_down:
        message = "The workers are down or behind, so later events are not shown. Run `goalguard doctor`."
    elif any(int(progress.get(lane, 0)) < now - STALE_MS for lane in (*LANES, GUARD)):
        state, message = (
            "rebuilding",
            "The past is still being read from Kafka, so spend, alerts and timelines may lack it.",
        )
    else:
        return Freshness(state="live", now=now, as_of=as_of)
    view = Freshness(state=state, now=now, as_of=as_of, message=message)
    if SPEND not in progress:
        view.loading += ("spend", "alerts")
    if TIMELINES not in progress:
        view.loading += ("timelines",)
    return view


class Backlog:
    """Tells a quiet fleet from workers that have stopped, by the events that the sessions table has not applied."""

    def __init__(self, progress: Mapping[str, str]) -> None:
        self.applied = {name: value for name, value in progress.items() if name.startswith("applied:")}
        self._as_of = int(progress.get(GUARD, 0))
        self._checkpoints: deque[tuple[int, dict[int, int]]] = deque()

    def reached(self, partition: int, offset: int, timestamp: int) -> None:
        self.applied[f"applied:{partition}"] = f"{offset + 1} {timestamp}"

    def as_of(self, now: int, ends: dict[int, int]) -> int | None:
        """`ends` is where each partition of the events topic ended at `now`. None until that can be told."""
        if len(self._checkpoints) >= MAX_CHECKPOINTS:
            self._checkpoints.pop()
        self._checkpoints.append((now, ends))
        while self._checkpoints and not self._behind(self._checkpoints[0][1]):
            self._as_of = self._checkpoints.popleft()[0]
        if not self._checkpoints:
            return self._as_of
        waiting_since = self._checkpoints[0][0]
        if not self._as_of and now - waiting_since < SNAPSHOT_WAIT_MS:
            return None
        # Workers that have been behind since before this agent began leave no checkpoint to go by.
        return max(self._as_of, min(self._behind(ends), default=0)) or waiting_since - STALE_MS

    def _behind(self, ends: dict[int, int]) -> list[int]:
        """For each partition that has not come so far, the time of the last event applied."""
        positions = ((end, *map(int, self.applied.get(f"applied:{p}", "0 0").split())) for p, end in ends.items())
        return [timestamp for end, offset, timestamp in positions if offset < end]

"""When each key of a partition next needs a tick. It is rebuilt from the states, so it outlives a restart."""

import heapq
from collections.abc import Iterator

MAX_STALE_ENTRIES = 1024  # beyond one for each key


class Deadlines:
    def __init__(self) -> None:
        self._at: dict[bytes, int] = {}
        self._heap: list[tuple[int, bytes]] = []  # an entry that `_at` does not confirm is stale

    def no_later_than(self, key: bytes, at: int) -> None:
        """Nearly every record moves its key's deadline later. That is ignored until the earlier deadline is due."""
        if key not in self._at or at < self._at[key]:
            self._at[key] = at
            heapq.heappush(self._heap, (at, key))
            if len(self._heap) > 2 * len(self._at) + MAX_STALE_ENTRIES:
                self._heap = [(at, key) for key, at in self._at.items()]
                heapq.heapify(self._heap)

    def forget(self, key: bytes) -> None:
        self._at.pop(key, None)

    def pop_due(self, now: int) -> Iterator[bytes]:
        while self._heap and self._heap[0][0] <= now:
            at, key = heapq.heappop(self._heap)
            if self._at.get(key) == at:
                del self._at[key]
                yield key

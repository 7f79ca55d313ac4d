"""The one timer of a worker's partitions: it brings their ticks, and decides when each takes a snapshot.

The views read the snapshots, so people want them early. But each is a transaction that rewrites whole rows, which
costs more than all else that a worker does. So a quiet worker saves within a second, and a busy one waits until a
snapshot covers many changes of each row. What people watch for, such as a block, is saved at once either way.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from goalguard.worker.runtime.context import Context
from goalguard.worker.runtime.partition import BEHIND_RECORDS, Partition

CHECK_S = 0.25
WAIT_FOR_EACH_KEY_S = 0.5
LONGEST_WAIT_S = 10.0  # the views call the workers behind after 15 s


async def keep_up(context: Context, owned: Callable[[], Sequence[Partition[Any]]]) -> None:
    while True:
        await asyncio.sleep(CHECK_S)
        partitions = [partition for partition in owned() if not partition.is_paused]
        usual_wait_s = snapshot_wait_s(sum(partition.states.changed_keys for partition in partitions))
        # All save together, so that the broker and the views are woken once and not for each partition.
        is_due = time.monotonic() < context.watched_until or any(p.unsaved_s > usual_wait_s for p in partitions)
        for partition in partitions:
            if partition.lag > BEHIND_RECORDS:
                partition.save_if_older(LONGEST_WAIT_S)  # fewer snapshots let a backlog end sooner
            else:
                partition.save_if_older(0 if is_due or partition.has_urgent_change else LONGEST_WAIT_S)
            await partition.send_ticks_and_trim()


def snapshot_wait_s(changed_keys: int) -> float:
    """How long a routine change may stay unsaved, while so many of the worker's sessions and pools have one."""
    return min(changed_keys * WAIT_FOR_EACH_KEY_S, LONGEST_WAIT_S)

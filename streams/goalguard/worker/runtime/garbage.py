"""Keeps Python's cycle collector off the tables. Walking 10,000 sessions holds every gate for a quarter of a second."""

import asyncio
import gc

COLLECT_S = 600


def stop_collector() -> None:
    gc.freeze()
    gc.disable()


async def collect() -> None:
    """Steps and states make no cycles. Closed Kafka clients do, and so does a partition that was handed over."""
    stop_collector()
    while True:
        await asyncio.sleep(COLLECT_S)
        gc.collect()

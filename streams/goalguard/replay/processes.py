"""Spreads independent pieces of a replay over the machine's cores."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

from goalguard.replay.source import Progress

MAX_PROCESSES = 8
MAX_BATCH = 8  # pieces that a process is handed at once
# A fork costs nothing. Only Linux can do it safely, and elsewhere each process must import all the code again.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
BYTES_WORTH_A_PROCESS = {"fork": 2**20, "spawn": 8 * 2**20}

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def spread(job: Callable[[Piece], Result], pieces: Sequence[Piece], size: int, progress: Progress) -> Iterator[Result]:
    """Yields the job's result for each piece, in their order. `size` is the bytes that they have to read in all."""
    processes = min(os.cpu_count() or 1, MAX_PROCESSES, len(pieces), size // BYTES_WORTH_A_PROCESS[START_METHOD])
    results = _in_processes(job, pieces, processes) if processes > 1 else map(job, pieces)
    for done, result in enumerate(results, 1):
        progress(done, len(pieces))
        yield result


def _in_processes(job: Callable[[Piece], Result], pieces: Sequence[Piece], processes: int) -> Iterator[Result]:
    batch = min(1 + len(pieces) // (16 * processes), MAX_BATCH)  # small enough that all finish together
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context(START_METHOD), initializer=_prepare)
    try:
        yield from pool.map(job, pieces, chunksize=batch)
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare() -> None:
    """Runs in each new process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all of them, and the parent ends the pool
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.freeze()  # the collector would otherwise walk the imported code again and again, and so copy its pages


def _exit_with_parent() -> None:
    """A pool's processes would wait for ever for a parent that was killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)

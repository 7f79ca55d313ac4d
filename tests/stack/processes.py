"""Looks at processes that a test started."""

import os
from contextlib import suppress

import psutil


def running(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def named(processes, word):
    """The first with that word in its command line. Redis rewrites its own into one argument."""
    for process in processes:
        with suppress(psutil.Error):
            if word in map(os.path.basename, " ".join(process.cmdline()).split()):
                return process
    return None

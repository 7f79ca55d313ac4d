"""Loopback ports."""

import random
import socket
from functools import cache

HOST = "127.0.0.1"
# Below the ports that the system lends to outgoing connections, which could take one while its part restarts.
_RANGE = range(20_000, 32_000)


def is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0


def free_port() -> int:
    """A free port that this process has not been given before."""
    while not is_free(port := _untried().pop()):
        pass
    return port


@cache
def _untried() -> list[int]:
    return random.SystemRandom().sample(_RANGE, len(_RANGE))

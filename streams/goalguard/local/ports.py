"""Loopback ports."""

import random
import socket

HOST = "127.0.0.1"
# Below the ports that the system lends to outgoing connections, which could take one while its part restarts.
_RANGE = range(20_000, 32_000)
_locks: list[socket.socket] = []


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


def reserve(port: int) -> bool:
    """Keeps `free_port`, in any process, from choosing this port. Returns False if it was reserved already.

    Seconds pass before a part listens on its port, and again whenever it restarts. So this process binds the UDP port
    of the same number as a lock, which the system drops when the process ends.
    """
    lock = socket.socket(type=socket.SOCK_DGRAM)
    try:
        lock.bind((HOST, port))
    except OSError:
        lock.close()
        return False
    _locks.append(lock)
    return True


def free_port() -> int:
    """A free port, reserved until this process ends."""
    while True:
        port = random.SystemRandom().choice(_RANGE)
        if is_free(port) and reserve(port):
            return port

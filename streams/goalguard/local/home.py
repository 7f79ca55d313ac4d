"""What a local stack keeps in its home between runs: the lock and its addresses. No secret is written there."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from pydantic import TypeAdapter, ValidationError

from goalguard.errors import UserError
from goalguard.local.ports import free_port, is_free, reserve

GATEWAY_PORT = 8750
LOCK = "up.lock"
PIDS = "pids.json"
_NUMBERS = TypeAdapter(dict[str, int])


@contextmanager
def locked(home: Path) -> Iterator[None]:
    """The system drops the lock with its process, so it is never stale."""
    with _open(home, LOCK) as lock:
        lock.seek(0)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"A stack is already running in {home} (process {lock.read() or 'starting'}). "
                "Use it, stop it with `goalguard down`, or set GOALGUARD_HOME to another folder."
            ) from None
        lock.truncate(0)
        lock.write(str(os.getpid()))
        lock.flush()
        (home / PIDS).unlink(missing_ok=True)  # those of a run that was killed
        yield


@contextmanager
def in_turn(home: Path) -> Iterator[None]:
    """Of two commands that would start the stack at once, the second waits here, and then finds it running."""
    with _open(home, "start.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _open(home: Path, name: str) -> TextIO:
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        _keep_others_out(home)
        return (home / name).open("a+")
    except OSError as error:
        raise UserError(f"Cannot keep data in {home}: {error.strerror}. Set GOALGUARD_HOME to a folder.") from None


def _keep_others_out(home: Path) -> None:
    """Whoever can write the home may operate the stack, so that must be this user alone."""
    found = home.stat()
    if found.st_uid != os.geteuid() or found.st_mode & stat.S_ISVTX:
        raise UserError(
            f"{home} belongs to another user or is shared, and whoever can write it may operate the stack. "
            "Set GOALGUARD_HOME to a folder of your own."
        )
    home.chmod(stat.S_IMODE(found.st_mode) & ~(stat.S_IWGRP | stat.S_IWOTH))


def choose_ports(home: Path, gateway: int | None) -> dict[str, int]:
    """Each part's port of the last run, if it is free. Connectors hold the gateway's, so it moves only when told."""
    file = home / "ports.json"
    try:
        last = _NUMBERS.validate_json(file.read_bytes()) if file.exists() else {}
    except ValidationError:
        raise UserError(f"{file} is damaged. Delete it, and give the gateway's port with --port.") from None
    if gateway is None:
        gateway = last.get("gateway") or (GATEWAY_PORT if is_free(GATEWAY_PORT) else 0)
    if gateway and not is_free(gateway):
        known = " Connected harnesses look for it there." if gateway == last.get("gateway") else ""
        raise UserError(f"Port {gateway} is in use or not allowed.{known} Free it, or choose another with --port.")
    ports = {"gateway": gateway or free_port()}
    for name in ("kafka", "controller", "redis", "worker"):
        port = last.get(name)
        while not port or port in ports.values() or not is_free(port):
            port = free_port()
        ports[name] = port
    for port in ports.values():
        reserve(port)
    write_private(file, _NUMBERS.dump_json(ports))
    return ports


def write_pids(home: Path, pids: dict[str, int]) -> None:
    """Marks the stack as ready, for `goalguard up --detach`."""
    write_private(home / PIDS, _NUMBERS.dump_json(pids))


def read_pids(home: Path) -> dict[str, int] | None:
    """The process of each part that runs, or None if the stack has not yet been ready."""
    try:
        return _NUMBERS.validate_json((home / PIDS).read_bytes())
    except FileNotFoundError:
        return None


def write_private(file: Path, content: bytes) -> None:
    """Replaces a file, whole or not at all."""
    partial = file.with_suffix(".partial")
    partial.touch(0o600)
    with partial.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(file)

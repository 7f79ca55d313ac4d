"""A local stack with no terminal: starting it, finding it and stopping it."""

import fcntl
import io
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import psutil

from goalguard import auth, settings
from goalguard.errors import UserError
from goalguard.local import home as home_files
from goalguard.local.credentials import console_link
from goalguard.local.process import STOP_S

# -P keeps the files of the current folder from being imported.
UP = (sys.executable, "-P", "-m", "goalguard", "up", "--json")
POLL_S = 0.1
LAUNCH_S = 20  # how long a service manager may take to start `goalguard up`
DOWN_S = 5 * STOP_S  # each of the four parts may take its time

Say = Callable[[str], None]


def log_of(home: Path) -> Path:
    """Where `goalguard up` writes when it has no terminal."""
    return home / "logs" / "up.log"


def detach(home: Path, port: int | None, policy: str | None, say: Say) -> dict[str, Any]:
    """Starts `goalguard up` in a session of its own, and returns once gates are answered."""
    command = list(UP)
    if port is not None:
        command += ["--port", str(port)]
    if policy is not None:
        command += ["--policy", "-"]  # the file that was given may be a pipe, which can be read only once
    env = os.environ | {"GOALGUARD_HOME": str(home)}
    with _new_lines(home) as progress, log_of(home).open("ab") as log:
        up = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=env, start_new_session=True)
        assert up.stdin
        with suppress(BrokenPipeError), up.stdin:
            up.stdin.write((policy or "").encode())
        return _follow(home, progress, say, ended=lambda: up.poll() is not None)


def start_by(start_service: Callable[[], None], home: Path, say: Say) -> dict[str, Any]:
    """Has a service manager start the stack, and returns once gates are answered."""
    with _new_lines(home) as progress:
        start_service()
        deadline = time.monotonic() + LAUNCH_S
        return _follow(home, progress, say, ended=lambda: time.monotonic() > deadline and not running(home))


def until_ready(home: Path) -> dict[str, Any]:
    """Waits for a stack that runs already, and may still be starting."""
    return _follow(home, io.StringIO(), lambda _: None, ended=lambda: not running(home))


def _new_lines(home: Path) -> TextIO:
    """The log, open at its end. This fails as `goalguard up` would if the home is in use or cannot be used."""
    with home_files.locked(home):
        log_of(home).parent.mkdir(0o700, exist_ok=True)
    return log_of(home).open("a+", errors="replace")


def _follow(home: Path, progress: TextIO, say: Say, ended: Callable[[], bool]) -> dict[str, Any]:
    """Passes on what a starting stack says, until it is ready. Returns what `goalguard up --json` would print."""
    while True:
        has_ended = ended()
        pids = home_files.read_pids(home)
        for line in progress.read().splitlines():
            if not line.startswith("{"):
                say(line)
        if pids:
            found = settings.of_local_stack(home)
            link = console_link(str(found.url), auth.secret_of(found))
            return {"url": found.url, "console": link, "home": str(home), "pids": pids}
        if has_ended:
            raise UserError(f"The stack did not start. Its log is {log_of(home)}.")
        time.sleep(POLL_S)


def running(home: Path) -> psutil.Process | None:
    """The `goalguard up` that holds the home. Like every way to operate a stack, it needs write access."""
    path = home / home_files.LOCK
    try:
        with path.open("r+") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return None
            except BlockingIOError:
                pid = lock.read()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UserError(
            f"Only a process that can write {home} may start or stop its stack, and this one cannot ({error.strerror})."
        ) from None
    # Any reader can hold the lock, and the id in the file may since have gone to another process.
    with suppress(ValueError, psutil.Error):
        process = psutil.Process(int(pid))
        if any(file.path == str(path) for file in process.open_files()):
            return process
    return None


def stop(home: Path) -> bool:
    """Returns once every part has ended, and says whether there was a stack to stop."""
    if not (up := running(home)):
        return False
    with suppress(psutil.NoSuchProcess):
        up.terminate()
        up.resume()  # Ctrl-Z may have suspended it
    deadline = time.monotonic() + DOWN_S
    while running(home) == up:
        if time.monotonic() > deadline:
            raise UserError(f"The stack (process {up.pid}) has not stopped after {DOWN_S} s. Its logs are in {home}.")
        time.sleep(POLL_S)
    return True

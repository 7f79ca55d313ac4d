"""One process of a local stack. It cannot outlive the process that started it."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from goalguard.errors import UserError
from goalguard.local.ports import is_listening
from goalguard.process_group import KILL_GROUP_ON_EOF

START_S = 180
STOP_S = 15
MAX_LOG_BYTES = 16 * 2**20
TAIL_BYTES = 16_384


class ManagedProcess:
    """`input` is given to each start on standard input, and `descriptors` are left open for it."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        *,
        ready: Callable[[], bool] = lambda: True,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.name = name
        self.command = command
        self.log = log
        self.ready = ready
        self.env = env
        self.cwd = cwd
        self.input = b""
        self.descriptors: Sequence[int] = ()
        self._listened: tuple[int, int] | None = None
        self._group_killer: subprocess.Popen[bytes] | None = None
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._process, f"{self.name} was never started"
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        return self._process.poll() if self._process else None

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def listens_on(self, port: int) -> bool:
        """Whether this very process listens there, and not one that took the port while it was down."""
        if not self.alive or not is_listening(port):
            return False
        # Listing sockets is slow and every command asks, so it is done only until this process is seen to listen.
        pid = self.pid
        if self._listened != (pid, port):
            with suppress(psutil.NoSuchProcess):
                sockets = psutil.Process(pid).net_connections("tcp")
                if any(each.status == psutil.CONN_LISTEN and each.laddr[1:] == (port,) for each in sockets):
                    self._listened = (pid, port)
        return self._listened == (pid, port)

    def start(self) -> None:
        """Starts the process, ending what is left of an earlier one, and does not wait for it."""
        self.kill()
        self.log.parent.mkdir(parents=True, exist_ok=True)
        # The input is far smaller than a pipe's buffer, so it can be written before anything reads it.
        read_end, write_end = os.pipe()
        with open(write_end, "wb") as pipe:
            pipe.write(self.input)
        with self.log.open("ab") as log, open(read_end, "rb") as given:
            self._group_killer = subprocess.Popen(
                KILL_GROUP_ON_EOF, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0
            )
            self._process = subprocess.Popen(
                self.command,
                stdin=given,
                stdout=log,
                stderr=log,
                env=self.env,
                cwd=self.cwd,
                pass_fds=self.descriptors,
                process_group=self._group_killer.pid,
            )

    def wait_ready(self, timeout_s: float = START_S) -> None:
        deadline = time.monotonic() + timeout_s
        while not self.ready():
            if not self.alive:
                raise self.failure(f"{self.ending()} while starting")
            if time.monotonic() > deadline:
                raise self.failure(f"is not ready after {timeout_s:.0f} s")
            time.sleep(0.05)

    def wait(self, timeout_s: float = START_S) -> None:
        """Waits for the process to end, for at most that long."""
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout_s)

    def signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    def stop(self, timeout_s: float = STOP_S) -> None:
        """SIGTERM, then SIGKILL for whatever is left after `timeout_s`."""
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        self.wait(timeout_s)
        self.kill()

    def kill(self) -> None:
        """SIGKILL for the process and its children."""
        if group_killer := self._group_killer:
            # The group killer is reaped only here, so its id still names this group. macOS refuses a group of zombies.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group_killer.pid, signal.SIGKILL)
            self._group_killer = None
            group_killer.communicate()
            self.wait()

    def ending(self) -> str:
        code = self.exit_code or 0
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"

    def tail(self, lines: int = 15) -> str:
        with self.log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-lines:])

    def failure(self, what: str) -> UserError:
        return UserError(f"{self.name} {what}. The end of {self.log}:\n{self.tail()}")

    def rotate_log(self) -> None:
        """Keeps one earlier log. It is copied, since the process holds the file open."""
        with suppress(FileNotFoundError):
            if self.log.stat().st_size > MAX_LOG_BYTES:
                shutil.copyfile(self.log, self.log.with_suffix(".log.1"))
                os.truncate(self.log, 0)

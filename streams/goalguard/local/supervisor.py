"""Starts a part again when it dies."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from goalguard.errors import UserError
from goalguard.local.process import ManagedProcess

POLL_S = 0.5
FIRST_DELAY_S = 0.25
MAX_DELAY_S = 10.0
STEADY_S = 30  # a part that ran this long is restarted without the delay it had built up


@dataclass
class _Watch:
    part: ManagedProcess
    needs: Sequence[ManagedProcess]
    prepare: Callable[[], None]
    started: float
    delay_s: float = FIRST_DELAY_S
    due: float | None = None


class Supervisor:
    def __init__(self, say: Callable[[str], None], on_check: Callable[[], None] = lambda: None) -> None:
        """`on_check` is called after each check of a part, which may have died or been restarted."""
        self._say = say
        self._on_check = on_check
        self._watches: list[_Watch] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="supervisor", daemon=True)
        self._thread.start()

    def watch(
        self, part: ManagedProcess, needs: Sequence[ManagedProcess] = (), prepare: Callable[[], None] = lambda: None
    ) -> None:
        """Restarts this running part whenever it dies.

        When one that it `needs` dies the part is ended too, as its password is then out of date. It is started
        again once all of those are ready and `prepare` has run.
        """
        self._watches.append(_Watch(part, needs, prepare, time.monotonic()))

    def wait(self) -> None:
        while self._thread.is_alive():
            time.sleep(POLL_S)

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopping.wait(self._pause_s()):
            for watch in self._watches:
                try:
                    self._check(watch, time.monotonic())
                    self._on_check()
                except (OSError, UserError) as error:
                    self._say(f"Cannot look after {watch.part.name}: {error}")
                    self._stopping.wait(MAX_DELAY_S)

    def _pause_s(self) -> float:
        """The time until the next check. A restart that is due sooner shortens it, as hosts wait for a gateway."""
        now = time.monotonic()
        return min([POLL_S, *(watch.due - now for watch in self._watches if watch.due and watch.due > now)])

    def _check(self, watch: _Watch, now: float) -> None:
        part = watch.part
        if part.alive:
            part.rotate_log()
        elif watch.due is None:
            part.kill()  # its children
            for other in self._watches:
                if part in other.needs:
                    other.part.kill()
            if now - watch.started > STEADY_S:
                watch.delay_s = FIRST_DELAY_S
            watch.due = now + watch.delay_s
            self._say(f"{part.name} {part.ending()}. Restarting it in {watch.delay_s:g} s; its log is {part.log}")
            watch.delay_s = min(watch.delay_s * 2, MAX_DELAY_S)
        elif now >= watch.due and all(needed.ready() for needed in watch.needs):
            watch.prepare()
            watch.due, watch.started = None, now
            part.start()

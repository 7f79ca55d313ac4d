"""Many simulated instances on one event loop."""

import asyncio
import secrets
import sys
from collections.abc import Callable, Coroutine, Sequence
from importlib.metadata import version
from typing import Self

from goalguard.clock import now_ms
from goalguard.demo.fleet.connector import Connector
from goalguard.demo.fleet.habits import Habits
from goalguard.demo.fleet.instance import Instance
from goalguard.demo.fleet.link import Dial, dial_gateway
from goalguard.demo.fleet.session import Session
from goalguard_schemas.wire import Hello

POLL_S = 0.05
HELLO = Hello(connector=version("goalguard"), harness="0.2.1rc2", profile="simulated")


class Fleet:
    """Use it with `async with`. The seed fixes every goal and call; over real sockets, their timing varies."""

    def __init__(
        self,
        urls: Sequence[str],
        issue: Callable[[str, dict[str, str]], str],
        seed: int | None = None,
        *,
        dial: Dial = dial_gateway,
        connector: Callable[[Session], Connector] = Connector,
        start_ms: int | None = None,
    ) -> None:
        """`issue` gives the token of an instance with that id and those labels."""
        self.urls = urls
        self.seed = secrets.randbelow(10**6) if seed is None else seed
        self.dial = dial
        self.connector = connector
        self.instances: list[Instance] = []
        self.closing = False  # no new goals, and people stop interrupting
        self._issue = issue
        self._start_ms = start_ms
        self._group = asyncio.TaskGroup()
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        print(f"Fleet seed: {self.seed}", file=sys.stderr)
        self._loop = asyncio.get_running_loop()
        self._epoch_ms = (self._start_ms or now_ms()) - round(self._loop.time() * 1000)
        await self._group.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        for instance in self.instances:
            instance.kill()
        for task in self._tasks:
            task.cancel()
        # The caller's own error passes as it is; only a failure inside the simulator is raised from here.
        await self._group.__aexit__(None, None, None)

    def now_ms(self) -> int:
        return self._epoch_ms + round(self._loop.time() * 1000)

    def spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """The task ends with the fleet, and its failure ends the fleet."""
        task = self._group.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def add(self, name: str, labels: dict[str, str], habits: Habits, hello: Hello = HELLO) -> Instance:
        self.instances.append(Instance(self, name, labels, self._issue(name, labels), habits, hello))
        return self.instances[-1]

    def start(self) -> None:
        for instance in self.instances:
            instance.start()

    @property
    def sessions(self) -> list[Session]:
        """Open and closed."""
        return [session for instance in self.instances for session in (*instance.closed, *instance.sessions)]

    @property
    def tokens(self) -> int:
        return sum(session.truth.tokens for session in self.sessions)

    @property
    def reports(self) -> int:
        return sum(instance.counts["reports"] for instance in self.instances)

    @property
    def delivered(self) -> bool:
        """Kafka holds all that any instance has to tell."""
        return not any(instance.outbox.waiting for instance in self.instances)

    async def until(self, condition: Callable[[], object], timeout_s: float | None = 120) -> None:
        async with asyncio.timeout(timeout_s):
            while not condition():
                await asyncio.sleep(POLL_S)

    async def finish(self, timeout_s: float = 120) -> None:
        """Lets every open goal run to its end, and every outbox empty."""
        self.closing = True
        await self.until(lambda: self.delivered and not any(i.sessions for i in self.instances), timeout_s)

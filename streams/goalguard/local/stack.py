"""The whole stack on one machine: Kafka, Redis, a worker and a gateway."""

import asyncio
import os
import secrets
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from dotenv import dotenv_values

from goalguard.api_client import call
from goalguard.errors import UserError
from goalguard.kafka import provision
from goalguard.local import admin
from goalguard.local import home as home_files
from goalguard.local.broker import Broker
from goalguard.local.ports import HOST
from goalguard.local.process import ManagedProcess
from goalguard.local.programs import Program
from goalguard.local.redis_server import RedisServer
from goalguard.local.supervisor import Supervisor
from goalguard.policy import files as policy_files
from goalguard.settings import Settings

PARTITIONS = 4
START_ATTEMPTS = 3

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# These name another stack, and must not reach this one's parts.
_FOREIGN = tuple(f"GOALGUARD_{name}" for name in ("URL", "TOKEN", "SECRET", "REDIS", "KAFKA", "PREFIX"))


class LocalStack:
    """Inside `with`, gates are answered, dead parts are restarted, and SIGTERM acts like Ctrl-C.

    `port` is the gateway's: None for that of the last run, 0 for any.
    """

    def __init__(
        self,
        home: Path,
        port: int | None = None,
        policy: Path | None = None,
        say: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.home = home.resolve()
        self.logs = self.home / "logs"
        self.parts: dict[str, ManagedProcess] = {}
        self._port = port
        self._policy = policy
        self._say = say
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def wait(self) -> None:
        """Blocks until a signal raises KeyboardInterrupt."""
        self._supervisor.wait()

    def _start(self) -> None:
        policy = self._policy and policy_files.read(self._policy)[1]
        self._catch_signals()
        self._cleanup.enter_context(home_files.locked(self.home))
        ports = home_files.choose_ports(self.home, self._port)
        for folder in (self.home / "kafka", self.logs):
            folder.mkdir(0o700, exist_ok=True)
        kafka = Broker(self.home / "kafka", ports["kafka"], [ports["controller"]], log=self.logs / "kafka.log")
        redis = RedisServer(self.home / "redis", ports["redis"], log=self.logs / "redis.log")
        self.url = f"http://{HOST}:{ports['gateway']}"
        last = dotenv_values(self.home / "stack.env", encoding="utf-8-sig")
        secret = last.get("GOALGUARD_SECRET") or secrets.token_hex(32)
        values = {"url": self.url, "secret": secret, "kafka": kafka.address, "redis": redis.url}
        self._publish(values | {"token": last.get("GOALGUARD_TOKEN") or ""})
        worker = Program("worker", ports["worker"], self.env, self.logs / "worker.log")
        gateway = Program("gateway", ports["gateway"], self.env, self.logs / "gateway.log")
        self.parts = {part.name: part for part in (kafka, redis, worker, gateway)}
        for part in self.parts.values():
            self._cleanup.callback(part.stop)
        self._supervisor = Supervisor(self._say)
        self._cleanup.callback(self._supervisor.stop)

        self._say("Starting Kafka and Redis")
        self._bring_up(redis, kafka)
        asyncio.run(provision.create(self.settings, PARTITIONS))
        self._say("Starting the worker and the gateway")
        if policy:
            # A copy, since the file may be a pipe or may change before the gateway is restarted.
            (copy := self.home / "start-policy.yaml").write_text(policy, "utf-8")
            self._cleanup.callback(copy.unlink, missing_ok=True)
            gateway.command = (*gateway.command, "--policy", copy)
        self._bring_up(worker, gateway, needs=kafka)

        self.token = admin.stored_token(self.settings)
        self._publish(values | {"token": self.token})
        self.link = f"{self.url}/#token={admin.link_token(self.settings)}"
        if policy and (in_force := call("GET", "/policy", using=self.settings))["text"] != policy:
            self._say(
                f"{self._policy} was applied before, and {in_force['who']} has replaced it since. "
                "To go back to it, use `goalguard policy apply`."
            )

    def _bring_up(self, *parts: ManagedProcess, needs: ManagedProcess | None = None) -> None:
        for part in parts:
            part.start()
        for part in parts:
            for attempt in range(1, START_ATTEMPTS + 1):
                try:
                    part.wait_ready()
                    break
                except UserError:
                    if part.alive or attempt == START_ATTEMPTS:
                        raise
                    self._say(f"{part.name} {part.ending()} while starting. Trying again")
                    part.start()
            self._supervisor.watch(part, needs)

    def _publish(self, values: dict[str, str]) -> None:
        """Leaves the addresses and credentials where the other commands look for them."""
        # Every other field is given its default, or it would be read from the environment.
        defaults = {name: field.default for name, field in Settings.model_fields.items()}
        self.settings = Settings.model_validate(defaults | values)
        variables = {f"GOALGUARD_{name.upper()}": value for name, value in values.items()}
        home_files.write_variables(self.home / "stack.env", variables)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
        self.env = inherited | variables | {"GOALGUARD_HOME": str(self.home)}

    def _catch_signals(self) -> None:
        def interrupt(*_: object) -> None:
            for number in _STOP_SIGNALS:  # a second signal must not cut the shutdown short
                signal.signal(number, lambda *_: None)
            raise KeyboardInterrupt

        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    self._cleanup.callback(signal.signal, number, signal.signal(number, interrupt))

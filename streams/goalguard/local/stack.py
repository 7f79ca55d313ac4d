"""The whole stack on one machine: Kafka, Redis, a worker and a gateway."""

import asyncio
import os
import resource
import secrets
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from goalguard import auth
from goalguard.api_client import call
from goalguard.errors import UserError
from goalguard.kafka import provision
from goalguard.local import credentials, old_secret
from goalguard.local import home as home_files
from goalguard.local.broker import USER, PrivateBroker
from goalguard.local.ports import HOST
from goalguard.local.process import ManagedProcess
from goalguard.local.programs import Program
from goalguard.local.redis_server import PrivateRedis
from goalguard.local.supervisor import Supervisor
from goalguard.policy import files as policy_files
from goalguard.settings import HANDOVER_PORT, Settings, from_variables

PARTITIONS = 1  # there is one worker, and records that share a partition share their batches
START_ATTEMPTS = 3

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# These name another stack, and must not reach this one's parts.
_FOREIGN = tuple(f"GOALGUARD_{name}" for name in ("URL", "TOKEN", "SECRET", "REDIS", "KAFKA", "PREFIX"))


class LocalStack:
    """Inside `with`, gates are answered, dead parts are restarted, and SIGTERM acts like Ctrl-C.

    `port` is the gateway's: None for that of the last run, 0 for any.

    Every secret is made anew for each run, and stays in memory. `goalguard.handover` says who gets them, and how.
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
        self.pids: dict[str, int] | None = None  # of the parts that run, once all have been ready
        self._port = port
        self._policy = policy
        self._say = say
        self._cleanup = ExitStack()
        self._secret = secrets.token_hex(32)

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

    @property
    def settings(self) -> Settings:
        """What the person's commands would find."""
        return Settings.model_validate(from_variables(self._addresses()) | self._secrets() | {"local_home": self.home})

    def _start(self) -> None:
        policy = policy_files.read(self._policy)[1] if self._policy else None
        self._catch_signals()
        # A core file would put the secrets on disk. The parts inherit this limit.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self._cleanup.enter_context(home_files.locked(self.home))
        ports = home_files.choose_ports(self.home, self._port)
        self.url = f"http://{HOST}:{ports['gateway']}"
        self.link = credentials.console_link(self.url, self._secret)
        for folder in (self.home / "kafka", self.home / auth.LOCAL_TOKENS, self.logs):
            folder.mkdir(0o700, exist_ok=True)
        self._kafka = PrivateBroker(self.home / "kafka", ports["kafka"], ports["controller"], self.logs / "kafka.log")
        self._redis = PrivateRedis(self.home / "redis", ports["redis"], self.logs / "redis.log")
        env = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
        env["GOALGUARD_HOME"] = str(self.home)
        worker = Program("worker", ports["worker"], env, self.logs / "worker.log")
        gateway = Program("gateway", ports["gateway"], env, self.logs / "gateway.log")
        self.parts = {part.name: part for part in (self._kafka, self._redis, worker, gateway)}
        for part in self.parts.values():
            self._cleanup.callback(part.stop)
        self._cleanup.callback((self.home / home_files.PIDS).unlink, missing_ok=True)
        self._supervisor = Supervisor(self._say, self._note_pids)
        self._cleanup.callback(self._supervisor.stop)

        self._say("Starting Kafka and Redis")
        self._bring_up({self._redis: (), self._kafka: ()})
        self._create_topics()
        old_tokens = asyncio.run(old_secret.retire(self.home, self.settings))
        # Before the gateway starts, so that every command works from the moment that it says it is ready.
        self._publish()
        self._say("Starting goalguard")
        self._hold_port(gateway)
        if policy:
            # A copy, since the file may be a pipe or may change before the gateway is restarted.
            (copy := self.home / "start-policy.yaml").write_text(policy, "utf-8")
            self._cleanup.callback(copy.unlink, missing_ok=True)
            gateway.command = (*gateway.command, "--policy", copy)
        self._bring_up({worker: [self._kafka], gateway: [self._kafka, self._redis]}, prepare=self._create_topics)

        old_secret.account_for(old_tokens, self.settings, self._say)
        if lost := call("GET", "/halts", using=self.settings).get("lost"):
            self._say(lost)
        if policy and (in_force := call("GET", "/policy", using=self.settings))["text"] != policy:
            self._say(
                f"The file given with --policy was applied before, and {in_force['who']} has replaced it since. "
                "To go back to it, use `goalguard policy apply`."
            )
        pids = {name: part.pid for name, part in self.parts.items()}
        home_files.write_pids(self.home, pids)
        self.pids = pids

    def _note_pids(self) -> None:
        pids = {name: part.pid for name, part in self.parts.items() if part.alive}
        if self.pids not in (None, pids):
            with suppress(OSError):  # on a full disk the parts must still be supervised
                home_files.write_pids(self.home, pids)
                self.pids = pids

    def _bring_up(
        self, parts: dict[ManagedProcess, Sequence[ManagedProcess]], prepare: Callable[[], None] = lambda: None
    ) -> None:
        """Starts these parts together and has the supervisor watch them. Each is given with the parts that it needs."""
        for part in parts:
            part.start()
        for part, needs in parts.items():
            for attempt in range(1, START_ATTEMPTS + 1):
                try:
                    part.wait_ready()
                    break
                except UserError:
                    if part.alive or attempt == START_ATTEMPTS:
                        raise
                    self._say(f"{part.name} {part.ending()} while starting. Trying again")
                    part.start()
            self._supervisor.watch(part, needs, prepare)

    def _create_topics(self) -> None:
        asyncio.run(provision.create(self.settings, if_new=PARTITIONS))

    def _hold_port(self, gateway: Program) -> None:
        """Listens on the gateway's behalf, so that nobody can take its port and collect tokens while it restarts."""
        try:
            listener = self._cleanup.enter_context(socket.create_server((HOST, gateway.port)))
        except OSError:
            raise UserError(f"Port {gateway.port} was taken while Kafka started. Free it, or use --port.") from None
        gateway.descriptors = [listener.fileno()]
        gateway.command = (*gateway.command, "--socket", str(listener.fileno()))

    def _publish(self) -> None:
        """Leaves the addresses where the other commands look for them, with the port that hands over the secrets."""
        port = self._cleanup.enter_context(credentials.handing_over(self.home, self._secrets))
        lines = (f"{name}={value}\n" for name, value in (self._addresses() | {HANDOVER_PORT: str(port)}).items())
        home_files.write_private(self.home / "stack.env", "".join(lines).encode())

    def _addresses(self) -> dict[str, str]:
        return {
            "GOALGUARD_URL": self.url,
            "GOALGUARD_KAFKA": self._kafka.address,
            "GOALGUARD_KAFKA_MECHANISM": "PLAIN",
            "GOALGUARD_KAFKA_USER": USER,
        }

    def _secrets(self) -> dict[str, str]:
        """While Kafka or Redis is down anyone may listen on its port, and a client would tell them the password.

        So each start of those has a new one, which is given out only while that start holds the port.
        """
        values = {"secret": self._secret, "token": credentials.admin_token(self._secret, credentials.COMMAND_MS)}
        for name, password, server in (
            ("kafka_password", self._kafka.password, self._kafka),
            ("redis", self._redis.url, self._redis),
        ):
            if server.ready():
                values[name] = password
        return values

    def _catch_signals(self) -> None:
        def interrupt(*_: object) -> None:
            for number in _STOP_SIGNALS:  # a second signal must not cut the shutdown short
                signal.signal(number, lambda *_: None)
            raise KeyboardInterrupt

        if threading.current_thread() is threading.main_thread():
            for number in _STOP_SIGNALS:
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    self._cleanup.callback(signal.signal, number, signal.signal(number, interrupt))

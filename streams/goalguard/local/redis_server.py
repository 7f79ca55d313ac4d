"""Redis on loopback, behind a password."""

import hashlib
import secrets
from pathlib import Path

from goalguard.local.downloads import redis_server
from goalguard.local.ports import HOST
from goalguard.local.process import ManagedProcess


class RedisServer(ManagedProcess):
    """Keeps nothing on disk: the read model is rebuilt from Kafka.

    `commands` is what the password allows, in the words of Redis's ACLs.
    """

    def __init__(self, folder: Path, port: int, *, log: Path | None = None, commands: str = "+@all") -> None:
        self.port = port
        self._commands = commands
        self._config = folder / "redis.conf"
        folder.mkdir(parents=True, exist_ok=True)
        self.change_password()
        command = (redis_server(), self._config)
        super().__init__("redis", command, log or folder / "redis.log", ready=lambda: self.listens_on(port), cwd=folder)

    def change_password(self) -> None:
        """Takes effect at the next start. Only its hash is written to disk."""
        password = secrets.token_hex(24)
        self.url = f"redis://:{password}@{HOST}:{self.port}"
        user = f"user default on #{hashlib.sha256(password.encode()).hexdigest()} ~* {self._commands}"
        # `hz` is how often it wakes with nothing to do.
        self._config.write_text(f'bind {HOST}\nport {self.port}\n{user}\nsave ""\nhz 2\n')


class PrivateRedis(RedisServer):
    """Its password is new at each start, and cannot make it write files or load code."""

    def __init__(self, folder: Path, port: int, log: Path) -> None:
        super().__init__(folder, port, log=log, commands="+@all -@admin")

    def start(self) -> None:
        self.change_password()
        super().start()

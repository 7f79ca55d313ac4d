"""Redis on loopback, behind a password."""

import secrets
from pathlib import Path

from goalguard.local.downloads import redis_server
from goalguard.local.ports import HOST, is_listening
from goalguard.local.process import ManagedProcess


class RedisServer(ManagedProcess):
    """Keeps nothing on disk: the read model is rebuilt from Kafka."""

    def __init__(self, folder: Path, port: int, *, log: Path | None = None) -> None:
        password = secrets.token_hex(24)
        self.port = port
        self.url = f"redis://:{password}@{HOST}:{port}"
        folder.mkdir(parents=True, exist_ok=True)
        # In a file, because every user of the machine can read a command line.
        config = folder / "redis.conf"
        config.touch(0o600)
        config.write_text(f'bind {HOST}\nport {port}\nrequirepass {password}\nsave ""\n')
        super().__init__(
            "redis", (redis_server(), config), log or folder / "redis.log", ready=lambda: is_listening(port), cwd=folder
        )

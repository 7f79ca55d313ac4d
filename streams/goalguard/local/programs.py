"""goalguard's own worker and gateway, as parts."""

import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from goalguard.local.ports import HOST
from goalguard.local.process import ManagedProcess

READY_TIMEOUT_S = 5


class Program(ManagedProcess):
    """`goalguard COMMAND --port PORT`, which is ready when its `/readyz` says so."""

    def __init__(self, command: str, port: int, env: Mapping[str, str], log: Path, *options: str | Path) -> None:
        self.port = port
        self.url = f"http://{HOST}:{port}"
        # -P keeps the files of the current folder from being imported.
        line = (sys.executable, "-P", "-m", "goalguard", command, "--port", str(port), *options)
        super().__init__(log.stem, line, log, ready=self._says_ready, env=env)

    def _says_ready(self) -> bool:
        connection = HTTPConnection(HOST, self.port, timeout=READY_TIMEOUT_S)
        with closing(connection), suppress(OSError, HTTPException):
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        return False

"""A real llama.cpp server with a tiny model."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from goalguard.local import downloads
from goalguard.local.ports import free_port
from tests.services import wait_for

# What the server holds after a call, which is all of the call but its last token.
_CALL = re.compile(r"stop processing: n_tokens = (\d+)")


def installed():
    folder = downloads.cache() / "real-model"
    with downloads._locked(folder):
        if not (folder / "complete").exists():
            shutil.rmtree(folder)
            # These go in a folder of their own, as they want a newer click than Faust allows.
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder / "packages"]
            subprocess.run([*pip, "gguf", "huggingface-hub"], check=True)
            script = [sys.executable, "-P", Path(__file__).with_name("install.py"), folder]
            subprocess.run(script, env=os.environ | {"PYTHONPATH": str(folder / "packages")}, check=True)
            (folder / "complete").touch()
    return folder


class Server:
    def __init__(self, log):
        self.port, self.log = free_port(), log
        self.url = f"http://127.0.0.1:{self.port}"

    @contextmanager
    def running(self):
        folder = installed()
        command = [folder / "llama/bin/llama-server", "-m", folder / "model.gguf", "--port", str(self.port)]
        command += ["--host", "127.0.0.1", "-c", "8192", "-t", "1", "-np", "1", "--temp", "0", "--reverse-prompt", "."]
        with self.log.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                wait_for(self._is_ready, "llama.cpp")
                yield self
            finally:
                process.kill()

    def _is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/health", trust_env=False).is_success

    def calls(self):
        """The whole tokens of each call that has ended, by the server's own count."""
        return [int(tokens) + 1 for tokens in _CALL.findall(self.log.read_text())]

"""A local stack, run and reached as a person does: with only `GOALGUARD_HOME` set."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil

from goalguard import settings
from tests.services import WAIT_S, cli, wait_for
from tests.stack.processes import named


class Up:
    def __init__(self, folder):
        self.home = folder / "my data, \u00e9"
        self.env = os.environ | {"GOALGUARD_HOME": str(self.home), "LC_ALL": "C"}
        self.errors = folder / "up.log"
        self.process = None

    def start(self, *options):
        command = [sys.executable, "-m", "goalguard", "up", "--json", *map(str, options)]
        with self.errors.open("a") as errors:
            self.process = subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, stderr=errors)

    def announced(self):
        line = self.process.stdout.readline()
        assert line, self.errors.read_text()
        return json.loads(line)

    def until_readyz(self, port):
        def ready():
            assert self.process.poll() is None, self.errors.read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/readyz", timeout=WAIT_S).is_success

        wait_for(ready, "/readyz", 2 * WAIT_S)

    @property
    def settings(self):
        return settings.of_local_stack(self.home)

    def cli(self, *args, **options):
        return cli(*args, env=self.env, **options)

    def request(self, method, path, token=None, **options):
        found = self.settings
        headers = {"authorization": f"Bearer {token or found.token.get_secret_value()}"}
        return httpx.request(method, f"{found.url}/v1{path}", headers=headers, timeout=WAIT_S, **options)

    def api(self, method, path, token=None, **options):
        return self.request(method, path, token, **options).raise_for_status().json()

    def answers(self):
        with suppress(httpx.HTTPError):
            return self.api("POST", "/probe")["ok"]

    def files_that_hold(self, *secrets):
        def holds(file):
            with file.open("rb") as stream:
                content = stream.read(2**20)  # Kafka's larger files are indexes, which begin as zeros
            return any(secret.encode() in content for secret in secrets)

        return [file for file in (self.errors, *self.home.rglob("*")) if file.is_file() and holds(file)]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def part(self, word):
        return named(self.descendants(), word)

    def end(self):
        if self.process:
            self.process.kill()
            self.process.communicate()

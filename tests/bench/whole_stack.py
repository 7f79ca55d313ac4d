"""One install's `goalguard up` with its fleet, and what all of its processes use and write."""

import json
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from goalguard.local.ports import HOST, free_port
from goalguard.local.process import ManagedProcess
from tests.bench.bench import clean_environment

START_S = 300
_PARTS = {"kafka.Kafka": "kafka", "redis-server": "redis", "goalguard.views": "views"}
_PARTS |= {f" {command} ": command for command in ("worker", "gateway", "up")}


@dataclass(frozen=True)
class Sample:
    at: float
    cpu_s: Counter  # by part
    memory: Counter  # resident bytes, by part
    written: Counter  # bytes, by topic
    fleet: dict  # what the driver counts


class Driver:
    """A process that puts load on a stack: `driver.py` or `raw_hosts.py`."""

    def __init__(self, python, script, env):
        command = python, "-P", Path(__file__).with_name(script)
        self._process = subprocess.Popen(command, env=env, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, *request):
        """Calls the method that has that name."""
        print(json.dumps(request), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, f"a driver has ended at {request}; it says why above"
        return json.loads(answer)

    def stop(self):
        self._process.kill()
        self._process.wait()


class WholeStack:
    def __init__(self, name, python, home):
        self.name = name
        self._python = python
        self._home = home
        self._env = clean_environment() | {"GOALGUARD_HOME": str(home)}
        port = free_port()
        self.url = f"http://{HOST}:{port}"
        command = python, "-P", "-m", "goalguard", "up", "--json", "--port", str(port)
        log = home.with_suffix(".log")
        self._up = ManagedProcess(name, command, log, ready=lambda: '"console"' in log.read_text(), env=self._env)
        self._drivers = []
        self._segments = {}

    def start(self):
        self._up.start()
        self._up.wait_ready(START_S)
        self.add_driver("driver.py").ask("apply_policy")

    def stop(self):
        for driver in self._drivers:
            driver.stop()
        self._up.kill()  # no part outlives `up`

    def add_driver(self, script):
        self._drivers.append(Driver(self._python, script, self._env))
        return self._drivers[-1]

    def ask(self, *request):
        """Asks the simulated fleet."""
        return self._drivers[0].ask(*request)

    def processes(self):
        """Each process of the stack, with the name of its part."""
        up = psutil.Process(self._up.pid)
        for process in up, *up.children(recursive=True):
            with suppress(psutil.Error):
                line = " ".join(process.cmdline())
                yield next((part for mark, part in _PARTS.items() if mark in line), "other"), process

    def sample(self):
        cpu, memory = Counter(), Counter()
        for part, process in self.processes():
            cpu[part] += sum(process.cpu_times()[:4])  # with any child that has ended
            memory[part] += process.memory_info().rss
        self.note_segments()
        written = Counter()
        for file, size in self._segments.items():
            written[file.parent.name.rpartition("-")[0].removeprefix("goalguard-")] += size
        return Sample(time.monotonic(), cpu, memory, written, self.ask("count"))

    def note_segments(self):
        """Each file of each topic counts at the largest that it was seen, so that compaction takes nothing back."""
        for file in (self._home / "kafka" / "data").glob("*/*.log"):
            with suppress(FileNotFoundError):
                self._segments[file] = max(self._segments.get(file, 0), file.stat().st_size)

    def restarts(self):
        """What `up` has said of parts that died. Their CPU time and their work would be in doubt."""
        return [line for line in self._up.log.read_text().splitlines() if "restart" in line.lower()]


class Window:
    """What a stack used and did between two samples."""

    def __init__(self, first, last):
        self.first, self.last = first, last
        self.seconds = last.at - first.at
        self.cpu_s = last.cpu_s - first.cpu_s
        self.written = last.written - first.written
        self.calls = last.fleet["calls"] - first.fleet["calls"]
        self.reports = last.fleet["reports"] - first.fleet["reports"]


def watch(stacks, seconds):
    """A `Window` of each stack, all over the same time."""
    firsts = [stack.sample() for stack in stacks]
    end = firsts[0].at + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, 2))
        for stack in stacks:
            stack.note_segments()
    return [Window(first, stack.sample()) for first, stack in zip(firsts, stacks, strict=True)]

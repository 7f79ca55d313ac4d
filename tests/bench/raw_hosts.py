"""The cheap part of a fleet's load: idle hosts, CI runners, open consoles, and sessions that time call gates.

They write frames by hand, because ten thousand simulated connectors would take more CPU than the system that is
measured. Like `driver.py`, this takes a request on each line of input, and finds its stack in the environment.
"""

import asyncio
import json
import random
import re
import resource
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from itertools import count
from urllib.parse import urlsplit

import aiohttp
import uvloop

from goalguard import auth, settings

TEAMS = 50
RETRY_S, LONGEST_RETRY_S, STALL_S = 0.25, 5, 10  # as in the plugin
AT_ONCE = 16
PROBE_SESSIONS, PROBE_GAP_S = 4, 0.8
RUNNER_TOKENS = 1000
MODEL = "deepseek-official/deepseek-v4-flash"
HELLO = json.dumps({"type": "hello", "connector": version("goalguard"), "harness": "0.2.1rc2"}).encode()
GOAL = {"id": "goal", "revision": 1, "phase": "active", "armed": True, "rounds": 1}
# What the console's Fleet page asks for, every second.
CONSOLE = (
    "/halts",
    "/requests",
    "/status?state=blocked&limit=6",
    "/budgets?limit=6",
    "/top?by=team&limit=6&minutes=30",
)

TEXT, CLOSE, PING, PONG = 1, 8, 9, 10
_UPGRADE = (
    "GET /v1/connect HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n"
    "Sec-WebSocket-Protocol: goalguard.v1\r\nAuthorization: Bearer {}\r\n\r\n"
)


class Socket(asyncio.Protocol):
    """A connector with no session. It says hello, answers pings and confirms each sync."""

    def __init__(self, token):
        loop = asyncio.get_running_loop()
        self.welcomed, self.lost = loop.create_future(), loop.create_future()
        self.awaited = {}  # futures, by a frame's type and meter
        self._token, self._data, self._is_open = token, b"", False

    def connection_made(self, transport):
        self.transport = transport
        transport.write(_UPGRADE.format(self._token).encode())

    def connection_lost(self, _):
        for future in self.welcomed, self.lost, *self.awaited.values():
            if not future.done():
                future.set_result(False)

    def data_received(self, data):
        data = self._data + data
        if not self._is_open and b"\r\n\r\n" in data:
            head, _, data = data.partition(b"\r\n\r\n")
            if not head.startswith(b"HTTP/1.1 101"):
                return self.transport.abort()
            self._is_open = True
            self.send(HELLO)
        while self._is_open and len(data) >= 2:
            start, size = (4, int.from_bytes(data[2:4])) if data[1] == 126 else (2, data[1])
            if len(data) < start + size:
                break
            self._receive(data[0] & 15, data[start : start + size])
            data = data[start + size :]
        self._data = data
        return None

    def send(self, payload, opcode=TEXT):
        size = bytes([128 + len(payload)]) if len(payload) < 126 else b"\xfe" + len(payload).to_bytes(2)
        if not self.transport.is_closing():
            self.transport.write(bytes([128 + opcode]) + size + bytes(4) + payload)  # a mask of zeros changes nothing

    def report(self, reply, meter, seq, **fields):
        """The future is true once a frame of the type `reply` has come for it."""
        head = {"session": meter, "createdAt": 1, "meter": meter, "seq": seq, "clock": seq}
        self.send(json.dumps({"type": "report", "report": head | fields}).encode())
        self.awaited[reply, meter] = future = asyncio.get_running_loop().create_future()
        return future

    def _receive(self, opcode, payload):
        if opcode == PING:
            self.send(payload, PONG)
        elif opcode == CLOSE:
            self.transport.abort()
        elif payload.startswith((b'{"type":"welcome"', b'{"type":"sync"')):
            self.send(b'{"type":"synced","control":%s}' % re.search(rb'"control":(\d+)', payload)[1])
            if not self.welcomed.done():
                self.welcomed.set_result(True)
        elif self.awaited:
            frame = json.loads(payload)
            is_reply = frame["type"] == "ack" or frame.get("gate") is not None
            if is_reply and (future := self.awaited.pop((frame["type"], frame["meter"]), None)):
                future.set_result(True)


class RawHosts:
    def __init__(self, found, http):
        self._settings, self._http = found, http
        self._urls = [found.url]
        self._enrolment = None
        self._sockets = {}  # of the idle hosts that are connected
        self._earlier = set()
        self._idle = 0
        self._probes = []
        self._tasks = []
        self._runners = count()

    async def use_gateways(self, urls):
        self._urls = urls

    async def idle(self, hosts):
        """Enrols and connects that many hosts, which then stay."""

        async def add(number):
            token = await self._token("idle", number)
            self._tasks.append(asyncio.create_task(self._stay(number, token)))

        await _each(range(self._idle, self._idle + hosts), add)
        self._idle += hosts
        while len(self._sockets) < self._idle:
            await asyncio.sleep(0.1)

    async def expect_outage(self, url):
        self._earlier = {socket for socket in self._sockets.values() if socket.url == url}

    async def unanswered(self):
        """How many hosts have not been welcomed since the outage."""
        return self._idle - len(self._sockets) + sum(not socket.lost.done() for socket in self._earlier)

    async def gates(self, hosts, seconds):
        """The milliseconds that each call gate took, of sessions that ask about once a second for so long."""
        waits, end = [], time.monotonic() + seconds

        async def ask(socket):
            meter = f"probe-{random.getrandbits(48):x}"
            for seq in count(1):
                await asyncio.sleep(PROBE_GAP_S * random.uniform(0.5, 1.5))
                if (began := time.monotonic()) > end:
                    await socket.report("ack", meter, seq, ended=True)
                    return
                assert await socket.report("answer", meter, seq, goal=GOAL, busy=True, gate={"id": seq, "kind": "call"})
                if seq > 1:  # the first also opens the session, and waits for its shares
                    waits.append(1000 * (time.monotonic() - began))

        sockets = [await self._connect(await self._token("probe", number)) for number in range(hosts)]
        await asyncio.gather(*(ask(socket) for socket in sockets * PROBE_SESSIONS))
        for socket in sockets:
            socket.transport.close()
        return waits

    async def start_consoles_and_runners(self, consoles, runners_a_second):
        async def console():
            await asyncio.sleep(random.random())
            while True:
                await asyncio.gather(*(self._call("GET", path) for path in CONSOLE), asyncio.sleep(1))

        async def runners():
            while True:
                await asyncio.gather(self._run_job(spends=True), asyncio.sleep(1 / runners_a_second))

        self._visitors = [asyncio.create_task(work) for work in (runners(), *(console() for _ in range(consoles)))]

    async def stop_consoles_and_runners(self):
        """Returns how many runners there have been."""
        for task in self._visitors:
            assert task.cancel(), task.result()
        return next(self._runners)

    async def runners(self, jobs, spenders):
        """So many runners come and go, as fast as they can. Returns the tokens that they spent."""
        await _each(range(jobs), lambda number: self._run_job(spends=number < spenders))
        return spenders * RUNNER_TOKENS

    async def _run_job(self, *, spends):
        socket = await self._connect(await self._token("runner", next(self._runners)))
        try:
            if spends:
                assert await socket.report("ack", "job", 1, usage={MODEL: [RUNNER_TOKENS, 0, 0, 0]}, ended=True)
        finally:
            socket.transport.close()

    async def _stay(self, number, token):
        wait = RETRY_S
        while True:
            with suppress(OSError):
                self._sockets[number] = socket = await self._connect(token)
                await socket.lost
                del self._sockets[number]
                wait = RETRY_S
            await asyncio.sleep(wait * random.uniform(0.25, 1))
            wait = min(2 * wait, LONGEST_RETRY_S)

    async def _connect(self, token):
        socket = Socket(token)
        socket.url = random.choice(self._urls)
        address = urlsplit(socket.url)
        async with asyncio.timeout(STALL_S):
            await asyncio.get_running_loop().create_connection(lambda: socket, address.hostname, address.port)
            try:
                is_welcome = await socket.welcomed
            except asyncio.CancelledError:
                socket.transport.abort()
                raise
        if not is_welcome:
            raise ConnectionError("the gateway refused a connection, or closed it")
        return socket

    async def _token(self, kind, number):
        """Hosts enrol, unless the secret is in the environment: signing here saves minutes for 70,000 of them."""
        name, labels = f"{kind}-{number}", {"team": f"team-{number % TEAMS}", "env": kind}
        if not self._settings.local_home:
            return auth.issue(auth.secret_of(self._settings), role="instance", name=name, labels=labels)
        if self._enrolment is None:
            enrolment = {"role": "enrolment", "name": "fleet", "labels": {"team": "*", "env": "*"}}
            self._enrolment = asyncio.create_task(self._call("POST", "/tokens", enrolment))
        token = json.loads(await self._enrolment)["token"]
        return json.loads(await self._call("POST", "/enrol", {"name": name, "labels": labels}, token))["token"]

    async def _call(self, method, path, body=None, token=None):
        headers = {"authorization": f"Bearer {token or self._settings.token.get_secret_value()}"}
        async with self._http.request(method, f"{self._settings.url}/v1{path}", json=body, headers=headers) as response:
            assert response.ok, f"{method} {path}: {await response.text()}"
            return await response.read()


async def _each(items, work):
    items = iter(items)

    async def take_turns():
        for item in items:
            await work(item)

    await asyncio.gather(*(take_turns() for _ in range(AT_ONCE)))


async def main():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(keepalive_timeout=2)) as http:
        hosts = RawHosts(settings.load(), http)
        while line := await asyncio.to_thread(sys.stdin.readline):
            request, *arguments = json.loads(line)
            print(json.dumps(await getattr(hosts, request)(*arguments)), flush=True)


if __name__ == "__main__":
    uvloop.run(main())

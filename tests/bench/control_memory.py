"""The memory of each process once the control topic holds a large company's year of tokens, requests and grants."""

import asyncio
import json
import sys
from collections import deque

import httpx
import psutil

from goalguard import auth
from goalguard.clock import now_ms
from goalguard.kafka.partition_writer import write
from goalguard.ledger.windows import bounds
from goalguard_schemas.topics import CONTROL, DAY_MS
from tests.bench.bench import say
from tests.bench.ground import ground
from tests.services import wait_for

YEAR_MS = 365 * DAY_MS


def measure(bench):
    ours = asyncio.run(_megabytes(bench, sys.executable, "this tree"))
    figures = {f"control_{part}_mb": size for part, size in ours.items()}
    if bench.against:
        theirs = asyncio.run(_megabytes(bench, bench.against, bench.against_name))
        figures["control_memory_gain"] = min(theirs[part] / ours[part] for part in ours)
    bench.stop_services()
    return figures


async def _megabytes(bench, python, name):
    count = bench.size.control_entries
    async with ground(bench, python) as here:
        records = deque((entry["id"].encode(), json.dumps(entry).encode()) for entry in _entries(count))
        await write(here.producer, here.name(CONTROL), 0, records)
        worker, gateway = here.program("worker"), here.program("gateway")
        await here.ready(worker, gateway)
        # The view agent writes to Redis only once it has read the control topic.
        token = auth.issue(auth.secret_of(here.settings), role="admin", name="bench")
        options = {"headers": {"authorization": f"Bearer {token}"}, "timeout": 60, "trust_env": False}
        wait_for(lambda: httpx.get(f"{gateway.url}/v1/status?limit=1", **options).is_success, "the views")
        [views] = [each for each in psutil.Process(gateway.pid).children() if "goalguard.views" in each.cmdline()]
        pids = {"worker": worker.pid, "gateway": gateway.pid, "views": views.pid}
        sizes = {part: psutil.Process(pid).memory_info().rss / 1e6 for part, pid in pids.items()}
    say(f"{name}, with {count:,} control entries: " + ", ".join(f"{part} {mb:.0f} MB" for part, mb in sizes.items()))
    return sizes


def _entries(count):
    """A third each, with only the fields that every release has. Grants last to the end of their month."""
    start = now_ms() - YEAR_MS
    for number in range(count):
        at, team, host = start + number * YEAR_MS // count, f"team-{number % 50}", f"host-{number}"
        head = {"id": f"past-{number}", "who": "bench (admin)", "at": at, "reason": f"Ticket {number}."}
        asked = {"pool": f"team/{team}", "amount": {"tokens": 0, "picos": 10**12}}
        of_host = {"labels": {"team": team}, "expires": at + DAY_MS}
        if number % 3 == 0:
            yield head | of_host | {"type": "token", "token": f"token-{number:012x}", "role": "instance", "name": host}
        elif number % 3 == 1:
            yield head | of_host | asked | {"type": "request", "session": f"{host}/main/1"}
        else:
            answer = {"type": "grant", "id": f"past-{number - 1}.answer", "expires": bounds("month", "UTC", at)[1]}
            yield head | asked | answer
